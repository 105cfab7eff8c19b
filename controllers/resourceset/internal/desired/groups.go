package desired

import "slices"

// A groupBuilder finds the sets that are linked by merged objects.
type groupBuilder struct {
	sets    []*SetState
	groupOf map[*SetState]*Group
}

func newGroupBuilder(sets []*SetState) *groupBuilder {
	return &groupBuilder{sets: sets, groupOf: map[*SetState]*Group{}}
}

// add puts the Reconcile sets that ship one object into one group.
func (b *groupBuilder) add(layers []layer) {
	if len(layers) == 1 {
		return
	}
	merged := slices.DeleteFunc(slices.Clone(layers), func(l layer) bool { return !l.set.Reconciles() })
	if len(merged) < 2 {
		return
	}
	group := b.find(merged[0].set)
	for _, l := range merged[1:] {
		if l.manifest.Digest != merged[0].manifest.Digest {
			group.Disagrees = true
		}
		b.join(group, b.find(l.set))
	}
}

func (b *groupBuilder) find(set *SetState) *Group {
	if b.groupOf[set] == nil {
		b.groupOf[set] = &Group{}
	}
	return b.groupOf[set]
}

func (b *groupBuilder) join(group, other *Group) {
	if group == other {
		return
	}
	group.Disagrees = group.Disagrees || other.Disagrees
	for set, its := range b.groupOf {
		if its == other {
			b.groupOf[set] = group
		}
	}
}

func (b *groupBuilder) assign() {
	for _, set := range b.sets {
		if group := b.groupOf[set]; group != nil {
			set.Group = group
			group.Sets = append(group.Sets, set)
		}
	}
}
