package applier

import (
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

// A Result says how far a plan has been carried out. It is kept in memory between passes,
// so that a retry sends only what is left, and not before its time. Losing it costs
// requests and nothing else.
type Result struct {
	// Identity is that of the cluster which the requests went to.
	Identity binding.Identity
	// Sets has one for each set that needs the connection.
	Sets []*SetResult
	// Throttle has an error once the server has answered 429. Nothing is sent until its RetryAt.
	Throttle Attempt

	// These describe the latest pass only.

	// Failed is set if a step failed.
	Failed bool
	// Broken is the error of a request that got no answer, which ended the pass.
	Broken error
	// ProbeErr is why a probe could not tell whether the cluster is new.
	ProbeErr error
	// ClusterScoped has the kinds that turned out to have no namespaces: see [desired.Object.ScopeInDoubt].
	ClusterScoped []schema.GroupKind
}

// A SetResult is the progress of one set.
type SetResult struct {
	Plan *plan.SetPlan
	// Sources has one for each source that the plan sends.
	Sources []*SourceResult
	// Inventory is the reading and widening of the inventory, which must precede the objects.
	Inventory Attempt
	Prune     Attempt
	// Inspection is what the workloads say, if the plan has them read.
	Inspection rollout.Health

	// unanswered spaces out the passes that lose the connection. Without it, each of
	// the set's objects would be tried at once, over a new connection.
	unanswered Attempt
	lastTried  time.Time
}

// A SourceResult is the progress of one source.
type SourceResult struct {
	Plan plan.SourcePlan
	// Objects are in the source's order.
	Objects []ObjectResult
}

// An ObjectResult is the progress of one object.
type ObjectResult struct {
	Object *desired.Object
	Attempt
}

// Resume returns the Result to begin a pass with. It has whatever progress in previous,
// which may be nil, still holds for the plan.
func Resume(p *plan.Plan, previous *Result, identity binding.Identity) *Result {
	result := &Result{Identity: identity}
	if previous != nil && previous.Identity != identity {
		previous = nil
	}
	if previous != nil {
		result.Throttle = previous.Throttle
	}
	for _, set := range p.Sets {
		if !set.NeedsConnection() {
			continue
		}
		resumed := resumeSet(set, previous.Set(set.Name()))
		// The plan does not have a set's upcoming revision, so it cannot tell whether that is mended.
		knowsAll := !slices.ContainsFunc(p.Sets, (*plan.SetPlan).IsOnLastGood)
		if IsPruneBlocked(resumed.Prune.Err) && knowsAll && (Needs{Now: p.Desired}).checkAreKnown(set.PruneWaitsFor) == nil {
			resumed.Prune = Attempt{}
		}
		result.Sets = append(result.Sets, resumed)
	}
	return result
}

func resumeSet(set *plan.SetPlan, last *SetResult) *SetResult {
	result := &SetResult{Plan: set}
	if !set.Sends() {
		return result
	}
	if last == nil || last.Plan.Set.UID != set.Set.UID {
		last = &SetResult{}
	}
	// After an edit of the set, what failed is worth another try at once.
	unchanged := last.Plan != nil && last.Plan.SameAs(set.ResolvedSet)
	if unchanged {
		result.Inventory = last.Inventory
		result.Prune = last.Prune
		result.unanswered = last.unanswered
		result.lastTried = last.lastTried
	}
	if set.DiscardProgress {
		result.Prune.Done = false
	}
	for _, src := range set.SourcePlans {
		if src.Action == plan.Skip {
			continue
		}
		resumed := resumeSource(src, last.Sources)
		for i := range resumed.Objects {
			attempt := &resumed.Objects[i].Attempt
			attempt.Done = attempt.Done && !set.DiscardProgress
			if !unchanged {
				attempt.RetryAt = time.Time{}
				attempt.wasPutBack = false
			} else if last.Plan.IsHalted() && !set.IsHalted() {
				attempt.RetryAt = time.Time{} // Someone has asked for a retry.
			}
		}
		result.Sources = append(result.Sources, resumed)
	}
	return result
}

func resumeSource(src plan.SourcePlan, previous []*SourceResult) *SourceResult {
	result := &SourceResult{Plan: src, Objects: make([]ObjectResult, len(src.Objects))}
	at := slices.IndexFunc(previous, func(last *SourceResult) bool { return last.Plan.Source.Ref == src.Source.Ref })
	if at >= 0 && stillHolds(previous[at].Plan, src) {
		copy(result.Objects, previous[at].Objects)
		// The record of a failed first attempt must not hide from the retry that it is the first.
		result.Plan.First = src.First || previous[at].Plan.First && src.Action == plan.Apply
	}
	for i, object := range src.Objects {
		result.Objects[i].Object = object
	}
	return result
}

// stillHolds reports whether the objects that were applied for one plan of a source count for the next.
func stillHolds(last, next plan.SourcePlan) bool {
	fellOutOfDate := last.Action == plan.Repeat && next.Action == plan.Apply
	stockWroteSince := next.WrittenByStock && !last.WrittenByStock
	return last.Fingerprint == next.Fingerprint && !fellOutOfDate && !stockWroteSince
}

// Set returns the progress of a set, or nil if there is none. The Result may be nil.
func (r *Result) Set(name string) *SetResult {
	if r == nil {
		return nil
	}
	for _, set := range r.Sets {
		if set.Plan.Name() == name {
			return set
		}
	}
	return nil
}

// IsThrottled reports whether the server has asked for a pause that has not ended.
func (r *Result) IsThrottled(now time.Time) bool {
	return r.Throttle.Err != nil && !r.Throttle.isDue(now)
}

// IsDue reports whether a pass would send a request now.
func (r *Result) IsDue(now time.Time) bool {
	due := func(set *SetResult) bool { return set.Plan.Inspect || set.isDue(now) }
	return !r.IsThrottled(now) && slices.ContainsFunc(r.Sets, due)
}

// NextRetry returns when something that is left may be sent. That time may have passed.
func (r *Result) NextRetry() (at time.Time, hasWork bool) {
	for _, set := range r.Sets {
		if next, setHasWork := set.nextRetry(); setHasWork && (!hasWork || next.Before(at)) {
			at, hasWork = next, true
		}
	}
	return later(at, r.Throttle.RetryAt), hasWork
}

// Objects yields the set's objects with their sources.
func (s *SetResult) Objects() iter.Seq2[*SourceResult, *ObjectResult] {
	return func(yield func(*SourceResult, *ObjectResult) bool) {
		for _, src := range s.Sources {
			for i := range src.Objects {
				if !yield(src, &src.Objects[i]) {
					return
				}
			}
		}
	}
}

// IsComplete reports whether all is applied and, if the plan asks for that, pruned.
func (s *SetResult) IsComplete() bool {
	_, hasWork := s.nextRetry()
	return !hasWork
}

func (s *SetResult) allApplied() bool {
	return !slices.ContainsFunc(s.Sources, func(src *SourceResult) bool { return !src.IsComplete() })
}

func (s *SetResult) isDue(now time.Time) bool {
	at, hasWork := s.nextRetry()
	return hasWork && !now.Before(at)
}

func (s *SetResult) nextRetry() (at time.Time, hasWork bool) {
	for _, object := range s.Objects() {
		if !object.Done && (!hasWork || object.RetryAt.Before(at)) {
			at, hasWork = object.RetryAt, true
		}
	}
	if !hasWork && s.Plan.Sends() && s.Plan.Prune && !s.Prune.Done {
		at, hasWork = s.Prune.RetryAt, true
	}
	return later(at, s.notBefore()), hasWork
}

// notBefore is when any of the set's steps may be tried again.
func (s *SetResult) notBefore() time.Time { return later(s.Inventory.RetryAt, s.unanswered.RetryAt) }

func (s *SetResult) isSlow() bool {
	for _, object := range s.Objects() {
		if object.slow {
			return true
		}
	}
	return s.Inventory.slow || s.Prune.slow
}

// IsComplete reports whether all of the source's objects are applied.
func (s *SourceResult) IsComplete() bool {
	return !slices.ContainsFunc(s.Objects, func(object ObjectResult) bool { return !object.Done })
}

// WasTried reports whether any of the source's objects has been sent.
func (s *SourceResult) WasTried() bool {
	return slices.ContainsFunc(s.Objects, func(object ObjectResult) bool { return !object.LastTried.IsZero() })
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
