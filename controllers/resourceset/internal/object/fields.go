package object

import "sigs.k8s.io/structured-merge-diff/v6/fieldpath"

// A position is what a set of managed fields says about one value in an object.
type position struct {
	// self is set if the value itself is a member, and below has the members inside it.
	self  bool
	below *fieldpath.Set
}

func (p position) at(step fieldpath.PathElement) position {
	return position{self: p.below.Members.Has(step), below: p.below.WithPrefix(step)}
}

// isOwned reports whether the value, or anything inside it, is a member.
func (p position) isOwned() bool { return p.self || !p.below.Empty() }

// anyStep returns one of the steps that lead from the value to a member.
func (p position) anyStep() (step fieldpath.PathElement, found bool) {
	for step := range p.below.Members.All() {
		return step, true
	}
	for step := range p.below.Children.All() {
		return step, true
	}
	return fieldpath.PathElement{}, false
}

func pathOf(names ...string) fieldpath.Path {
	path := make(fieldpath.Path, len(names))
	for i, name := range names {
		path[i] = fieldpath.FieldNameElement(name)
	}
	return path
}

// owners says who owns one value: tether's apply, any other field manager, both or neither.
type owners struct{ ours, theirs position }

func (o owners) at(step fieldpath.PathElement) owners {
	return owners{ours: o.ours.at(step), theirs: o.theirs.at(step)}
}

// isAtomic reports whether a map is owned as a whole, as a label selector is.
func (o owners) isAtomic() bool {
	return (o.ours.self || o.theirs.self) && o.ours.below.Empty() && o.theirs.below.Empty()
}
