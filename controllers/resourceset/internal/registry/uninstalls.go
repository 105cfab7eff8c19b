package registry

import (
	"slices"
	"sync"
	"time"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/kube"
)

// An UninstallProgress is how far one cluster has got with the uninstall of one set. Losing it only
// delays that: whether to uninstall, and whether that has begun, is in the binding.
type UninstallProgress struct {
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

// Uninstalls has the clusters that a set is to be uninstalled from. The zero Uninstalls is empty.
type Uninstalls struct {
	mu       sync.Mutex
	clusters map[kube.Key]UninstallProgress
}

// Get returns the zero UninstallProgress for a cluster that is not leaving.
func (u *Uninstalls) Get(cluster kube.Key) UninstallProgress {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.clusters[cluster]
}

// Has reports whether a cluster is leaving, and is neither done nor held back, as by a pause.
func (u *Uninstalls) Has(cluster kube.Key) bool {
	progress := u.Get(cluster)
	return !progress.Since.IsZero() && !progress.Done
}

// Replace says which clusters are leaving now. Those that were before keep their progress.
func (u *Uninstalls) Replace(clusters []kube.Key, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	next := make(map[kube.Key]UninstallProgress, len(clusters))
	for _, cluster := range clusters {
		progress, known := u.clusters[cluster]
		if !known {
			progress.Since = now
		}
		next[cluster] = progress
	}
	u.clusters = next
}

// Update edits the UninstallProgress of a cluster that is leaving.
func (u *Uninstalls) Update(cluster kube.Key, edit func(*UninstallProgress)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if progress, known := u.clusters[cluster]; known {
		edit(&progress)
		u.clusters[cluster] = progress
	}
}

// Forget has a cluster wait again from the start, if it is still leaving.
func (u *Uninstalls) Forget(cluster kube.Key) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.clusters, cluster)
}

// ReleaseUninstall lets the passes over a cluster uninstall a set.
func (r *Registry) ReleaseUninstall(set *Set, cluster kube.Key) {
	set.Uninstalls.Update(cluster, func(d *UninstallProgress) { d.Released = true })
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.releasedFrom[cluster], set.Key()) {
		r.releasedFrom[cluster] = append(r.releasedFrom[cluster], set.Key())
	}
}

// BeginUninstallPass returns the published sets that are to be uninstalled from a cluster now. Call EndPass with the result.
func (r *Registry) BeginUninstallPass(cluster kube.Key) (released []*Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var keys []kube.Key
	for _, key := range r.releasedFrom[cluster] {
		if set := r.sets[key]; set != nil && set.Uninstalls.Has(cluster) && set.Uninstalls.Get(cluster).Released {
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
