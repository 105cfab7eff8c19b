// Package machinedeployment rolls MachineDeployments out, through MachineSets
// that stock Cluster API runs.
//
// A pass reads the caches, has pure functions decide which sets there should be
// (see plan), and writes the difference. Every write is guarded by the version
// that was read, and one that can cost a Machine also by a live read of the
// MachineDeployment.
package machinedeployment

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// Component is the source of the Events, which is stock's.
const Component = "machinedeployment-controller"

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Clusters    *kube.Cache[*clusterv1.Cluster]
	Definitions *kube.DefinitionCache
	Events      *kube.Events
	Mode        handover.Mode
	Concurrency int
	// SyncPeriod is how often everything is looked at again. It must be positive.
	SyncPeriod time.Duration
	// Metrics may be nil.
	Metrics *queue.Metrics
}

// A Worker runs the MachineDeployments that are tether's.
type Worker struct {
	config      Config
	deployments *kube.Store[*deployment]
	sets        *kube.Store[*machineSet]
	machines    *kube.Cache[*clusterv1.Machine]
	templates   *kube.Providers[*metav1.PartialObjectMetadata]
	queue       *queue.Queue[kube.Key]

	deploymentsByCluster, deploymentsByTemplate kube.Index[*deployment]
	setsByClaimant                              kube.Index[*machineSet]
	machinesByDeployment                        kube.Index[*clusterv1.Machine]

	// memos has a *memo for each MachineDeployment that a pass has worked on.
	memos sync.Map
}

// New registers a Worker's caches and handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{
		config:      config,
		deployments: kube.NewStore(config.API, deployments, kube.CacheOptions[*deployment]{}),
		sets:        kube.NewStore(config.API, machineSets, kube.CacheOptions[*machineSet]{}),
		machines: kube.NewCache(config.API, kube.Machines, kube.CacheOptions[*clusterv1.Machine]{
			LabelSelector: clusterv1.MachineDeploymentNameLabel, Trim: trimMachine,
		}),
	}
	w.queue = queue.New(queue.Config{Name: "machinedeployment", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.sync)
	w.watch()
	return w
}

// Run works until ctx ends, and returns when the passes in flight have
// finished. Call it once the API's caches are filled.
func (w *Worker) Run(ctx context.Context) {
	defer w.templates.Stop()
	go w.queue.Resync(ctx, w.config.SyncPeriod, w.deployments.Keys)
	w.queue.Run(ctx)
}
