package main

import (
	"maps"
	"testing"
)

func TestRatiosTakeTheMedianAndLimitsTheWorstRound(t *testing.T) {
	r := report{Sizes: fullSizes}
	for _, round := range []struct {
		tether, floor float64
		writes        int
	}{{30, 8, 0}, {9, 7, 1}, {10, 2, 0}} {
		r.Trials = append(r.Trials,
			result{Work: delivery, Contender: tether.name, Seconds: round.tether, Requests: 2000 + 300*round.writes},
			result{Work: delivery, Contender: floor.name, Seconds: round.floor},
			result{Work: workersResync, Contender: tether.name, WorkloadWrites: round.writes})
	}
	r.Results = medians(r.Trials)

	got := map[string]verdict{}
	for _, v := range r.judge() {
		got[v.Target] = verdict{Measured: v.Measured, Outcome: v.Outcome}
	}
	want := map[string]verdict{
		"first delivery: time, of the floor's": {Measured: 10.0 / 7, Outcome: isMet},
		"first delivery: requests per cluster": {Measured: 2.3, Outcome: isMissed},
		"workers: writes in a resync":          {Measured: 1, Outcome: isMissed},
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
