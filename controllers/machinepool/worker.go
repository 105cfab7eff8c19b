// Package machinepool runs MachinePools: it ties each to its provider's objects,
// and to its Nodes in the workload cluster.
//
// A pass does all that needs only the management cluster first, so that none
// of it waits for a connection.
package machinepool

import (
	"context"
	"sync"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// Component is the source of the Events, and the field manager of pool Machines. Both are stock's.
const Component = "machinepool-controller"

type pool = clusterv1.MachinePool

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Clusters    *kube.Cache[*clusterv1.Cluster]
	Definitions *kube.DefinitionCache
	Connections *remote.Pool
	Events      *kube.Events
	Mode        handover.Mode
	Concurrency int
	// SyncPeriod is how often everything is looked at again. It must be positive.
	SyncPeriod time.Duration
	// Metrics may be nil.
	Metrics *queue.Metrics
}

// A Worker runs the MachinePools that are tether's.
type Worker struct {
	config   Config
	pools    *kube.Store[*pool]
	machines *kube.Store[*machine]
	// parts are bootstrap configs and InfraMachinePools, and instances are InfraMachines.
	parts, instances *kube.Providers[*provided]
	nodes            *remote.Nodes
	queue            *queue.Queue[kube.Key]

	poolsByCluster, poolsByPart, poolsByLabel kube.Index[*pool]
	machinesByPool                            kube.Index[*machine]

	// running has the Cluster's key for each pool that a pass has worked on.
	running sync.Map
	// deletions has a deletion for each pool that was seen to be terminating.
	deletions sync.Map
}

// New registers a Worker's caches and handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{
		config: config,
		pools:  kube.NewStore(config.API, kube.MachinePools, kube.CacheOptions[*pool]{}),
		machines: kube.NewStore(config.API, machines, kube.CacheOptions[*machine]{
			LabelSelector: clusterv1.MachinePoolNameLabel,
			Trim:          func(m *machine) { m.Status = clusterv1.MachineStatus{Conditions: m.Status.Conditions} },
		}),
	}
	w.queue = queue.New(queue.Config{Name: "machinepool", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.sync)
	w.watch()
	return w
}

// Run works until ctx ends, and returns when the passes in flight have
// finished. Call it once the API's caches are filled.
func (w *Worker) Run(ctx context.Context) {
	defer w.parts.Stop()
	defer w.instances.Stop()
	defer w.nodes.Stop()
	go w.queue.Resync(ctx, w.config.SyncPeriod, w.pools.Keys)
	w.queue.Run(ctx)
}
