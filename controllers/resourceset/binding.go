package resourceset

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// maxEntries is the CRD's limit on the sets in one binding, and on the records of each.
const maxEntries = 100

// A role is what a pass may do with a set's entry in a binding.
type role int8

const (
	// absentSet entries stay: the set may be on its way back from a backup.
	absentSet role = iota
	stocksSet
	// restingSet covers a set that is paused, moving, or changing hands.
	restingSet
	runningSet
	deletingSet
)

// A member is the set behind an entry. For an absentSet, set is nil.
type member struct {
	role role
	set  *addonsv1.ClusterResourceSet
}

// A roster finds the member of a given name in a binding's namespace.
type roster func(name string) member

// keepBooks returns what a Cluster's binding should be, as far as that can be
// said without a connection: an entry and an owner for each matching set, and
// nothing of a deleting one. It returns nil if there should be no binding.
// before may be nil, and is not changed.
func keepBooks(key kube.Key, before *addonsv1.ClusterResourceSetBinding, matching []*edition, members roster) *addonsv1.ClusterResourceSetBinding {
	binding := &addonsv1.ClusterResourceSetBinding{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	if before != nil {
		binding = kube.Copy(before)
	} else if len(matching) == 0 {
		return nil
	}

	concerned, gone := false, notes{}
	binding.Spec.Bindings = slices.DeleteFunc(binding.Spec.Bindings, func(entry addonsv1.ResourceSetBinding) bool {
		m := members(entry.ClusterResourceSetName)
		if m.role == deletingSet {
			ownerref.RemoveOwner(binding, asOwner(m.set))
			gone[entry.ClusterResourceSetName] = note{}
			concerned = true
		}
		return m.role == deletingSet
	})
	if concerned {
		amendNotes(binding, gone)
	}
	for _, e := range matching {
		if entryOf(binding, e.set.Name) == nil && len(binding.Spec.Bindings) < maxEntries {
			binding.Spec.Bindings = append(binding.Spec.Bindings, addonsv1.ResourceSetBinding{ClusterResourceSetName: e.set.Name})
		}
	}
	if concerned && len(binding.Spec.Bindings) == 0 {
		return nil
	}

	for i := range binding.Spec.Bindings {
		entry := &binding.Spec.Bindings[i]
		if m := members(entry.ClusterResourceSetName); m.role == runningSet {
			_, _ = ownerref.SetOwner(binding, asOwner(m.set)) // They share a namespace.
			entry.Resources = trimRecords(entry.Resources, m.set)
			concerned = true
		}
	}
	if concerned {
		// Early bindings named their Cluster by an owner reference instead.
		binding.Spec.ClusterName = cmp.Or(binding.Spec.ClusterName, key.Name)
		ownerref.RemoveOwner(binding, ownerref.Owner{Kind: kube.Clusters.Kind, Name: key.Name})
	}
	shield(binding, members)
	return binding
}

// trimRecords drops the records of sources that have left a set. ApplyOnce keeps
// them while there is room, so that a source that returns is not applied again.
func trimRecords(records []addonsv1.ResourceBinding, set *addonsv1.ClusterResourceSet) []addonsv1.ResourceBinding {
	room := maxEntries - len(set.Spec.Resources)
	// With no record left, a rollout would take the cluster for a new one, and not hold it back.
	lastTrace := metav1.HasAnnotation(set.ObjectMeta, rolloutAnnotation) &&
		!slices.ContainsFunc(records, func(record addonsv1.ResourceBinding) bool {
			return slices.Contains(set.Spec.Resources, record.ResourceRef)
		})
	if reconciles(set) && !lastTrace {
		room = 0
	}
	return slices.DeleteFunc(records, func(record addonsv1.ResourceBinding) bool {
		if slices.Contains(set.Spec.Resources, record.ResourceRef) {
			return false
		}
		room--
		return room < 0
	})
}

// shield has a binding carry the hand-over annotation while any of its sets
// does. Without it, stock deletes a binding that is restored before its Cluster.
func shield(binding *addonsv1.ClusterResourceSetBinding, members roster) {
	needed, mayBeNeeded := false, false
	for _, name := range entryNames(binding) {
		m := members(name)
		needed = needed || m.role == runningSet && handover.IsHandedOver(m.set)
		mayBeNeeded = mayBeNeeded || m.role == absentSet || metav1.HasAnnotation(m.set.ObjectMeta, clusterv1.PausedAnnotation)
	}
	if needed {
		handover.Take(binding)
	} else if !mayBeNeeded {
		handover.Release(binding)
	}
}

// whyHeld says why nothing may be written for a Cluster, if that is so. Either
// argument may be nil.
func whyHeld(cluster *clusterv1.Cluster, binding *addonsv1.ClusterResourceSetBinding) string {
	if cluster != nil && handover.ClusterIsPaused(cluster) {
		return "the Cluster is paused"
	}
	if binding != nil && handover.IsPausedOrMoving(binding) {
		return "its binding is paused"
	}
	return ""
}

// isOver reports whether a Cluster's deletion has gone far enough for its binding to go.
func isOver(cluster *clusterv1.Cluster) bool {
	// A lifecycle hook may still hold back the deletion of a ClusterClass Cluster.
	const hooksPassedAnnotation = "runtime.cluster.x-k8s.io/ok-to-delete"
	return cluster.DeletionTimestamp != nil &&
		(!cluster.Spec.Topology.IsDefined() || metav1.HasAnnotation(cluster.ObjectMeta, hooksPassedAnnotation))
}

func entryNames(binding *addonsv1.ClusterResourceSetBinding) (sets []string) {
	if binding != nil {
		for _, entry := range binding.Spec.Bindings {
			sets = append(sets, entry.ClusterResourceSetName)
		}
	}
	return sets
}

// entryOf returns a set's entry, or nil. The binding may be nil.
func entryOf(binding *addonsv1.ClusterResourceSetBinding, set string) *addonsv1.ResourceSetBinding {
	if binding != nil {
		for i, entry := range binding.Spec.Bindings {
			if entry.ClusterResourceSetName == set {
				return &binding.Spec.Bindings[i]
			}
		}
	}
	return nil
}
