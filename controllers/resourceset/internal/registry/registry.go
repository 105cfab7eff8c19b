// Package registry is what the two controllers share. The set controller publishes each
// running set in it, and the cluster controller reports there how the set's clusters stand.
package registry

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/revision"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/kube"
)

// A Set is the version of a set that is being delivered or, if it is deleted, uninstalled. An edit makes a new one.
type Set struct {
	*desired.ResolvedSet
	PublishedAt time.Time
	Fleet       fleet.Status
	Uninstalls  Uninstalls
	// Rollout holds nil if edits go to the whole fleet at once.
	Rollout atomic.Pointer[rollout.State]
	// Kept holds nil unless the set has a rollout and a last good revision.
	Kept atomic.Pointer[revision.Status]

	superseded atomic.Bool
	// stepping keeps an answer about one step of the rollout from counting for the next.
	stepping sync.Mutex
}

// LastGood returns the earlier revision that clusters outside the released waves are sent, or nil.
func (s *Set) LastGood() *desired.ResolvedSet {
	if kept := s.Kept.Load(); kept != nil {
		return kept.Earlier
	}
	return nil
}

// LastGoodIsUnread reports whether LastGood may be nil only because a request has failed.
func (s *Set) LastGoodIsUnread() bool {
	kept := s.Kept.Load()
	return kept != nil && kept.Retry
}

// SetRollout replaces Rollout, and forgets what the clusters have said if that is a new step.
func (s *Set) SetRollout(next *rollout.State) (last *rollout.State) {
	s.stepping.Lock()
	defer s.stepping.Unlock()
	last = s.Rollout.Swap(next)
	if last != nil && (next == nil || !last.SameStep(*next)) {
		s.Fleet.ClearHealth()
	}
	return last
}

// NewSet returns a Set that is about to be published.
func NewSet(resolved *desired.ResolvedSet) *Set {
	return &Set{ResolvedSet: resolved, PublishedAt: time.Now()}
}

// Key is that of the ClusterResourceSet.
func (s *Set) Key() kube.Key { return kube.KeyOf(s.Set) }

// IsSuperseded tells the passes in flight to send no more of this version.
func (s *Set) IsSuperseded() bool { return s.superseded.Load() }

// A Registry holds the published sets, and knows which of them have a pass in flight.
type Registry struct {
	requeueSet func(set kube.Key, after time.Duration)
	onRetired  func(*desired.ResolvedSet)

	mu   sync.Mutex
	sets map[kube.Key]*Set
	// passes counts the passes in flight, by set.
	passes map[kube.Key]int
	// reportedTo names, by Cluster, the sets whose Fleet may have that Cluster.
	reportedTo map[kube.Key][]string
	// releasedFrom has, by Cluster, the sets whose Uninstalls may have released it.
	releasedFrom map[kube.Key][]kube.Key
	// published is closed and replaced at each publication.
	published chan struct{}
}

// New returns an empty Registry. It calls requeueSet when a set has something new to report
// or may stop, and onRetired with each version that is replaced or withdrawn.
func New(requeueSet func(set kube.Key, after time.Duration), onRetired func(*desired.ResolvedSet)) *Registry {
	return &Registry{
		requeueSet:   requeueSet,
		onRetired:    onRetired,
		sets:         map[kube.Key]*Set{},
		passes:       map[kube.Key]int{},
		reportedTo:   map[kube.Key][]string{},
		releasedFrom: map[kube.Key][]kube.Key{},
		published:    make(chan struct{}),
	}
}

// Get returns a published set, or nil.
func (r *Registry) Get(set kube.Key) *Set {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sets[set]
}

// All returns the published sets.
func (r *Registry) All() []*Set {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.sets))
}

// Await returns when a set is published, or ctx ends.
func (r *Registry) Await(ctx context.Context, set kube.Key) {
	for ctx.Err() == nil {
		r.mu.Lock()
		current, published := r.sets[set], r.published
		r.mu.Unlock()
		if current != nil {
			return
		}
		select {
		case <-published:
		case <-ctx.Done():
		}
	}
}

