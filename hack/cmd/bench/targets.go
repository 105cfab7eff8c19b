package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

const (
	isMet     = "met"
	isMissed  = "MISSED"
	notJudged = "set for --full"
)

// A verdict is how a figure stands against its target.
type verdict struct {
	Target   string  `json:"target"`
	Measured float64 `json:"measured"`
	AtMost   float64 `json:"atMost"`
	Outcome  string  `json:"outcome"`
}

// A figure is one number of a result.
type figure func(result) float64

func seconds(r result) float64  { return r.Seconds }
func requests(r result) float64 { return float64(r.Requests) }
func cpu(r result) float64      { return r.CPUSeconds }
func memory(r result) float64   { return r.PeakMiB }

func servedFirst(r result) float64 { return float64(r.ServedFirst) / float64(r.Clusters) }

// worst is NaN if there are no rounds.
func worst(rounds []result, f figure) float64 {
	if len(rounds) == 0 {
		return math.NaN()
	}
	return f(slices.MaxFunc(rounds, func(a, b result) int { return cmp.Compare(f(a), f(b)) }))
}

// judge takes ratios between medians, and holds every round to a fixed limit.
// It leaves out the targets whose work was not run.
func (r *report) judge() (verdicts []verdict) {
	of := func(what work, c contender, f figure) float64 { return worst(only(r.Results, what, c), f) }
	most := func(what work, f figure) float64 { return worst(only(r.Trials, what, tether), f) }
	over := func(what work, c contender, f figure) float64 { return of(what, tether, f) / of(what, c, f) }
	// applies is false for a target that is set for a larger fleet than this run's.
	target := func(name string, measured, atMost float64, applies bool) {
		v := verdict{Target: name, Measured: measured, AtMost: atMost, Outcome: isMet}
		if !applies {
			v.Outcome = notJudged
		} else if measured > atMost {
			v.Outcome = isMissed
		}
		if !math.IsNaN(measured) {
			verdicts = append(verdicts, v)
		}
	}
	traffic := func(r result) float64 { return float64(r.Writes + r.WorkloadRequests) }
	writes := func(r result) float64 { return float64(r.Writes + r.WorkloadWrites) }
	full := r.Sizes.Addons >= fullSizes.Addons

	target("first delivery: time, of the peer's", over(delivery, peer, seconds), 1.0/25, full)
	target("first delivery: time, of the floor's", over(delivery, floor, seconds), 1.5, full)
	target("first delivery: requests per cluster", most(delivery, requests)/float64(r.Sizes.Addons), 2.2, full)
	target("first delivery: CPU, of the peer's", over(delivery, peer, cpu), 0.25, full)
	target("first delivery: peak RSS, of the peer's", over(delivery, peer, memory), 0.333, full)
	target("one source edited: time, of the peer's", over(edit, peer, seconds), 1.0/25, full)
	target("one cluster joins: requests", most(join, requests), 10, true)
	target("one joins during an edit: seconds", most(joinDuringEdit, seconds), 2, true)
	target("one joins during an edit: share of the fleet served before it", most(joinDuringEdit, servedFirst), 0.5, full)
	target("one joins during resyncs: seconds", most(joinDuringResync, seconds), 2, true)
	target("a tenth hang: time, of a clean run's", of(hang, tether, seconds)/of(delivery, tether, seconds), 1.3, full)
	target("resync: writes and workload requests", most(resync, traffic), 0, true)
	target("restart: writes and workload requests", most(restart, traffic), 0, true)
	target("restart: seconds until ready", most(restart, seconds), 5, r.Sizes.Addons <= fullSizes.Addons)
	target("tether check: seconds", most(audit, seconds), 15, r.Sizes.Addons <= fullSizes.Addons)
	target("tether check: MiB", most(audit, memory), 200, r.Sizes.Addons <= fullSizes.Addons)
	target("stripped binary: MiB", most(binarySize, func(r result) float64 { return r.FileMiB }), 35, true)

	full = r.Sizes.Workers >= fullSizes.Workers
	target("workers: time, of the peer's", over(workers, peer, seconds), 0.5, full)
	target("workers: requests, of the peer's", over(workers, peer, requests), 0.5, full)
	target("workers: CPU, of the peer's", over(workers, peer, cpu), 0.333, full)
	target("workers: peak RSS, of the peer's", over(workers, peer, memory), 0.5, full)
	target("workers: writes in a resync", most(workersResync, writes), 0, true)
	target("workers: writes in a restart", most(workersRestart, writes), 0, true)

	grown := only(r.Results, growth, tether)
	for i, m := range grown {
		target(fmt.Sprintf("%d clusters: MiB", m.Clusters), worst(roundsOf(r.Trials, m), memory), 400, m.Clusters <= 10_000)
		if i > 0 {
			last := grown[i-1]
			factor := float64(m.Clusters) / float64(last.Clusters)
			target(fmt.Sprintf("%d clusters: time, of that at %d", m.Clusters, last.Clusters), m.Seconds/last.Seconds, factor, true)
			target(fmt.Sprintf("%d clusters: peak RSS, of that at %d", m.Clusters, last.Clusters), m.PeakMiB/last.PeakMiB, factor, true)
		}
	}
	for _, m := range only(r.Results, growthJoin, tether) {
		target(fmt.Sprintf("%d clusters: requests when one joins", m.Clusters), worst(roundsOf(r.Trials, m), requests), 10, true)
	}
	for _, m := range only(r.Results, growthJoinDuringEdit, tether) {
		target(fmt.Sprintf("%d clusters: seconds when one joins during an edit", m.Clusters), worst(roundsOf(r.Trials, m), seconds), 2, true)
	}
	if len(grown) > 0 {
		bodies := float64(r.Sizes.Clutter*clutterBytes) / mebibyte
		target("unrelated objects: added RSS, of their bodies", (of(cluttered, tether, memory)-grown[0].PeakMiB)/bodies, 0.25, r.Sizes.Clutter >= fullSizes.Clutter)
	}
	return verdicts
}
