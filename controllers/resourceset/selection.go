package resourceset

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/selector"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// This file says which sets select which Clusters, within a namespace and across namespaces.

// FleetConfig lets sets serve Clusters in other namespaces.
type FleetConfig struct {
	// Namespaces are those whose sets may have tether/namespace-selector.
	Namespaces []string
}

func (c *FleetConfig) namespaces() []string {
	if c == nil {
		return nil
	}
	return c.Namespaces
}

// watchNamespaces costs nothing unless there are fleet namespaces.
func (w *Worker) watchNamespaces() {
	if len(w.config.Fleet.namespaces()) == 0 {
		return
	}
	w.namespaces = kube.NewCache(w.config.API, selector.Namespaces, kube.CacheOptions[*metav1.PartialObjectMetadata]{
		Trim: func(namespace *metav1.PartialObjectMetadata) { namespace.Annotations = nil },
	})
	w.namespaces.OnChange(func(change kube.Change[*metav1.PartialObjectMetadata]) {
		if change.Initial || change.Old != nil && change.New != nil && maps.Equal(change.Old.Labels, change.New.Labels) {
			return
		}
		for _, cluster := range w.config.Clusters.InNamespace(change.Key.Name) {
			w.clusterRelabelled(kube.KeyOf(cluster))
			w.clusterQueue.Add(kube.KeyOf(cluster), queue.Bulk)
		}
		for _, set := range w.fleetSets.Keys() {
			w.setQueue.Add(set, queue.Bulk)
		}
	})
}

func (w *Worker) isFleetNamespace(namespace string) bool {
	return slices.Contains(w.config.Fleet.namespaces(), namespace)
}

// namespaceLabels returns nil for a Namespace that is not in the cache.
func (w *Worker) namespaceLabels(name string) labels.Labels {
	if w.namespaces == nil {
		return nil
	}
	if namespace := w.namespaces.Get(kube.Key{Name: name}); namespace != nil {
		return labels.Set(namespace.Labels)
	}
	return nil
}

// namespaceSelectorOf returns nil unless tether may take a set into other namespaces.
func (w *Worker) namespaceSelectorOf(set *addonsv1.ClusterResourceSet) labels.Selector {
	if !w.isFleetNamespace(set.Namespace) || binding.MemberOf(w.config.Mode, set).Role == binding.RunByStock {
		return nil
	}
	return desired.OptionsOf(set).NamespaceSelector
}

// otherNamespacesOf returns, in order, those that a set's namespace selector matches.
func (w *Worker) otherNamespacesOf(set *addonsv1.ClusterResourceSet) (names []string) {
	matching := w.namespaceSelectorOf(set)
	if matching == nil {
		return nil
	}
	for _, namespace := range w.namespaces.InNamespace(metav1.NamespaceNone) {
		if namespace.Name != set.Namespace && matching.Matches(labels.Set(namespace.Labels)) {
			names = append(names, namespace.Name)
		}
	}
	slices.Sort(names)
	return names
}

// indexSelector brings the indexes of selectors up to date with the cache.
func (w *Worker) indexSelector(key kube.Key) {
	current := func() (*addonsv1.ClusterResourceSet, labels.Selector) {
		set := w.sets.Get(key)
		if set == nil || set.DeletionTimestamp != nil {
			return nil, nil
		}
		clusters, _ := desired.SelectorOf(set) // The set's status has the error.
		return set, clusters
	}
	w.setsBySelector.Update(key, func() labels.Selector {
		_, clusters := current()
		return clusters
	})
	w.fleetSets.Update(key, func() *selector.FleetSelector {
		if set, clusters := current(); set != nil && w.namespaceSelectorOf(set) != nil {
			return &selector.FleetSelector{Namespaces: w.namespaceSelectorOf(set), Clusters: clusters}
		}
		return nil
	})
}

// setsSelecting returns, in order, the names of the sets that select a Cluster.
func (w *Worker) setsSelecting(cluster *clusterv1.Cluster) []string {
	if w.config.Mode.FiltersOut(cluster) {
		return nil
	}
	names := w.setsBySelector.Selecting(cluster)
	if namespace := w.namespaceLabels(cluster.Namespace); namespace != nil {
		names = append(names, w.fleetSets.Selecting(cluster, namespace)...)
		slices.Sort(names)
	}
	return names
}

// selects reports whether one version of a set selects a Cluster, which may be nil.
// It ignores the watch filter: a Cluster that passes to another manager has not stopped matching.
func (w *Worker) selects(set *desired.ResolvedSet, cluster *clusterv1.Cluster) bool {
	if cluster == nil || !w.isFleetNamespace(set.Set.Namespace) {
		return set.Selects(cluster, nil)
	}
	return set.Selects(cluster, w.namespaceLabels(cluster.Namespace))
}

func (w *Worker) selectedBy(set *addonsv1.ClusterResourceSet) []*clusterv1.Cluster {
	matching, _ := desired.SelectorOf(set) // The set's status has the error.
	clusters := w.clustersByLabel.Selected(set.Namespace, matching)
	for _, namespace := range w.otherNamespacesOf(set) {
		clusters = append(clusters, w.clustersByLabel.Selected(namespace, matching)...)
	}
	return slices.DeleteFunc(clusters, func(cluster *clusterv1.Cluster) bool { return w.config.Mode.FiltersOut(cluster) })
}

// reachOf is what a set's status says about other namespaces.
func (w *Worker) reachOf(set *addonsv1.ClusterResourceSet) fleet.Reach {
	reach := fleet.Reach{IsFleetNamespace: w.isFleetNamespace(set.Namespace)}
	watched := w.config.API.Namespaces()
	for _, namespace := range w.otherNamespacesOf(set) {
		if slices.Contains(watched, namespace) || slices.Contains(watched, metav1.NamespaceAll) {
			reach.Served++
		} else {
			reach.NotWatched = append(reach.NotWatched, namespace)
		}
	}
	return reach
}

// lookupIn does not tell a tenant which sets another tenant has.
func (w *Worker) lookupIn(namespace string) desired.Lookup {
	return func(name string) *addonsv1.ClusterResourceSet {
		key := desired.KeyIn(namespace, name)
		if key.Namespace != namespace && !w.isFleetNamespace(key.Namespace) {
			return nil
		}
		return w.sets.Get(key)
	}
}
