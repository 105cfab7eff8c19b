package resourceset

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/revision"
	"github.com/tether/tether/controllers/resourceset/internal/selector"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	// fanOutDelay lets sets that are applied together share one pass over each cluster.
	fanOutDelay = 100 * time.Millisecond
	// deletionPace spaces out a deleting set's looks at its remaining bindings.
	deletionPace = 100 * time.Millisecond
	// recentlyGone outlasts any write of a binding that was under way when its Cluster went.
	recentlyGone = time.Minute
)

// A departure is the deletion of a Cluster, as it was seen.
type departure struct {
	uid types.UID
	at  time.Time
}

// watch maps every event to the keys that it concerns.
func (w *Worker) watch() {
	w.setsBySource = w.sets.Index("source", sourceNames)
	w.keepersBySource = w.sets.Index("kept-source", func(set *addonsv1.ClusterResourceSet) []string {
		if handover.KeepsSources(set) && handover.StateOf(w.config.Mode, set) != handover.ManagedByStock {
			return sourceNames(set)
		}
		return nil
	})
	w.setsByDependency = w.sets.Index("dependency", func(set *addonsv1.ClusterResourceSet) []string {
		if metav1.HasAnnotation(set.ObjectMeta, desired.AfterAnnotation) {
			return desired.OptionsOf(set).After
		}
		return nil
	})
	w.clustersByLabel = selector.NewClusterIndex(w.config.Clusters)

	w.sets.OnChange(w.setChanged)
	w.sources.OnChange(w.sourceChanged)
	w.bindings.OnChange(w.bindingChanged)
	w.config.Clusters.OnChange(w.clusterChanged)
	w.watchNamespaces()
	w.config.Pool.Subscribe(w.clusterQueue.Add)
}

func sourceNames(set *addonsv1.ClusterResourceSet) (names []string) {
	for _, ref := range set.Spec.Resources {
		names = append(names, source.Describe(ref))
	}
	return names
}

func priorityOf[T kube.Object](change kube.Change[T]) queue.Priority {
	if change.Initial {
		return queue.Bulk
	}
	return queue.Urgent
}

func (w *Worker) setChanged(change kube.Change[*addonsv1.ClusterResourceSet]) {
	w.deletions.Observe(change)
	old, set := change.Old, change.New
	if old != nil && set != nil && onlyStatusChanged(old, set) {
		w.setQueue.AddAfter(change.Key, queue.Bulk, w.statusPace(change.Key)) // Or each write of the status would cause the next.
		return
	}
	w.indexSelector(change.Key)
	w.forgetUnpublished(change.Key)

	changedHands := old == nil || set == nil || old.UID != set.UID || handover.IsHandedOver(old) != handover.IsHandedOver(set) ||
		binding.MemberOf(w.config.Mode, old).Role != binding.MemberOf(w.config.Mode, set).Role
	if changedHands {
		// Here and not only in the set's reconcile, so that a pause stops passes at once.
		if old != nil {
			w.registry.Withdraw(change.Key)
		}
	}
	// Whether a deleting set's entries may go depends on its annotations.
	if changedHands || set.DeletionTimestamp != nil {
		w.enqueueBindings(change.Key)
	}
	if old != nil {
		w.releaseSources(old)
	}
	if !change.Initial {
		// A set that tether does not run is never published, but is part of the desired state.
		if !w.isRunnable(set) {
			w.enqueueSelected(old)
			w.enqueueSelected(set)
		}
		if old == nil || set == nil || old.Annotations[desired.AfterAnnotation] != set.Annotations[desired.AfterAnnotation] {
			w.enqueueDependants(change.Key, sets.New[kube.Key]())
		}
	}
	w.setQueue.Add(change.Key, priorityOf(change))
}

func onlyStatusChanged(old, set *addonsv1.ClusterResourceSet) bool {
	before := old.ObjectMeta
	before.ResourceVersion = set.ResourceVersion
	isPaused := func(s *addonsv1.ClusterResourceSet) bool {
		return meta.IsStatusConditionTrue(s.Status.Conditions, clusterv1.PausedCondition)
	}
	// The spec is compared too, because generations repeat after a restore of etcd.
	return equality.Semantic.DeepEqual(before, set.ObjectMeta) && equality.Semantic.DeepEqual(old.Spec, set.Spec) && isPaused(old) == isPaused(set)
}

func (w *Worker) statusPace(set kube.Key) time.Duration {
	if published := w.registry.Get(set); published != nil {
		return fleet.Pace(published.Fleet.Outstanding())
	}
	return fleet.Pace(0)
}

// releaseSources frees what only an earlier version of a set needed.
func (w *Worker) releaseSources(old *addonsv1.ClusterResourceSet) {
	for _, ref := range old.Spec.Resources {
		listing := w.setsBySource(old.Namespace, source.Describe(ref))
		if len(listing) == 0 {
			w.sources.Evict(old.Namespace, ref)
		}
		if !handover.KeepsSources(old) || len(w.keepersBySource(old.Namespace, source.Describe(ref))) > 0 {
			continue
		}
		for _, set := range listing {
			w.setQueue.Add(kube.KeyOf(set), queue.Bulk) // It may own the source again.
		}
	}
}

// enqueueDependants follows tether/after all the way, since a change can close or open a cycle.
func (w *Worker) enqueueDependants(set kube.Key, seen sets.Set[kube.Key]) {
	dependants := w.setsByDependency(set.Namespace, set.Name)
	if w.isFleetNamespace(set.Namespace) {
		for _, namespace := range w.namespaces.Keys() {
			dependants = append(dependants, w.setsByDependency(namespace.Name, set.String())...)
		}
	}
	for _, dependant := range dependants {
		if !seen.Has(kube.KeyOf(dependant)) {
			seen.Insert(kube.KeyOf(dependant))
			w.setQueue.Add(kube.KeyOf(dependant), queue.Bulk)
			w.enqueueDependants(kube.KeyOf(dependant), seen)
		}
	}
}

