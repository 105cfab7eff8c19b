package machinepool

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/labelvalue"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// batchDelay lets one reconcile serve a burst of Node or Machine events.
const batchDelay = 100 * time.Millisecond

// registerHandlers maps every event to the pools that it concerns.
func (w *Worker) registerHandlers() {
	w.poolsByCluster = w.pools.Index("cluster", func(pool *clusterv1.MachinePool) []string {
		return []string{pool.Spec.ClusterName}
	})
	w.poolsByLabel = w.pools.Index("label", func(pool *clusterv1.MachinePool) []string {
		return []string{labelvalue.Of(pool.Name)}
	})
	w.poolsByRef = w.pools.Index("reference", func(pool *clusterv1.MachinePool) []string {
		var keys []string
		for _, ref := range providerRefs(pool) {
			keys = append(keys, refKey(ref.GroupKind(), ref.Name))
		}
		return keys
	})
	w.machinesByPool = w.machines.Index("pool", func(m *machine) []string { return []string{poolKeyFromLabels(m)} })

	w.pools.OnChange(w.poolChanged)
	w.machines.OnChange(func(change kube.Change[*machine]) { enqueueLabelledPools(w, change) })
	w.config.Clusters.OnChange(w.clusterChanged)
	w.config.Connections.Subscribe(func(cluster kube.Key, priority queue.Priority) { w.enqueuePoolsOfCluster(cluster, priority, 0) })
	w.nodes = remote.NewNodes(w.config.Connections, func(cluster kube.Key) { w.enqueuePoolsOfCluster(cluster, queue.Resumed, batchDelay) })

	w.providerObjects = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*provided]{
		Empty:        &provided{},
		OnChange:     w.providerObjectChanged,
		OnKindChange: w.providerKindChanged,
	})
	w.infraMachines = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*provided]{
		CacheOptions: kube.CacheOptions[*provided]{LabelSelector: clusterv1.MachinePoolNameLabel},
		Empty:        &provided{},
		IndexBy:      func(infraMachine *provided) []string { return []string{poolKeyFromLabels(infraMachine)} },
		OnChange:     func(_ schema.GroupKind, change kube.Change[*provided]) { enqueueLabelledPools(w, change) },
		OnKindChange: w.providerKindChanged,
	})
}

// refKey is the key in poolsByRef of the pools that refer to a provider's object.
func refKey(kind schema.GroupKind, name string) string {
	return kind.String() + "/" + name
}

// poolKey is the index key of a pool's Machines and InfraMachines.
func poolKey(pool *clusterv1.MachinePool) string {
	return pool.Spec.ClusterName + "/" + labelvalue.Of(pool.Name)
}

// poolKeyFromLabels is the poolKey of the pool that a Machine or InfraMachine is labelled for.
func poolKeyFromLabels(obj metav1.Object) string {
	return obj.GetLabels()[clusterv1.ClusterNameLabel] + "/" + obj.GetLabels()[clusterv1.MachinePoolNameLabel]
}

func (w *Worker) poolChanged(change kube.Change[*clusterv1.MachinePool]) {
	w.deletions.observe(change)
	if change.Initial {
		w.queue.Add(change.Key, queue.Bulk)
	} else {
		w.queue.Add(change.Key, queue.Urgent)
	}
}

func (w *Worker) clusterChanged(change kube.Change[*clusterv1.Cluster]) {
	if change.Initial {
		return // Every pool is queued at start-up anyway.
	}
	affectsPools := handover.StandsDifferently(change.Old, change.New) ||
		change.Old.Spec.Topology.IsDefined() != change.New.Spec.Topology.IsDefined() ||
		!equality.Semantic.DeepEqual(change.Old.Status.Initialization, change.New.Status.Initialization)
	if affectsPools {
		w.enqueuePoolsOfCluster(change.Key, queue.Urgent, 0)
	}
}

func (w *Worker) providerObjectChanged(kind schema.GroupKind, change kube.Change[*provided]) {
	for _, pool := range w.poolsByRef(change.Key.Namespace, refKey(kind, change.Key.Name)) {
		w.queue.Add(kube.KeyOf(pool), queue.Urgent)
	}
}

// providerKindChanged matches pools by API group and not by kind, because a
// pool's spec does not name the kind of its InfraMachines.
func (w *Worker) providerKindChanged(kind schema.GroupKind) {
	inGroup := func(ref clusterv1.ContractVersionedObjectReference) bool { return ref.APIGroup == kind.Group }
	for _, key := range w.pools.Keys() {
		pool := w.pools.Get(key)
		if pool != nil && slices.ContainsFunc(providerRefs(pool), inGroup) {
			w.queue.Add(key, queue.Bulk)
		}
	}
}

// enqueueLabelledPools queues the pools that a Machine or InfraMachine was or is labelled for.
func enqueueLabelledPools[T kube.Object](w *Worker, change kube.Change[T]) {
	if change.Initial {
		return
	}
	var none T
	for _, obj := range []T{change.Old, change.New} {
		if obj == none {
			continue
		}
		for _, pool := range w.poolsByLabel(obj.GetNamespace(), obj.GetLabels()[clusterv1.MachinePoolNameLabel]) {
			w.queue.AddAfter(kube.KeyOf(pool), queue.Bulk, batchDelay)
		}
	}
}

func (w *Worker) enqueuePoolsOfCluster(cluster kube.Key, priority queue.Priority, delay time.Duration) {
	for _, pool := range w.poolsByCluster(cluster.Namespace, cluster.Name) {
		w.queue.AddAfter(kube.KeyOf(pool), priority, delay)
	}
}
