package binding

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// A Role says who runs a set, and so what tether may do with its entry.
type Role int8

// The roles.
const (
	// Absent is a set that does not exist. Its entry stays, since it may be on its way back from a backup.
	Absent Role = iota
	RunByStock
	// Stopped is a set that is paused, being moved, or changing hands.
	Stopped
	Running
	Deleting
)

// A Member is the set behind an entry. Set is nil if it is Absent.
type Member struct {
	Role Role
	Set  *addonsv1.ClusterResourceSet
	// LastGood is the earlier revision that a Running set may still send, or nil.
	LastGood *desired.ResolvedSet
}

// Members finds the Member behind an entry.
type Members func(name string) Member

// MemberOf gives a set, which may be nil, its role.
func MemberOf(mode handover.Mode, set *addonsv1.ClusterResourceSet) Member {
	if set == nil {
		return Member{Role: Absent}
	}
	switch state := handover.StateOf(mode, set); {
	case state == handover.ManagedByStock:
		return Member{Role: RunByStock, Set: set}
	case state != handover.Managed:
		return Member{Role: Stopped, Set: set}
	case set.DeletionTimestamp != nil:
		return Member{Role: Deleting, Set: set}
	}
	return Member{Role: Running, Set: set}
}

// AsOwner is a set as the owner of a binding or a source.
func AsOwner(set *addonsv1.ClusterResourceSet) ownerref.Owner {
	return ownerref.Of(set, kube.ResourceSets.Kind)
}

// Desired returns what a Cluster's binding should be, as far as that can be said without
// a connection: an entry and an owner for each running set that selects the Cluster, and
// nothing of a deleting one. The result is a copy, whose objects may not exist.
func Desired(cluster kube.Key, before *Binding, selecting []*desired.ResolvedSet, members Members, now metav1.Time) *Binding {
	b := before.Copy()
	var local, foreign []string
	for _, set := range selecting {
		if desired.IsForeign(set.Name()) {
			foreign = append(foreign, set.Name())
		} else {
			local = append(local, set.Name())
		}
	}
	b.local.updateEntries(cluster, local, members)
	b.fleet.updateEntries(FleetKey(cluster), foreign, members)
	for _, set := range selecting {
		b.recordEmptySources(set, now)
	}
	return b
}

func (p *part) updateEntries(key kube.Key, selecting []string, members Members) {
	if p.object == nil {
		if len(selecting) == 0 {
			return
		}
		*p = *readPart(&addonsv1.ClusterResourceSetBinding{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}})
	}

	removedAny := p.removeDeleting(members)
	for _, name := range selecting {
		if p.entry(name) == nil && len(p.object.Spec.Bindings) < MaxEntries {
			p.object.Spec.Bindings = append(p.object.Spec.Bindings, addonsv1.ResourceSetBinding{ClusterResourceSetName: name})
		}
	}
	if removedAny && len(p.object.Spec.Bindings) == 0 {
		*p = part{}
		return
	}

	hasRunningSet := false
	for _, name := range SetNames(p.object) {
		if member := members(name); member.Role == Running {
			if !desired.IsForeign(name) {
				_, _ = ownerref.SetOwner(p.object, AsOwner(member.Set)) // They share a namespace.
			}
			p.trimRecords(name, member)
			hasRunningSet = true
		}
	}
	if removedAny || hasRunningSet {
		// Early bindings named their Cluster by an owner reference instead.
		p.object.Spec.ClusterName = cmp.Or(p.object.Spec.ClusterName, ClusterKey(key).Name)
		ownerref.RemoveOwner(p.object, ownerref.Owner{Kind: kube.Clusters.Kind, Name: key.Name})
	}
	UpdateHandOver(p.object, members)
}