func (w *Worker) enqueueBindings(set kube.Key) {
	for _, object := range w.bindings.naming(set) {
		w.clusterQueue.Add(binding.ClusterKey(kube.KeyOf(object)), queue.Bulk)
	}
}

// enqueueSelected enqueues the Clusters of a set, which may be nil.
func (w *Worker) enqueueSelected(set *addonsv1.ClusterResourceSet) {
	if set == nil || set.DeletionTimestamp != nil {
		return
	}
	for _, cluster := range w.selectedBy(set) {
		w.clusterQueue.AddAfter(kube.KeyOf(cluster), queue.Bulk, fanOutDelay)
	}
}

func (w *Worker) sourceChanged(namespace string, ref addonsv1.ResourceRef, owners []string) {
	for _, cluster := range w.values.Changed(namespace, ref) {
		w.clusterQueue.Add(kube.Key{Namespace: namespace, Name: cluster}, queue.Bulk)
	}
	listing := w.setsBySource(namespace, source.Describe(ref))
	if len(listing) == 0 {
		w.sources.Evict(namespace, ref)
	}
	for _, set := range listing {
		if w.isRunnable(set) {
			w.setQueue.Add(kube.KeyOf(set), queue.Urgent)
		} else {
			w.enqueueSelected(set)
		}
	}
	if name, isRevision := revision.SetName(ref.Name); isRevision && ref.Kind == source.SecretKind {
		w.setQueue.Add(kube.Key{Namespace: namespace, Name: name}, queue.Bulk)
	}
	// A set may have dropped this source before the cache showed that it owns it.
	for _, name := range owners {
		w.setQueue.Add(kube.Key{Namespace: namespace, Name: name}, queue.Bulk)
	}
}

func (w *Worker) bindingChanged(change kube.Change[*addonsv1.ClusterResourceSetBinding]) {
	cluster := binding.ClusterKey(change.Key)
	// A standby remembers deletions for long. A binding that is restored since then is not that Cluster's.
	if gone := w.departures.get(cluster); gone != nil && change.Old == nil && time.Since(gone.at) > recentlyGone {
		w.departures.deleteIf(cluster, gone)
	}
	switch old, now := change.Old, change.New; {
	case now == nil && !w.bindings.of(cluster).Exists():
		w.restored.delete(cluster)
	case now != nil && change.Relisted && old != nil && kube.NewerVersion(old.ResourceVersion, now.ResourceVersion):
		w.restored.set(cluster, time.Now())
	}
	w.clusterQueue.Add(cluster, queue.Bulk)
	w.wakeLeavingSets(cluster, append(binding.SetNames(change.Old), binding.SetNames(change.New)...), false)
	for _, name := range binding.SetNames(change.Old) {
		key := desired.KeyIn(cluster.Namespace, name)
		if set := w.sets.Get(key); set != nil && set.DeletionTimestamp != nil {
			w.setQueue.AddAfter(key, queue.Bulk, deletionPace)
		}
	}
}

func (w *Worker) clusterChanged(change kube.Change[*clusterv1.Cluster]) {
	old, cluster := change.Old, change.New
	if old != nil && cluster != nil && !mattersToDelivery(old, cluster) && !w.changesValues(old, cluster) {
		return
	}
	// A Cluster that is only missing from a new list may be on its way back from
	// a backup, and one that goes while paused is being moved.
	wasDeleted := cluster == nil && old != nil && !handover.ClusterIsPaused(old) && (!change.Inferred || old.DeletionTimestamp != nil)
	if wasDeleted && !w.config.Mode.FiltersOut(old) {
		w.departures.set(change.Key, &departure{uid: old.UID, at: time.Now()})
	}
	if old != nil && cluster != nil && !maps.Equal(old.Labels, cluster.Labels) {
		w.clusterRelabelled(change.Key)
	} else if !change.Initial {
		restart := old == nil || cluster == nil || old.UID != cluster.UID || handover.ClusterIsPaused(old) != handover.ClusterIsPaused(cluster)
		w.wakeLeavingSets(change.Key, w.bindings.of(change.Key).SetNames(), restart)
	}
	w.clusterQueue.Add(change.Key, priorityOf(change))
}

// clusterRelabelled is for a change to the labels of a Cluster or of its Namespace.
func (w *Worker) clusterRelabelled(cluster kube.Key) {
	w.wakeLeavingSets(cluster, w.bindings.of(cluster).SetNames(), true)
	w.preempt(cluster)
}

func mattersToDelivery(old, cluster *clusterv1.Cluster) bool {
	return old.UID != cluster.UID || cluster.DeletionTimestamp != nil ||
		!maps.Equal(old.Labels, cluster.Labels) ||
		handover.ClusterIsPaused(old) != handover.ClusterIsPaused(cluster) ||
		!equality.Semantic.DeepEqual(old.Status.Initialization, cluster.Status.Initialization)
}

// changesValues is false unless a set reads values, since other controllers annotate Clusters often.
func (w *Worker) changesValues(old, cluster *clusterv1.Cluster) bool {
	return values.Differ(old, cluster) && slices.ContainsFunc(w.setsSelecting(cluster), func(name string) bool {
		key := desired.KeyIn(cluster.Namespace, name)
		if published := w.registry.Get(key); published != nil && published.LastGood() != nil {
			return true // That revision may read values although the present one does not.
		}
		set := w.sets.Get(key)
		return set != nil && metav1.HasAnnotation(set.ObjectMeta, desired.SubstituteAnnotation)
	})
}
