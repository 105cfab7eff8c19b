package snapshot

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/selector"
	"github.com/tether/tether/kube"
)

// namespaceSelectorOf returns nil unless a set is taken into other namespaces. Only the
// worker knows the fleet namespaces, so this goes by what it has reported.
func (s *Snapshot) namespaceSelectorOf(set *addonsv1.ClusterResourceSet) labels.Selector {
	if !metav1.HasAnnotation(set.ObjectMeta, desired.NamespaceSelectorAnnotation) {
		return nil
	}
	reported := meta.FindStatusCondition(set.Status.Conditions, fleet.OtherNamespacesCondition)
	isRefused := reported != nil && reported.Reason == fleet.NotAFleetNamespaceReason
	if isRefused || s.factsOf(desired.NewResolvedSet(set, nil)).Role == binding.RunByStock {
		return nil
	}
	return desired.OptionsOf(set).NamespaceSelector
}

// readOtherNamespaces reads the whole management cluster for a wanted set that spans namespaces.
// Otherwise it reads only the sets that this namespace's bindings and sets refer to.
func (s *Snapshot) readOtherNamespaces(ctx context.Context) error {
	s.namespaces, s.unreadable = map[string]labels.Labels{}, sets.New[string]()
	client := kube.NewClient(s.api, selector.Namespaces)
	spans := func(name string) bool { return s.isWanted(name) && s.namespaceSelectorOf(s.sets[name]) != nil }
	if slices.ContainsFunc(s.SetNames(), spans) {
		err := client.Each(ctx, metav1.NamespaceAll, metav1.ListOptions{}, func(namespace *metav1.PartialObjectMetadata) {
			s.namespaces[namespace.Name] = labels.Set(namespace.Labels)
		})
		if err != nil {
			return err
		}
		return s.read(ctx, metav1.NamespaceAll)
	}

	referred := s.referredNamespaces()
	for _, namespace := range referred {
		if err := listInto(ctx, s, kube.ResourceSets, namespace, s.sets); apierrors.IsForbidden(err) {
			s.unreadable.Insert(namespace)
		} else if err != nil {
			return err
		}
	}
	if len(referred) > 0 {
		// A tenant may not be allowed to read its own Namespace. The bindings then say which sets match it.
		if own, _ := client.Get(ctx, kube.Key{Name: s.namespace}); own != nil {
			s.namespaces[own.Name] = labels.Set(own.Labels)
		}
	}
	return nil
}

func (s *Snapshot) referredNamespaces() []string {
	var names []string
	for _, object := range s.Bindings {
		names = append(names, binding.SetNames(object)...)
	}
	for _, set := range s.sets {
		names = append(names, desired.OptionsOf(set).After...)
	}
	referred := sets.New[string]()
	for _, name := range names {
		referred.Insert(desired.KeyIn(s.namespace, name).Namespace)
	}
	return sets.List(referred.Delete(s.namespace))
}

// MayRead is false for a set in a fleet namespace that the user has no access to.
func (s *Snapshot) MayRead(set string) bool {
	return !s.unreadable.Has(desired.KeyIn(s.namespace, set).Namespace)
}

// selectingSets returns the sets of each Cluster, in the order of their names in its binding.
func (s *Snapshot) selectingSets() map[string][]string {
	var local selector.SetIndex
	var foreign selector.FleetIndex
	for _, set := range s.sets {
		if set.DeletionTimestamp != nil {
			continue
		}
		clusters, _ := desired.SelectorOf(set) // The error is among the set's problems.
		local.Update(kube.KeyOf(set), func() labels.Selector { return clusters })
		if namespaces := s.namespaceSelectorOf(set); namespaces != nil {
			if len(s.namespaces) == 0 {
				namespaces = labels.Everything()
			}
			foreign.Update(kube.KeyOf(set), func() *selector.FleetSelector {
				return &selector.FleetSelector{Namespaces: namespaces, Clusters: clusters}
			})
		}
	}

	selecting := map[string][]string{}
	for name, cluster := range s.Clusters {
		if cluster.DeletionTimestamp != nil {
			continue
		}
		names := local.Selecting(cluster)
		if namespace := s.namespaces[cluster.Namespace]; namespace != nil {
			names = append(names, foreign.Selecting(cluster, namespace)...)
		} else if matching := foreign.Selecting(cluster, labels.Set{}); len(matching) > 0 {
			b := s.BindingOf(cluster)
			names = append(names, slices.DeleteFunc(matching, func(set string) bool { return !b.HasEntry(set) })...)
		}
		for _, set := range slices.Sorted(slices.Values(names)) {
			selecting[name] = append(selecting[name], desired.NameIn(s.namespace, desired.KeyIn(cluster.Namespace, set)))
		}
	}
	return selecting
}