func (p *part) removeDeleting(members Members) (removedAny bool) {
	p.object.Spec.Bindings = slices.DeleteFunc(p.object.Spec.Bindings, func(entry addonsv1.ResourceSetBinding) bool {
		member := members(entry.ClusterResourceSetName)
		if member.Role != Deleting {
			return false
		}
		ownerref.RemoveOwner(p.object, AsOwner(member.Set))
		delete(p.notes, entry.ClusterResourceSetName)
		removedAny = true
		return true
	})
	p.edited = p.edited || removedAny
	return removedAny
}

// trimRecords drops the records of sources that have left a set. ApplyOnce keeps
// them while there is room, so that a source that returns is not applied again.
func (p *part) trimRecords(name string, member Member) {
	set, entry := member.Set, p.entry(name)
	listed := set.Spec.Resources
	if member.LastGood != nil && p.notes[name].Revision == member.LastGood.Revision {
		listed = slices.Concat(listed, member.LastGood.Refs())
	}
	isListed := func(stored addonsv1.ResourceBinding) bool { return slices.Contains(listed, stored.ResourceRef) }
	hasListedRecord := slices.ContainsFunc(entry.Resources, func(stored addonsv1.ResourceBinding) bool {
		return isListed(stored) && recordFrom(&stored).WasSent()
	})
	// With no record left, a rollout would take the cluster for a new one, and not hold it back.
	neededByRollout := desired.AsksForWaves(set) && !hasListedRecord
	room := 0
	if !desired.Reconciles(set) || neededByRollout {
		room = MaxEntries - len(listed)
	}
	entry.Resources = slices.DeleteFunc(entry.Resources, func(stored addonsv1.ResourceBinding) bool {
		if isListed(stored) {
			return false
		}
		room--
		p.edited = p.edited || room < 0
		return room < 0
	})
}

// recordEmptySources gives a source with no data a record that says "not applied", as stock does.
func (b *Binding) recordEmptySources(set *desired.ResolvedSet, now metav1.Time) {
	for _, src := range set.Sources {
		if src.Empty && b.storedRecord(set.Name(), src.Ref) == nil {
			b.SetRecord(set.Name(), src.Ref, Record{Time: now}, set.Reconciles())
		}
	}
}

// UpdateHandOver has a binding carry the hand-over annotation while any of its sets
// does, and a fleet binding always. Without it, stock deletes a binding that is restored before its Cluster.
func UpdateHandOver(object *addonsv1.ClusterResourceSetBinding, members Members) {
	needed, mayBeNeeded := IsFleetKey(kube.KeyOf(object)), false
	for _, name := range SetNames(object) {
		member := members(name)
		needed = needed || member.Role == Running && handover.IsHandedOver(member.Set)
		mayBeNeeded = mayBeNeeded || member.Role == Absent || metav1.HasAnnotation(member.Set.ObjectMeta, clusterv1.PausedAnnotation)
	}
	if needed {
		handover.Take(object)
	} else if !mayBeNeeded {
		handover.Release(object)
	}
}

// PausedReason says why nothing may be written for a Cluster, if that is so. The
// Cluster may be nil.
func (b *Binding) PausedReason(cluster *clusterv1.Cluster) string {
	if cluster != nil && handover.ClusterIsPaused(cluster) {
		return "the Cluster is paused"
	}
	if slices.ContainsFunc(b.existingParts(), func(p *part) bool { return handover.IsPausedOrMoving(p.object) }) {
		return "its binding is paused"
	}
	return ""
}

// IsObsolete reports whether a Cluster's deletion has gone far enough for its binding to go.
func IsObsolete(cluster *clusterv1.Cluster) bool {
	// A lifecycle hook may still hold back the deletion of a ClusterClass Cluster.
	const hooksPassedAnnotation = "runtime.cluster.x-k8s.io/ok-to-delete"
	hooksPassed := !cluster.Spec.Topology.IsDefined() || metav1.HasAnnotation(cluster.ObjectMeta, hooksPassedAnnotation)
	return cluster.DeletionTimestamp != nil && hooksPassed
}
