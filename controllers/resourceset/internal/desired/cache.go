package desired

import (
	"slices"
	"sync"
)

// maxCachedStates bounds memory where each Cluster has a set of its own, and so a State of its own.
const maxCachedStates = 32

// A Cache lets clusters with the same inputs share one State. The zero Cache is ready to use.
type Cache struct {
	mu sync.Mutex
	// entries has the most recently used last.
	entries []cacheEntry
}

type cacheEntry struct {
	inputs Inputs
	state  func() *State
}

// Resolve is [Resolve]. It recognises the sets by their addresses.
func (c *Cache) Resolve(in Inputs) *State {
	// A State with one cluster's values is of use to no other, and would only push out those that are.
	if slices.ContainsFunc(in.Sets, func(set *ResolvedSet) bool { return set.values != nil }) {
		return Resolve(in)
	}
	return c.entryFor(in).state()
}

func (c *Cache) entryFor(in Inputs) cacheEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.IndexFunc(c.entries, func(e cacheEntry) bool {
		return slices.Equal(e.inputs.Sets, in.Sets) && slices.Equal(e.inputs.ClusterScoped, in.ClusterScoped)
	})
	var entry cacheEntry
	if at >= 0 {
		entry = c.entries[at]
		c.entries = slices.Delete(c.entries, at, at+1)
	} else {
		entry = cacheEntry{inputs: in, state: sync.OnceValue(func() *State { return Resolve(in) })}
	}
	if len(c.entries) == maxCachedStates {
		c.entries = slices.Delete(c.entries, 0, 1)
	}
	c.entries = append(c.entries, entry)
	return entry
}

// Forget frees the States that have a set which is no longer current.
func (c *Cache) Forget(set *ResolvedSet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isVariant := func(other *ResolvedSet) bool { return other.origin == set }
	c.entries = slices.DeleteFunc(c.entries, func(e cacheEntry) bool { return slices.ContainsFunc(e.inputs.Sets, isVariant) })
}
