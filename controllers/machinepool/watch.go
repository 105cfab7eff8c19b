package machinepool

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/labelvalue"
	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// batchDelay lets one reconcile serve a burst of Node or Machine events.
const batchDelay = 100 * time.Millisecond

// registerHandlers maps every event to the pools that it concerns.
func (w *Worker) registerHandlers() {
	w.poolsByCluster = w.pools.Index("machinepool/cluster", func(pool *clusterv1.MachinePool) []string {
		return []string{pool.Spec.ClusterName}
	})
	w.poolsByLabel = w.pools.Index("machinepool/label", func(pool *clusterv1.MachinePool) []string {
		return []string{labelvalue.Of(pool.Name)}
	})
	w.poolsByRef = w.pools.Index("machinepool/reference", func(pool *clusterv1.MachinePool) []string {
		var keys []string
		for _, ref := range providerRefs(pool) {
			keys = append(keys, refKey(ref.GroupKind(), ref.Name))
		}
		return keys
	})
	w.machinesByPool = w.machines.Index("machinepool/pool", func(m *caches.Machine) []string {
		if !hasPoolLabel(m) {
			return nil
		}
		return []string{poolKeyFromLabels(m)}
	})

	w.pools.OnChange(w.poolChanged)
	w.machines.OnChange(func(change kube.Change[*caches.Machine]) { enqueueLabelledPools(w, change) })
	w.config.Clusters.OnChange(w.clusterChanged)
	w.nodes.Subscribe(w.nodeChanged)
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

func hasPoolLabel(obj metav1.Object) bool {
	return obj.GetLabels()[clusterv1.MachinePoolNameLabel] != ""
}

func (w *Worker) poolChanged(change kube.Change[*clusterv1.MachinePool]) {
	w.deletions.Observe(change)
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
	affectsPools := lifecycle.ClusterChanged(change.Old, change.New) ||
		change.Old.Spec.Topology.IsDefined() != change.New.Spec.Topology.IsDefined() ||
		!equality.Semantic.DeepEqual(change.Old.Status.Initialization, change.New.Status.Initialization)
	if !affectsPools {
		return
	}
	for _, pool := range w.poolsByCluster(change.Key.Namespace, change.Key.Name) {
		w.queue.Add(kube.KeyOf(pool), queue.Urgent)
	}
}

func (w *Worker) nodeChanged(change remote.NodeChange) {
	for _, pool := range w.poolsByCluster(change.Cluster.Namespace, change.Cluster.Name) {
		switch {
		case change.Name == "": // The watch itself has started or failed.
			w.queue.Add(kube.KeyOf(pool), queue.Resumed)
		case nodeConcernsPool(change, pool):
			w.queue.AddAfter(kube.KeyOf(pool), queue.Resumed, batchDelay)
		}
	}
}

// nodeConcernsPool reports whether the pool lists the Node's instance, or still refers to the Node.
func nodeConcernsPool(change remote.NodeChange, pool *clusterv1.MachinePool) bool {
	return slices.ContainsFunc(pool.Spec.ProviderIDList, func(id string) bool { return strings.EqualFold(id, change.ProviderID) }) ||
		slices.ContainsFunc(pool.Status.NodeRefs, func(ref corev1.ObjectReference) bool { return ref.Name == change.Name })
}

func (w *Worker) providerObjectChanged(kind schema.GroupKind, change kube.Change[*caches.ProviderObject]) {
	for _, pool := range w.poolsByRef(change.Key.Namespace, refKey(kind, change.Key.Name)) {
		w.queue.Add(kube.KeyOf(pool), queue.Urgent)
	}
	enqueueLabelledPools(w, change)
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
		if obj == none || !hasPoolLabel(obj) {
			continue
		}
		for _, pool := range w.poolsByLabel(obj.GetNamespace(), obj.GetLabels()[clusterv1.MachinePoolNameLabel]) {
			w.queue.AddAfter(kube.KeyOf(pool), queue.Bulk, batchDelay)
		}
	}
}
