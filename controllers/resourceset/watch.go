package resourceset

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// deletionPace spaces out a deleting set's looks at its remaining bindings.
const deletionPace = 100 * time.Millisecond

// recentlyGone outlasts any write of a binding that was under way when its Cluster went.
const recentlyGone = time.Minute

// A departure is the deletion of a Cluster, as it was seen.
type departure struct {
	uid types.UID
	at  time.Time
}

// watch maps every event to the keys that it concerns.
func (w *Worker) watch() {
	w.setsBySource = w.sets.Index("source", func(set *addonsv1.ClusterResourceSet) (sources []string) {
		if handover.StateOf(w.config.Mode, set) != handover.ManagedByStock {
			for _, ref := range set.Spec.Resources {
				sources = append(sources, describe(ref))
			}
		}
		return sources
	})
	w.orderedSets = w.sets.Index("ordered", func(set *addonsv1.ClusterResourceSet) []string {
		if metav1.HasAnnotation(set.ObjectMeta, afterAnnotation) {
			return []string{afterAnnotation}
		}
		return nil
	})
	w.bindingsBySet = w.bindings.Index("set", entryNames)

	w.sets.OnChange(w.setChanged)
	w.bindings.OnChange(w.bindingChanged)
	w.config.Clusters.OnChange(w.clusterChanged)
	w.config.Pool.Subscribe(w.clusterQueue.Add)
	for kind, shelf := range w.library {
		shelf.metadata.OnChange(func(change kube.Change[*metav1.PartialObjectMetadata]) {
			if !change.Initial {
				w.sourceChanged(change.Key.Namespace, addonsv1.ResourceRef{Kind: kind, Name: change.Key.Name}, change.New)
			}
		})
	}
}

func priorityOf[T kube.Object](change kube.Change[T]) queue.Priority {
	if change.Initial {
		return queue.Bulk
	}
	return queue.Urgent
}

func (w *Worker) setChanged(change kube.Change[*addonsv1.ClusterResourceSet]) {
	old, set := change.Old, change.New
	if old == nil || set == nil || old.UID != set.UID ||
		w.isRunnable(old) != w.isRunnable(set) || w.memberOf(old).role != w.memberOf(set).role ||
		handover.IsHandedOver(old) != handover.IsHandedOver(set) {
		// Here and not only in the set's sync, so that a pause stops passes at once.
		if old != nil {
			w.catalog.withdraw(change.Key)
		}
		w.enqueueBindings(change.Key)
	}
	if old != nil && (set == nil || !onlyReported(old, set)) {
		for _, ref := range old.Spec.Resources {
			if listing := w.setsBySource(old.Namespace, describe(ref)); len(listing) == 0 {
				w.library.evict(old.Namespace, ref)
			} else if keepsSources(old) {
				w.enqueueSets(listing) // They may own it again.
			}
		}
	}
	if !change.Initial && (old == nil || set == nil || old.Annotations[afterAnnotation] != set.Annotations[afterAnnotation]) {
		w.enqueueSets(w.orderedSets(change.Key.Namespace, afterAnnotation))
	}
	if old != nil && set != nil && onlyReported(old, set) {
		w.setQueue.AddAfter(change.Key, queue.Bulk, w.catalog.pace(change.Key)) // Or each write of the status would cause the next.
	} else {
		w.setQueue.Add(change.Key, priorityOf(change))
	}
}

func onlyReported(old, set *addonsv1.ClusterResourceSet) bool {
	before := old.ObjectMeta
	before.ResourceVersion = set.ResourceVersion
	return equality.Semantic.DeepEqual(before, set.ObjectMeta) &&
		meta.IsStatusConditionTrue(old.Status.Conditions, clusterv1.PausedCondition) == meta.IsStatusConditionTrue(set.Status.Conditions, clusterv1.PausedCondition)
}

func (w *Worker) enqueueSets(sets []*addonsv1.ClusterResourceSet) {
	for _, set := range sets {
		w.setQueue.Add(kube.KeyOf(set), queue.Bulk)
	}
}

func (w *Worker) enqueueBindings(set kube.Key) {
	for _, binding := range w.bindingsBySet(set.Namespace, set.Name) {
		w.clusterQueue.Add(kube.KeyOf(binding), queue.Bulk)
	}
}

func (w *Worker) sourceChanged(namespace string, ref addonsv1.ResourceRef, now *metav1.PartialObjectMetadata) {
	listing := w.setsBySource(namespace, describe(ref))
	if len(listing) == 0 {
		w.library.evict(namespace, ref)
	}
	for _, set := range listing {
		w.setQueue.Add(kube.KeyOf(set), queue.Urgent)
	}
	// A set may have dropped this source before the cache showed that it owns it.
	if now != nil {
		for _, name := range owningSets(now) {
			w.setQueue.Add(kube.Key{Namespace: namespace, Name: name}, queue.Bulk)
		}
	}
}

func (w *Worker) bindingChanged(change kube.Change[*addonsv1.ClusterResourceSetBinding]) {
	// A standby remembers deletions for long. A binding that is restored since then is not that Cluster's.
	if gone, ok := w.deleted.Load(change.Key); ok && change.Old == nil && time.Since(gone.(departure).at) > recentlyGone {
		w.deleted.CompareAndDelete(change.Key, gone)
	}
	w.clusterQueue.Add(change.Key, queue.Bulk)
	for _, name := range entryNames(change.Old) {
		key := kube.Key{Namespace: change.Key.Namespace, Name: name}
		if set := w.sets.Get(key); set != nil && set.DeletionTimestamp != nil {
			w.setQueue.AddAfter(key, queue.Bulk, deletionPace)
		}
	}
}

func (w *Worker) clusterChanged(change kube.Change[*clusterv1.Cluster]) {
	old, cluster := change.Old, change.New
	if old != nil && cluster != nil && !mattersToDelivery(old, cluster) {
		return
	}
	// A Cluster that is only missing from a new list may be on its way back from
	// a backup, and one that goes while paused is being moved.
	if cluster == nil && old != nil && !handover.ClusterIsPaused(old) && (!change.Inferred || old.DeletionTimestamp != nil) {
		w.deleted.Store(change.Key, departure{uid: old.UID, at: time.Now()})
	}
	w.clusterQueue.Add(change.Key, priorityOf(change))
}

func mattersToDelivery(old, cluster *clusterv1.Cluster) bool {
	return old.UID != cluster.UID || cluster.DeletionTimestamp != nil ||
		!maps.Equal(old.Labels, cluster.Labels) ||
		handover.ClusterIsPaused(old) != handover.ClusterIsPaused(cluster) ||
		!equality.Semantic.DeepEqual(old.Status.Initialization, cluster.Status.Initialization)
}
