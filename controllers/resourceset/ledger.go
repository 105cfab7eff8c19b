package resourceset

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// A state is how one cluster stands with one edition.
type state int8

const (
	unmatched state = iota
	// unchecked clusters match, but no pass has looked at them yet.
	unchecked
	// delivering clusters lack something, and the first attempt has not ended.
	delivering
	// waiting clusters are provisioning or paused.
	waiting
	failed
	applied
)

// A report is a state, and the reason for it if it is waiting or failed.
type report struct {
	state state
	why   fault
	// source is the first that failed, if one did.
	source string
}

// A ledger has a report for each matching cluster. It is only a summary of the
// bindings and of the latest attempts, so a restart rebuilds it.
type ledger struct {
	mu sync.Mutex
	// Applied clusters are apart, so that a tally costs nothing for them.
	applied map[string]struct{}
	others  map[string]report
	// overlaps describes, for each cluster that has one, an object that another set ships too.
	overlaps map[string]string
	trials   map[string]trial
	resyncs  map[string]time.Time
}

func (l *ledger) lastResync(cluster string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.resyncs[cluster]
}

func (l *ledger) enterResync(cluster string, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resyncs == nil {
		l.resyncs = map[string]time.Time{}
	}
	l.resyncs[cluster] = now
}

func (l *ledger) trialOf(cluster string) trial {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.trials[cluster]
}

// enterTrial reports whether the ledger changed. A failure stays until the rollout has seen it.
func (l *ledger) enterTrial(cluster string, next trial) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.trials[cluster]; last == next || last.result == trialFailed {
		return false
	}
	if l.trials == nil {
		l.trials = map[string]trial{}
	}
	l.trials[cluster] = next
	return true
}

func (l *ledger) clearTrials() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trials = nil
}

// enterOverlap reports whether the ledger changed. An empty overlap is none.
func (l *ledger) enterOverlap(cluster, overlap string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.overlaps[cluster] == overlap {
		return false
	}
	if l.overlaps == nil {
		l.overlaps = map[string]string{}
	}
	if l.overlaps[cluster] = overlap; overlap == "" {
		delete(l.overlaps, cluster)
	}
	return true
}

// enter reports whether the ledger changed, and whether all in it are applied.
func (l *ledger) enter(cluster string, next report) (changed, complete bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.others[cluster]
	if _, ok := l.applied[cluster]; ok {
		last.state = applied
	}
	// A pass may report before the set's sync has listed its cluster, and a
	// retry is no news until it ends.
	if next == last || next.state == unchecked && last.state != unmatched || next.state == delivering && last.state == failed {
		return false, len(l.others) == 0
	}

	if l.others == nil {
		l.applied, l.others = map[string]struct{}{}, map[string]report{}
	}
	delete(l.applied, cluster)
	delete(l.others, cluster)
	if next.state == unmatched {
		delete(l.overlaps, cluster)
		delete(l.trials, cluster)
		delete(l.resyncs, cluster)
	}
	if next.state == applied {
		l.applied[cluster] = struct{}{}
	} else if next.state != unmatched {
		l.others[cluster] = next
	}
	return true, len(l.others) == 0
}

// outstanding counts the matching clusters that are not applied.
func (l *ledger) outstanding() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.others)
}

// A tally sums up a ledger.
type tally struct {
	counts [applied + 1]int
	// failures and waits are the first few, by cluster name.
	failures, waits, overlaps []clusterFault
}

type clusterFault struct {
	cluster string
	fault
}

// fewExamples is how many of anything a condition names.
const fewExamples = 3

func (l *ledger) tally() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	var t tally
	t.counts[applied] = len(l.applied)
	for cluster, r := range l.others {
		if t.counts[r.state]++; r.state == failed {
			t.failures = firstFew(t.failures, clusterFault{cluster, r.why})
		} else if r.state == waiting {
			t.waits = firstFew(t.waits, clusterFault{cluster, r.why})
		}
	}
	for cluster, overlap := range l.overlaps {
		t.overlaps = firstFew(t.overlaps, clusterFault{cluster, fault{text: overlap}})
	}
	return t
}

// firstFew keeps examples in order, which spares sorting a whole fleet at each tally.
func firstFew(examples []clusterFault, next clusterFault) []clusterFault {
	at, _ := slices.BinarySearchFunc(examples, next, func(a, b clusterFault) int { return strings.Compare(a.cluster, b.cluster) })
	return slices.Insert(examples, at, next)[:min(len(examples)+1, fewExamples)]
}

func (t tally) total() (clusters int) {
	for _, count := range t.counts {
		clusters += count
	}
	return clusters
}
