package cli

import "testing"

func TestDecideRelease(t *testing.T) {
	obstacles := []string{"x"}
	tests := []struct {
		name   string
		before annotations
		facts  releaseFacts
		want   expectation
	}{
		{name: "a request to the running tether", before: handedOver, want: expectation{result: pending, reason: reasonNotConfirmed, annotations: merge(handedOver, releaseRequested)}},
		{name: "offline", before: merge(handedOver, releaseRequested), facts: releaseFacts{immediate: true}, want: expectation{result: released, annotations: annotations{}}},
		{name: "not handed over", want: expectation{result: unchanged, reason: reasonAlreadyDone}},
		{name: "a Cluster API pause, even if forced", before: clusterAPIPause, facts: releaseFacts{force: true, immediate: true}, want: expectation{result: refused, reason: reasonClusterAPIPause}},
		{name: "a move, even if forced", before: merge(handedOver, moving), facts: releaseFacts{force: true}, want: expectation{result: refused, reason: reasonMoving}},
		{name: "obstacles", before: handedOver, facts: releaseFacts{obstacles: obstacles}, want: expectation{result: refused, reason: reasonStockObstacles}},
		{name: "obstacles, forced", before: handedOver, facts: releaseFacts{obstacles: obstacles, force: true}, want: expectation{result: pending, reason: reasonNotConfirmed, annotations: merge(handedOver, releaseRequested)}},
		{name: "tether/paused", before: merge(handedOver, tetherPause), want: expectation{result: refused, reason: reasonPausedByTether}},
		{name: "tether/paused, offline", before: merge(handedOver, tetherPause), facts: releaseFacts{immediate: true}, want: expectation{result: refused, reason: reasonPausedByTether}},
		{name: "tether/paused, forced", before: merge(handedOver, tetherPause), facts: releaseFacts{force: true}, want: expectation{result: pending, reason: reasonNotConfirmed, annotations: merge(handedOver, tetherPause, releaseForced)}},
		{name: "tether/paused, forced and offline", before: merge(handedOver, tetherPause), facts: releaseFacts{force: true, immediate: true}, want: expectation{result: released, annotations: annotations{}}},
		{name: "tether/paused under --manage=all stays", before: tetherPause, facts: releaseFacts{force: true}, want: expectation{result: unchanged, reason: reasonAlreadyDone}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			obj := newObject(test.before)
			test.want.check(t, obj, decideRelease(obj, test.facts))
		})
	}
}

func TestCheckRelease(t *testing.T) {
	changed := expectation{result: refused, reason: reasonChangedMeanwhile}
	tests := []struct {
		name string
		now  annotations
		want expectation
	}{
		{name: "handed back", want: expectation{result: released}},
		{name: "still requested", now: merge(handedOver, releaseRequested), want: expectation{result: pending, reason: reasonNotConfirmed}},
		{name: "taken again", now: handedOver, want: changed},
		{name: "a Cluster API pause", now: merge(clusterAPIPause, releaseRequested), want: changed},
		{name: "tether/paused holds it back", now: merge(handedOver, releaseRequested, tetherPause), want: changed},
		{name: "tether/paused does not hold a forced one back", now: merge(handedOver, releaseForced, tetherPause), want: expectation{result: pending, reason: reasonNotConfirmed}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			obj := newObject(test.now)
			test.want.check(t, obj, checkRelease(obj))
		})
	}
}