// Publish has later passes deliver a set, in place of any earlier version.
func (r *Registry) Publish(set *Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retire(set.Key())
	r.sets[set.Key()] = set
	close(r.published)
	r.published = make(chan struct{})
}

// Withdraw lets no further pass deliver a set, and reports whether the last has
// ended. If not, the set is requeued when it has.
func (r *Registry) Withdraw(set kube.Key) (idle bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retire(set)
	return r.passes[set] == 0
}

func (r *Registry) retire(key kube.Key) {
	if current := r.sets[key]; current != nil {
		current.superseded.Store(true)
		delete(r.sets, key)
		r.onRetired(current.ResolvedSet)
	}
}

// Expect counts a Cluster as one of a set's, until a pass says how it stands.
func (r *Registry) Expect(set *Set, cluster kube.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	set.Fleet.Enter(set.ClusterName(cluster), fleet.Report{State: fleet.Unchecked})
	if name := desired.NameIn(cluster.Namespace, set.Key()); !slices.Contains(r.reportedTo[cluster], name) {
		r.reportedTo[cluster] = append(r.reportedTo[cluster], name)
	}
}

// BeginPass returns those of the named sets that are published and that selects accepts.
// It takes the Cluster out of the Fleet of all others. Call EndPass with the result.
func (r *Registry) BeginPass(cluster kube.Key, names []string, selects func(*Set) bool) (running []*Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var selecting []string
	for _, name := range names {
		key := desired.KeyIn(cluster.Namespace, name)
		if set := r.sets[key]; set != nil && set.Set.DeletionTimestamp == nil && selects(set) {
			running = append(running, set)
			selecting = append(selecting, name)
			r.passes[key]++
		}
	}
	for _, name := range r.reportedTo[cluster] {
		set := r.sets[desired.KeyIn(cluster.Namespace, name)]
		if set != nil && !slices.Contains(selecting, name) && set.Fleet.Remove(set.ClusterName(cluster)) {
			r.requeueForStatus(set)
		}
	}
	r.reportedTo[cluster] = selecting
	if len(selecting) == 0 {
		delete(r.reportedTo, cluster)
	}
	return running
}

// EndPass lets the sets of a pass stop.
func (r *Registry) EndPass(running []*Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, set := range running {
		key := set.Key()
		r.passes[key]--
		if r.passes[key] > 0 {
			continue
		}
		delete(r.passes, key)
		if r.sets[key] == nil {
			r.requeueSet(key, 0)
		}
	}
}

// Report enters how a cluster stands with a set, and sees to it that the set's status follows.
func (r *Registry) Report(set *Set, cluster kube.Key, report fleet.Report) {
	if set.Fleet.Enter(set.ClusterName(cluster), report) {
		r.requeueForStatus(set)
	}
}

func (r *Registry) requeueForStatus(set *Set) {
	var after time.Duration
	if outstanding := set.Fleet.Outstanding(); outstanding > 0 {
		after = fleet.Pace(outstanding)
	}
	r.requeueSet(set.Key(), after)
}

// ReportHealth enters what a cluster says about the current wave, and sees to it that the rollout follows.
// asked is the state that the pass went by. An answer about an earlier step is dropped, and the cluster is asked again.
func (r *Registry) ReportHealth(set *Set, cluster kube.Key, asked *rollout.State, health rollout.Health) {
	set.stepping.Lock()
	current := set.Rollout.Load()
	isNews := current != nil && (asked == nil || asked.SameStep(*current)) && set.Fleet.EnterHealth(set.ClusterName(cluster), health)
	set.stepping.Unlock()
	if !isNews {
		return
	}
	// The delay lets one step of the rollout take in the answers of many clusters.
	after := fleet.Pace(0) / 4
	if health.Result == rollout.Failed {
		after = 0
	}
	r.requeueSet(set.Key(), after)
}
