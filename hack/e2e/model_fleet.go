package e2e

import "slices"

// A fleetModel predicts, from the documentation alone, what one set with values, stages and
// uninstall does to a fleet. The other model has one cluster and many sets; this has the reverse.
//
// Each stage is one wave, and waits for a promotion. It has one cluster that nothing happens
// to, so that the stage always has a say, and one that is paused, unmatched and so on.
type fleetModel struct {
	clusters []*fleetModelCluster
	// Revisions count from 1. An edit that every cluster refuses is bad.
	current, lastGood, highest int
	bad                        bool
	// openStages counts those that have been released to the current revision.
	openStages int
}

var fleetModelStages = []string{"dev", "staging", "prod"}

type fleetModelCluster struct {
	name  string
	stage int
	// These are what the user has set. An empty value is a missing one.
	matches, paused bool
	value           string
	// has is what the workload cluster holds.
	has fleetHolding
}

// A fleetHolding is the zero value on a cluster that has nothing of the set.
type fleetHolding struct {
	revision int
	value    string
}

func newFleetModel() *fleetModel {
	m := &fleetModel{current: 1, lastGood: 1, highest: 1, openStages: len(fleetModelStages)}
	for stage, env := range fleetModelStages {
		for _, role := range []string{"steady", "changing"} {
			m.clusters = append(m.clusters, &fleetModelCluster{name: env + "-" + role, stage: stage, matches: true, value: "v0"})
		}
	}
	return m
}

func (m *fleetModel) edit(bad bool) {
	m.highest++
	m.current, m.bad, m.openStages = m.highest, bad, 1
}

func (m *fleetModel) revert() {
	m.current, m.bad, m.openStages = m.lastGood, false, len(fleetModelStages)
}

func (m *fleetModel) isRollingOut() bool { return m.current != m.lastGood }

// mayPromote is false while a paused cluster has the edit, since the check after the soak would wait for it.
func (m *fleetModel) mayPromote() bool {
	holdsStage := func(c *fleetModelCluster) bool { return c.paused && c.has.revision == m.current }
	return m.isRollingOut() && !m.bad && !slices.ContainsFunc(m.clusters, holdsStage)
}

func (m *fleetModel) promote() {
	m.openStages++
	if m.openStages == len(fleetModelStages) {
		m.lastGood = m.current
	}
}

// hasPendingUninstall reports whether a paused cluster is leaving, which would hold back those of later stages.
func (m *fleetModel) hasPendingUninstall() bool {
	return slices.ContainsFunc(m.clusters, func(c *fleetModelCluster) bool { return !c.matches && c.has != fleetHolding{} })
}

// acceptable returns what a cluster may hold once all has settled. justEdited is set for the step that made the edit.
func (m *fleetModel) acceptable(c *fleetModelCluster, justEdited bool) []fleetHolding {
	switch {
	case c.paused, c.matches && c.value == "":
		return []fleetHolding{c.has}
	case !c.matches:
		return []fleetHolding{{}}
	}
	latest, held := fleetHolding{m.current, c.value}, c.has
	if c.has.revision == 0 || c.has.revision == m.lastGood {
		held = fleetHolding{m.lastGood, c.value}
	}
	switch isReleased := c.stage < m.openStages; {
	case c.has.revision == m.current, isReleased && !m.bad:
		return []fleetHolding{latest}
	case isReleased && justEdited:
		return []fleetHolding{latest, held} // The halt may come before this cluster is served.
	}
	return []fleetHolding{held}
}

// isApplied reports whether a cluster that holds something may be reported as Applied.
func (m *fleetModel) isApplied(c *fleetModelCluster, has fleetHolding) bool {
	return c.matches && !m.bad && has == fleetHolding{m.current, c.value}
}
