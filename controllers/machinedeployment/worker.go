// Package machinedeployment reconciles MachineDeployments. It creates, scales and
// deletes their MachineSets, and leaves the MachineSets' own work to stock Cluster API.
//
// One reconcile (see reconcile.go) has four parts:
//
//  1. It finds the MachineDeployment's MachineSets (adoption.go), and defaults and
//     validates the spec (spec.go, selector.go).
//  2. The pure function plan (plan.go) decides what each MachineSet should
//     become. The arithmetic of a rollout is in scale.go.
//  3. It writes the difference (rollout.go).
//  4. It writes the status (status.go).
//
// Every write carries the resourceVersion that was read. Before a write that can
// create or delete a Machine, the MachineDeployment is also compared with the API
// server's copy, so that a stale cache cannot undo a newer spec.
package machinedeployment

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// Component is the source of the worker's Events. Stock uses the same.
const Component = "machinedeployment-controller"

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Clusters    *kube.Cache[*clusterv1.Cluster]
	Definitions *kube.DefinitionCache
	Events      *kube.Events
	Mode        handover.Mode
	Concurrency int
	// SyncPeriod is how often every MachineDeployment is reconciled without a change. It must be positive.
	SyncPeriod time.Duration
	// Metrics may be nil.
	Metrics *queue.Metrics
}

// A Worker reconciles the MachineDeployments that tether manages.
type Worker struct {
	config Config
	stores *stores
	queue  *queue.Queue[kube.Key]
	states states
}

// stores are the caches that the worker reads and writes through, and their indexes.
type stores struct {
	deployments *kube.Store[*deployment]
	sets        *kube.Store[*machineSet]
	machines    *kube.Cache[*clusterv1.Machine]
	templates   *kube.Providers[*metav1.PartialObjectMetadata]

	deploymentsByCluster  kube.Index[*deployment]
	deploymentsByTemplate kube.Index[*deployment]
	// setsByOwner is keyed by ownerName.
	setsByOwner          kube.Index[*machineSet]
	machinesByDeployment kube.Index[*clusterv1.Machine]
}

// New registers a Worker's caches and event handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{config: config, stores: newStores(config.API)}
	w.queue = queue.New(queue.Config{Name: "machinedeployment", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.sync)
	w.addEventHandlers()
	return w
}

func newStores(api *kube.API) *stores {
	s := &stores{
		deployments: kube.NewStore(api, deployments, kube.CacheOptions[*deployment]{}),
		sets:        kube.NewStore(api, machineSets, kube.CacheOptions[*machineSet]{}),
		machines: kube.NewCache(api, kube.Machines, kube.CacheOptions[*clusterv1.Machine]{
			LabelSelector: clusterv1.MachineDeploymentNameLabel, Trim: trimMachine,
		}),
	}
	s.deploymentsByCluster = s.deployments.Index("cluster", func(md *deployment) []string {
		return []string{md.Spec.ClusterName}
	})
	s.deploymentsByTemplate = s.deployments.Index("template", func(md *deployment) []string {
		var keys []string
		for _, ref := range templateRefs(md) {
			keys = append(keys, templateKey(ref.GroupKind(), ref.Name))
		}
		return keys
	})
	s.setsByOwner = s.sets.Index("owner", func(set *machineSet) []string {
		return []string{ownerName(set)}
	})
	s.machinesByDeployment = s.machines.Index("deployment", func(machine *clusterv1.Machine) []string {
		return []string{machine.Labels[clusterv1.MachineDeploymentNameLabel]}
	})
	return s
}

// Run reconciles until ctx ends, and returns when the reconciles in flight have
// finished. Call it once the API's caches have synced.
func (w *Worker) Run(ctx context.Context) {
	defer w.stores.templates.Stop()
	go w.queue.Resync(ctx, w.config.SyncPeriod, w.stores.deployments.Keys)
	w.queue.Run(ctx)
}
