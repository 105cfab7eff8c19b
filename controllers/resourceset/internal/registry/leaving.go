package registry

import (
	"slices"
	"sync"
	"time"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/kube"
)

// A Departure is how far one cluster has got with the uninstall of one set. Losing it only
// delays that: whether to uninstall, and whether that has begun, is in the binding.
type Departure struct {
	// Since is when the cluster was first seen to be leaving.
	Since    time.Time
	Released bool
	// Done is set once everything is removed.
	Done bool
	// Unreachable is set if the last pass could not connect.
	Unreachable bool
	Report      fleet.Report
	Attempt     applier.Attempt
}

// Leaving has the clusters that a set is to be uninstalled from. The zero Leaving is empty.
type Leaving struct {
	mu       sync.Mutex
	clusters map[kube.Key]Departure
}

// Get returns the zero Departure for a cluster that is not leaving.
func (l *Leaving) Get(cluster kube.Key) Departure {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clusters[cluster]
}

// Has reports whether a cluster is leaving, and is not done.
func (l *Leaving) Has(cluster kube.Key) bool {
	departure := l.Get(cluster)
	return !departure.Since.IsZero() && !departure.Done
}

// Replace says which clusters are leaving now. Those that were before keep their progress.
func (l *Leaving) Replace(clusters []kube.Key, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := make(map[kube.Key]Departure, len(clusters))
	for _, cluster := range clusters {
		departure, known := l.clusters[cluster]
		if !known {
			departure.Since = now
		}
		next[cluster] = departure
	}
	l.clusters = next
}

// Update edits the Departure of a cluster that is leaving.
func (l *Leaving) Update(cluster kube.Key, edit func(*Departure)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if departure, known := l.clusters[cluster]; known {
		edit(&departure)
		l.clusters[cluster] = departure
	}
}

// Forget has a cluster wait again from the start, if it is still leaving.
func (l *Leaving) Forget(cluster kube.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.clusters, cluster)
}

// Release lets the passes over a cluster uninstall a set.
func (r *Registry) Release(set *Set, cluster kube.Key) {
	set.Leaving.Update(cluster, func(d *Departure) { d.Released = true })
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.releasedFrom[cluster], set.Key()) {
		r.releasedFrom[cluster] = append(r.releasedFrom[cluster], set.Key())
	}
}

// BeginUninstall returns the published sets that are to be uninstalled from a cluster now. Call EndPass with the result.
func (r *Registry) BeginUninstall(cluster kube.Key) (released []*Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var keys []kube.Key
	for _, key := range r.releasedFrom[cluster] {
		if set := r.sets[key]; set != nil && set.Leaving.Has(cluster) && set.Leaving.Get(cluster).Released {
			released = append(released, set)
			keys = append(keys, key)
			r.passes[key]++
		}
	}
	r.releasedFrom[cluster] = keys
	if len(keys) == 0 {
		delete(r.releasedFrom, cluster)
	}
	return released
}
