// Package machinepool reconciles MachinePools. The provider creates and deletes
// the instances. This worker owns the pool's bootstrap config and
// InfraMachinePool, copies what they report into the pool, creates a Machine
// for each InfraMachine, and keeps the pool's Nodes in step with its providerIDs.
//
// A reconcile first does everything that needs only the management cluster, so
// that an unreachable workload cluster delays none of it.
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

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Clusters    *kube.Cache[*clusterv1.Cluster]
	Definitions *kube.DefinitionCache
	Connections *remote.Pool
	Events      *kube.Events
	Mode        handover.Mode
	Concurrency int
	// SyncPeriod is how often every pool is reconciled without an event. It must be positive.
	SyncPeriod time.Duration
	// Metrics may be nil.
	Metrics *queue.Metrics
}

// A Worker reconciles the MachinePools that tether manages.
type Worker struct {
	config   Config
	pools    *kube.Store[*clusterv1.MachinePool]
	machines *kube.Store[*machine]
	// providerObjects holds the bootstrap configs and InfraMachinePools.
	providerObjects *kube.Providers[*provided]
	infraMachines   *kube.Providers[*provided]
	nodes           *remote.Nodes
	queue           *queue.Queue[kube.Key]

	poolsByCluster, poolsByRef, poolsByLabel kube.Index[*clusterv1.MachinePool]
	machinesByPool                           kube.Index[*machine]

	// running has the Cluster's key for each pool that has been reconciled.
	running   sync.Map
	deletions deletionTracker
}

// New registers a Worker's caches and handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{
		config: config,
		pools:  kube.NewStore(config.API, kube.MachinePools, kube.CacheOptions[*clusterv1.MachinePool]{}),
		machines: kube.NewStore(config.API, machines, kube.CacheOptions[*machine]{
			LabelSelector: clusterv1.MachinePoolNameLabel,
			Trim:          func(m *machine) { m.Status = clusterv1.MachineStatus{Conditions: m.Status.Conditions} },
		}),
	}
	w.queue = queue.New(queue.Config{Name: "machinepool", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.reconcile)
	w.registerHandlers()
	return w
}

// Run works until ctx ends, and returns when the reconciles in flight have
// finished. Call it once the API's caches are filled.
func (w *Worker) Run(ctx context.Context) {
	defer w.providerObjects.Stop()
	defer w.infraMachines.Stop()
	defer w.nodes.Stop()
	go w.queue.Resync(ctx, w.config.SyncPeriod, w.pools.Keys)
	w.queue.Run(ctx)
}
