package machinedeployment

import "slices"

// A gauge is one set in numbers.
type gauge struct {
	// target is the set's spec.replicas.
	target int
	// machines counts those that exist, and living those that are not terminating.
	// available counts among the living.
	machines, living, available int
	// unobserved is set until the MachineSet controller has reported on the set's
	// latest spec. It may have made Machines that the counts leave out.
	unobserved bool
	current    bool
	// why explains a change of the target.
	why string
}

// assured is how many Machines stay available at the target, whichever the set deletes to reach it.
func (g *gauge) assured() int { return max(0, g.available-max(0, g.living-g.target)) }

// footprint is how many Machines the set has, or is about to have.
func (g *gauge) footprint() int { return max(g.target, g.machines) }

func (g *gauge) move(by int, why string) {
	if by != 0 {
		g.target, g.why = g.target+by, why
	}
}

// gauges are in order of age, the oldest first.
type gauges []*gauge

func (all gauges) sum(of func(*gauge) int) (total int) {
	for _, g := range all {
		total += of(g)
	}
	return total
}

func (all gauges) where(holds func(*gauge) bool) gauges {
	return slices.DeleteFunc(slices.Clone(all), func(g *gauge) bool { return !holds(g) })
}

// spare is how many replicas g can lose while the floor holds.
func (all gauges) spare(g *gauge, b bounds) int {
	slack := max(0, all.sum((*gauge).assured)-b.floor())
	if g.assured() <= slack {
		return g.target
	}
	// Machines that are yet to be made go for free. Any other may be an available one.
	return min(g.target, max(0, g.target-g.living)+slack)
}

func target(g *gauge) int { return g.target }

// resize moves the targets one step toward the bounds. At most one gauge is
// current, and exactly one unless the rollout is paused.
func resize(b bounds, all gauges) {
	if b.paused {
		resizePaused(b, all)
		return
	}
	current, old := all.where(func(g *gauge) bool { return g.current })[0], all.where(func(g *gauge) bool { return !g.current })
	current.move(min(0, b.replicas-current.target), "spec.replicas is lower")
	if slices.ContainsFunc(old, func(g *gauge) bool { return g.unobserved }) {
		return
	}

	// Terminating Machines take up room until they are gone.
	room := b.replicas + b.surge - all.sum((*gauge).footprint)
	current.move(max(0, min(room, b.replicas-current.target)), "there is room")
	if b.onDelete {
		followDeletions(b, all, old)
	} else {
		drain(b, all, current, old)
	}
}

// drain cuts old sets as far as the floor allows.
func drain(b bounds, all gauges, current *gauge, old gauges) {
	// Old replicas that are down still count here. If they all went, a new
	// template that never works would be left with nothing beside it.
	budget := max(0, old.sum(target)+current.assured()-b.floor())
	cut := func(g *gauge, wanted int, why string) {
		wanted = min(wanted, all.spare(g, b), budget)
		g.move(-wanted, why)
		budget -= wanted
	}
	for _, g := range old {
		cut(g, g.target-g.assured(), "these replicas are not available")
	}
	for _, g := range old {
		cut(g, g.target, "enough others are available")
	}

	// With 3 replicas and a surge of 1, 2 of 3 old Machines and 1 new one make the
	// floor exactly, and nothing above can move. Sets delete unhealthy Machines
	// first, so one cut most likely takes the one that is down.
	moving := func(g *gauge) bool {
		return g.why != "" || g.unobserved || g.machines != g.target || g.living != g.target
	}
	if !slices.ContainsFunc(all, moving) && current.available == current.target {
		if ailing := old.where(func(g *gauge) bool { return g.available < g.target }); len(ailing) > 0 {
			ailing[0].move(-1, "an unavailable replica holds up the rollout")
		}
	}
}

// followDeletions lets old sets shrink only as someone deletes their Machines,
// or as spec.replicas is lowered.
func followDeletions(b bounds, all, old gauges) {
	for _, g := range old {
		g.move(min(0, g.machines-g.target), "Machines were deleted")
	}
	for _, g := range old {
		g.move(-min(g.target, max(0, all.sum(target)-b.replicas)), "spec.replicas is lower")
	}
}

// resizePaused follows spec.replicas, and takes a rollout no further.
func resizePaused(b bounds, all gauges) {
	const why = "spec.replicas changed while paused"
	occupied := all.where(func(g *gauge) bool { return g.target > 0 })
	current := all.where(func(g *gauge) bool { return g.current })
	switch {
	case len(all) == 0:
	case len(occupied) <= 1:
		sole := slices.Concat(occupied, current, all[len(all)-1:])[0]
		sole.move(b.replicas-sole.target, why)
	case b.replicas == 0 && !b.onDelete || len(current) > 0 && current[0].target == b.replicas && current[0].assured() == b.replicas:
		for _, g := range occupied {
			if !g.current || b.replicas == 0 {
				g.move(-g.target, "these replicas are no longer needed")
			}
		}
	case b.onDelete:
	case all.sum(target) > b.replicas+b.surge:
		slices.SortStableFunc(occupied, func(a, b *gauge) int { return b.target - a.target })
		for _, g := range occupied {
			g.move(-min(all.spare(g, b), all.sum(target)-b.replicas-b.surge), why)
		}
	default:
		slices.Reverse(occupied) // Of equals, the newest grows.
		largest := slices.MaxFunc(occupied, func(a, b *gauge) int { return a.target - b.target })
		largest.move(max(0, b.replicas+b.surge-all.sum((*gauge).footprint)), why)
	}
}
