// Package desired computes what a workload cluster should hold. It sends no request.
//
// A [ResolvedSet] is a ClusterResourceSet with its sources. [Resolve] combines all
// that select one cluster into that cluster's [State].
package desired

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/manifest"
)

// A State is what one cluster should hold. It never changes, and clusters with the
// same inputs share one.
type State struct {
	// Sets are in order of name.
	Sets []*SetState

	// byName has the objects by their ID without the namespace.
	byName map[ObjectID][]*Object
}

// A SetState is one set's part of a State.
type SetState struct {
	*ResolvedSet
	// Desired has the objects of each valid source, in the set's order.
	Desired []*SourceState

	// The fingerprints are empty under ApplyOnce, which never changes what it has created.

	// Fingerprint identifies all of the set's desired objects.
	Fingerprint string
	// External identifies what in those objects does not come from a single manifest
	// of the set: merged objects, the inventory label, the cluster's values and the default
	// namespace. It is "none" if there is none.
	// While it stays the same, an edit changes only the objects of the edited sources.
	External string
	// Group is nil unless one of the set's objects is merged from several manifests.
	Group *Group

	// CreatedBy names an ApplyOnce set that ships one of this Reconcile set's objects, if any does.
	CreatedBy string
	// Overlap describes the first of the set's objects that another set ships too.
	Overlap string

	state       *State
	inventoryID string
}

// A SourceState is the desired objects of one source.
type SourceState struct {
	Source *source.Source
	// Objects are in the source's order.
	Objects []*Object
	// Fingerprint identifies the objects.
	Fingerprint string
}

// A Group is the Reconcile sets that are linked by shared objects, directly or through others.
// A set that has one object in two of its sources may be a group by itself.
type Group struct {
	// Sets are in order of name.
	Sets []*SetState
	// Disagrees is set unless all manifests of each shared object are alike.
	Disagrees bool
}

// DiffersFromManifests reports whether a shared object has something that one of its manifests
// lacks, be it only the inventory label. Stock would remove that if it applied the manifest.
func (g *Group) DiffersFromManifests() bool {
	return g.Disagrees || slices.ContainsFunc(g.Sets, func(set *SetState) bool { return set.Options.Prune })
}

// ErrCannotBeApplied is wrapped by an Object's Err.
var ErrCannotBeApplied = errors.New("it cannot be applied")

// ErrUnnamed is the Err of an object that has only generateName, under Reconcile.
var ErrUnnamed = fmt.Errorf("%w: it has generateName and no name, so it could not be found again; "+
	"give it a name, or move it to a set with the strategy ApplyOnce", ErrCannotBeApplied)

// An Object is one desired object. Reconcile sets that ship the same object share one.
type Object struct {
	ID ObjectID
	// Manifest is merged from those of all Reconcile sets that ship the object.
	Manifest *manifest.Object
	// Err is set if no cluster may be sent the object. It quotes none of its values.
	Err error
	// InventoryID is that of the oldest pruning set that ships the object, if any does.
	InventoryID string
	// ShippedBy has every set that ships the object, under either strategy, the oldest first.
	ShippedBy []*ResolvedSet
	// Confidential is set if the object is a Secret, or any of its values may come from one.
	Confidential bool
	// FromSecretSource is set if one of the object's manifests is in a Secret.
	FromSecretSource bool
	// ScopeInDoubt is set if another object differs from this one only in its namespace,
	// and the kind is not known to have namespaces. If the server says that it has none,
	// the two are one object, and the State must be resolved again with that fact.
	ScopeInDoubt bool

	// merged is set if Manifest comes from more than one.
	merged bool
}

// Body returns the manifest to send. The label is added here and not in the State,
// which would otherwise hold a second copy of each source.
func (o *Object) Body() *manifest.Object {
	if o.InventoryID == "" {
		return o.Manifest
	}
	return o.Manifest.WithLabel(PartOfLabel, o.InventoryID)
}

// IsShared reports whether more than one set ships the object.
func (o *Object) IsShared() bool { return len(o.ShippedBy) > 1 }

// CreatedBy returns an ApplyOnce set that ships the object, or nil.
func (o *Object) CreatedBy() *ResolvedSet {
	for _, set := range o.ShippedBy {
		if !set.Reconciles() {
			return set
		}
	}
	return nil
}

// Set returns the set with the given name, or nil if it does not select the cluster.
func (s *State) Set(name string) *SetState {
	for _, set := range s.Sets {
		if set.Name() == name {
			return set
		}
	}
	return nil
}

// Find returns the desired object for the ID of a live one, or nil if no set ships it.
func (s *State) Find(live ObjectID) *Object {
	for object := range s.matching(live) {
		return object
	}
	return nil
}

// matching yields more than one object only while their scope is in doubt.
func (s *State) matching(live ObjectID) iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for _, object := range s.byName[ObjectID{Kind: live.Kind, Name: live.Name}] {
			// A live object with no namespace is cluster-scoped, whatever its manifest says.
			matches := live.Namespace == "" || object.ID.Namespace == live.Namespace || object.ID.Namespace == ""
			if matches && !yield(object) {
				return
			}
		}
	}
}

// Objects yields the objects of all sets. One that several sources ship comes once for each.
func (s *State) Objects() iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for _, set := range s.Sets {
			for object := range set.Objects() {
				if !yield(object) {
					return
				}
			}
		}
	}
}

// Objects yields the set's objects in the order of its sources.
func (s *SetState) Objects() iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for _, src := range s.Desired {
			for _, object := range src.Objects {
				if !yield(object) {
					return
				}
			}
		}
	}
}

// Ships reports whether a live object is one of the set's.
func (s *SetState) Ships(live ObjectID) bool {
	for object := range s.state.matching(live) {
		if slices.Contains(object.ShippedBy, s.ResolvedSet) {
			return true
		}
	}
	return false
}
