package queue

import "sync"

// minKeysToPrune spares a small queue from being searched at every add.
const minKeysToPrune = 64

// PruneBeforeRun bounds a queue that collects keys for long before it runs, as
// on a replica that is not the leader. Until Run is called, keys for which exists
// returns false are dropped from time to time, and get no sync. So exists must be
// true for as long as a sync of the key would have anything to clean up.
//
// Call it before the first Add. exists is called from Add, or from the timer of AddAfter.
func (q *Queue[K]) PruneBeforeRun(exists func(K) bool) {
	q.pruner.exists = exists
}

// A pruner looks through the keys each time their number has doubled, so that
// its cost per add is constant.
type pruner[K comparable] struct {
	exists func(K) bool

	mu sync.Mutex
	// kept is the number of keys that the last search left.
	kept int
	// searching is set during a search, so that there is one at a time.
	searching bool
	stopped   bool
	// searches lets stop wait for a search that is under way.
	searches sync.WaitGroup
}

func (p *pruner[K]) pruneIfGrown(keys *keys[K]) {
	if p.exists == nil || !p.beginSearch(keys.ready()) {
		return
	}
	defer p.searches.Done()
	keys.drop(p.exists)
	kept := keys.ready()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept = kept
	p.searching = false
}

func (p *pruner[K]) beginSearch(size int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || p.searching || size < max(2*p.kept, minKeysToPrune) {
		return false
	}
	p.searching = true
	p.searches.Add(1)
	return true
}

// stop returns once no key can be dropped any more.
func (p *pruner[K]) stop() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.searches.Wait()
}
