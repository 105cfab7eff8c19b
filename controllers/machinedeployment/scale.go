package machinedeployment

import "slices"

// scale sets the replicas of each MachineSet for the next step of a rollout.
// all is sorted oldest first. Exactly one of them is current, or at most one
// under spec.paused.
//
// With 3 replicas, maxSurge 1 and maxUnavailable 0, at most 4 Machines may exist
// and at least 3 must be available. Successive reconciles then go like this:
//
//	what happened                old  current
//	the template changed          3      1     4 Machines, the most allowed
//	a new Machine is available    2      1     4 are available, so one can go
//	the old Machine is gone       2      2     there is room for a fourth again
//	a new Machine is available    1      2
//	the old Machine is gone       1      3
//	a new Machine is available    0      3
func scale(s strategy, all []*setCounts) {
	current, old := splitCurrent(all)
	if s.paused {
		scaleWhilePaused(s, all, current)
		return
	}

	current.scaleDown(current.replicas-s.replicas, causeReplicasLowered)

	// Just after a restore, for example, an old MachineSet can have Machines that
	// are not counted yet. Both limits would be computed from wrong numbers.
	if slices.ContainsFunc(old, func(set *setCounts) bool { return set.stale }) {
		return
	}

	room := s.maxMachines() - totalPeakMachines(all)
	missing := s.replicas - current.replicas
	current.scaleUp(min(room, missing), causeRoomForMachines)

	if s.onDelete {
		scaleDownOldSetsOnDelete(s, all, old)
	} else {
		scaleDownOldSetsForRollingUpdate(s, all, current, old)
		unblockRollingUpdate(all, current, old)
	}
}

func splitCurrent(all []*setCounts) (current *setCounts, old []*setCounts) {
	for _, set := range all {
		if set.isCurrent {
			current = set
		} else {
			old = append(old, set)
		}
	}
	return current, old
}

// scaleDownOldSetsForRollingUpdate removes old replicas, oldest MachineSet
// first and unavailable replicas first, as far as minAvailable allows.
func scaleDownOldSetsForRollingUpdate(s strategy, all []*setCounts, current *setCounts, old []*setCounts) {
	// The budget counts every old replica, available or not, but only the new
	// Machines that are available. Take 3 replicas and maxUnavailable 0, with all 3
	// old Machines down during an outage and 1 new one that never comes up. The
	// budget is 3 + 0 - 3 = 0. The old Machines stay and may recover, instead of
	// being traded for a template that does not work.
	budget := totalReplicas(old) + current.guaranteedAvailable() - s.minAvailable()
	scaleDown := func(set *setCounts, wanted int, why cause) {
		by := max(0, min(wanted, budget, maxSafeScaleDown(s, all, set)))
		set.scaleDown(by, why)
		budget -= by
	}
	for _, set := range old {
		scaleDown(set, set.replicas-set.guaranteedAvailable(), causeUnavailableReplicas)
	}
	for _, set := range old {
		scaleDown(set, set.replicas, causeEnoughAvailable)
	}
}

// maxSafeScaleDown is how many replicas set can lose while minAvailable Machines
// stay available, whichever Machines the MachineSet controller picks.
//
// Say that 5 Machines are available in all and minAvailable is 4, so 1 is spare.
// A MachineSet with 3 replicas and 1 available Machine can go to 0. One with 3
// replicas and 2 available Machines can lose only 1, because the two Machines
// that it would delete could be the available ones.
func maxSafeScaleDown(s strategy, all []*setCounts, set *setCounts) int {
	spare := max(0, totalGuaranteedAvailable(all)-s.minAvailable())
	if set.guaranteedAvailable() <= spare {
		return set.replicas
	}
	// Removing a replica that has no active Machine deletes nothing.
	withoutMachine := max(0, set.replicas-set.active)
	return min(set.replicas, withoutMachine+spare)
}

// unblockRollingUpdate is the one exception to minAvailable, and stock makes it too.
//
// Take 3 replicas, maxSurge 1 and maxUnavailable 0, with 3 old Machines of which
// one is down, and 1 new one that is available. There are 4 Machines, so none can
// be added. Exactly 3 are available, so none can safely be removed. Old
// MachineSets get no remediation, so this would last for ever. A MachineSet
// deletes unhealthy Machines first, so scaling it down by one most likely
// removes the one that is down.
func unblockRollingUpdate(all []*setCounts, current *setCounts, old []*setCounts) {
	stillScaling := slices.ContainsFunc(all, func(set *setCounts) bool { return !set.isSettled() })
	if stillScaling || current.available != current.replicas {
		return
	}
	for _, set := range old {
		if set.available < set.replicas {
			set.scaleDown(1, causeUnblockRollout)
			return
		}
	}
}

// scaleDownOldSetsOnDelete shrinks old MachineSets only when someone deletes
// their Machines or lowers spec.replicas. If an old MachineSet has 3 replicas
// and one Machine is deleted, it goes to 2, which makes room in the current one.
func scaleDownOldSetsOnDelete(s strategy, all, old []*setCounts) {
	for _, set := range old {
		set.scaleDown(set.replicas-set.machines, causeMachinesDeleted)
	}
	for _, set := range old {
		set.scaleDown(totalReplicas(all)-s.replicas, causeReplicasLowered)
	}
}

// scaleWhilePaused follows spec.replicas without taking the rollout any further.
// current is nil if the template has changed since spec.paused was set.
func scaleWhilePaused(s strategy, all []*setCounts, current *setCounts) {
	if len(all) == 0 {
		return
	}
	nonEmpty := slices.DeleteFunc(slices.Clone(all), func(set *setCounts) bool { return set.replicas <= 0 })
	currentIsComplete := current != nil && current.replicas == s.replicas && current.guaranteedAvailable() == s.replicas

	switch {
	case len(nonEmpty) <= 1:
		// No rollout is under way, so one MachineSet gets all of the replicas.
		set := all[len(all)-1]
		if len(nonEmpty) == 1 {
			set = nonEmpty[0]
		} else if current != nil {
			set = current
		}
		set.scaleUp(s.replicas-set.replicas, causeScaledWhilePaused)
		set.scaleDown(set.replicas-s.replicas, causeScaledWhilePaused)
	case currentIsComplete, s.replicas == 0 && !s.onDelete:
		for _, set := range nonEmpty {
			if set != current || s.replicas == 0 {
				set.scaleDown(set.replicas, causeNoLongerNeeded)
			}
		}
	case !s.onDelete:
		scalePausedRollingUpdate(s, all, nonEmpty)
	}
}

// scalePausedRollingUpdate keeps the total at replicas + maxSurge, where the
// rollout had it, by scaling the largest MachineSet. Take 3 old replicas, 1 new
// one and maxSurge 1. Raising spec.replicas from 3 to 4 gives 4 and 1, and
// lowering it to 2 gives 2 and 1.
func scalePausedRollingUpdate(s strategy, all, nonEmpty []*setCounts) {
	if totalReplicas(all) <= s.maxMachines() {
		largest := nonEmpty[0]
		for _, set := range nonEmpty {
			if set.replicas >= largest.replicas { // Of two equals, the newer one grows.
				largest = set
			}
		}
		largest.scaleUp(s.maxMachines()-totalPeakMachines(all), causeScaledWhilePaused)
		return
	}

	slices.SortStableFunc(nonEmpty, func(a, b *setCounts) int { return b.replicas - a.replicas })
	for _, set := range nonEmpty {
		excess := totalReplicas(all) - s.maxMachines()
		set.scaleDown(min(excess, maxSafeScaleDown(s, all, set)), causeScaledWhilePaused)
	}
}
