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

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers"
	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// Component is the source of the Events, and the field manager of pool Machines. Both are stock's.
const Component = caches.MachinePoolFieldManager

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Clusters    *kube.Cache[*clusterv1.Cluster]
	Definitions *kube.DefinitionCache
	Connections *remote.Pool
	Events      *kube.Events
	Mode        controllers.Mode
	Concurrency int
	// SyncPeriod is how often every pool is reconciled without an event. It must be positive.
	SyncPeriod time.Duration
	// Metrics may be nil.
	Metrics *queue.Metrics
}

// A Worker reconciles the MachinePools that tether manages.
type Worker struct {
	config Config
	hooks  *lifecycle.Hooks[*clusterv1.MachinePool]
	queue  *queue.Queue[kube.Key]

	pools    *kube.Store[*clusterv1.MachinePool]
	machines *kube.Store[*caches.Machine]
	// providers has the bootstrap configs, InfraMachinePools and InfraMachines.
	providers *kube.Providers[*caches.ProviderObject]
	nodes     *remote.NodeCache

	poolsByCluster, poolsByRef, poolsByLabel kube.Index[*clusterv1.MachinePool]
	machinesByPool                           kube.Index[*caches.Machine]

	// active maps the key of each pool that is being worked on to its Cluster's key,
	// which is needed to leave that cluster's Node watch once the pool is gone.
	active    sync.Map
	deletions propagation.Tracker[*clusterv1.MachinePool]
}

// New registers a Worker's caches and handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{
		config:   config,
		pools:    kube.Shared(config.API, kube.MachinePools, nil),
		machines: caches.Machines(config.API, keepPoolMachineFields),
		nodes:    config.Connections.Nodes(),
	}
	w.providers = caches.Providers(config.API, config.Definitions, caches.ProviderHandlers{
		OnChange:     w.providerObjectChanged,
		OnKindChange: w.providerKindChanged,
	})
	w.hooks = &lifecycle.Hooks[*clusterv1.MachinePool]{
		Kind:      kube.MachinePools.Kind.Kind,
		Store:     w.pools,
		Mode:      config.Mode,
		Finalizer: clusterv1.MachinePoolFinalizer,
		Cluster: func(pool *clusterv1.MachinePool) *clusterv1.Cluster {
			return config.Clusters.Get(clusterKey(pool))
		},
		Run: func(ctx context.Context, request *request) (queue.Outcome, error) {
			return w.newReconciler(request).reconcileNormal(ctx)
		},
		Delete: func(ctx context.Context, request *request) (bool, queue.Outcome, error) {
			return w.newReconciler(request).reconcileDelete(ctx)
		},
		Stop: func(key kube.Key) bool {
			w.deactivate(key)
			return true // No work on a pool outlasts its reconcile.
		},
		ClearStatus: ClearStatus,
	}
	w.queue = queue.New(queue.Config{Name: "machinepool", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.reconcile)
	w.queue.PruneBeforeRun(func(key kube.Key) bool { return w.pools.Get(key) != nil })
	w.registerHandlers()
	return w
}

// Run works until ctx ends, and returns when the reconciles in flight have
// finished. Call it once the API's caches are filled.
func (w *Worker) Run(ctx context.Context) {
	go w.queue.Resync(ctx, w.config.SyncPeriod, w.pools.Keys)
	w.queue.Run(ctx)
	for key := range w.active.Range {
		w.deactivate(key.(kube.Key))
	}
}

func (w *Worker) reconcile(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	return lifecycle.Reconcile(ctx, w.hooks, key)
}

// activate notes that tether is working on a pool. The first time, it warns if
// the hand-over keeps cluster-autoscaler away from the pool.
func (w *Worker) activate(pool *clusterv1.MachinePool) {
	key := kube.KeyOf(pool)
	if cluster, _ := w.active.Load(key); cluster == clusterKey(pool) {
		return
	}
	w.deactivate(key) // An earlier pool of this name may have been another Cluster's.
	w.active.Store(key, clusterKey(pool))
	if warning := handover.AutoscalerWarning(pool); warning != "" && handover.IsHandedOver(pool) {
		w.config.Events.Record(pool, kube.MachinePools.Kind, corev1.EventTypeWarning, "AutoscalerIgnores", warning)
	}
}

// deactivate ends the watch of the cluster's Nodes, if the pool was its last user.
func (w *Worker) deactivate(key kube.Key) {
	if cluster, wasActive := w.active.LoadAndDelete(key); wasActive {
		w.nodes.Leave(cluster.(kube.Key), nodeCacheUser(key.Name))
	}
}

func clusterKey(pool *clusterv1.MachinePool) kube.Key {
	return kube.Key{Namespace: pool.Namespace, Name: pool.Spec.ClusterName}
}
