// Package plan compares a cluster's desired state with what its binding records, and
// decides what to apply, prune and check, and what is blocked and why. It sends no request.
package plan

import (
	"cmp"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

// Input is all that a Plan depends on.
type Input struct {
	Cluster *clusterv1.Cluster
	Binding *binding.Binding
	Desired *desired.State
	// Facts describes a set of Desired.
	Facts func(*desired.ResolvedSet) SetFacts
	// Lookup finds the sets that tether/after names, which may not select the cluster.
	Lookup desired.Lookup
	// PausedReason is set if the Cluster or its binding is paused.
	PausedReason string
	Now          time.Time
}

// SetFacts are what neither the desired state nor the binding says about a set.
type SetFacts struct {
	Role binding.Role
	// Rollout is nil if edits go to the whole fleet at once.
	Rollout *rollout.State
	// LastGoodReason is the result of [StaysOnLastGood]. With one, Rollout is nil.
	LastGoodReason string
	// LastGoodUnread is set while that revision could not be fetched, and is being tried again.
	LastGoodUnread bool
	// Health is what the cluster last said about the current wave.
	Health rollout.Health
	// ResyncDue is set if a new resync is to begin, and ResyncUnfinished if one has been interrupted.
	ResyncDue, ResyncUnfinished bool
	// ByRecords is for a command that may not read all the sets that this one shares objects with.
	// It cannot compute the fingerprint, and so believes the records.
	ByRecords bool
}

// A Plan is the work for one cluster. It never changes.
type Plan struct {
	Desired *desired.State
	// Sets has one for each set of Desired, also for those that tether does not run.
	Sets []*SetPlan
	// Identify is set unless the binding is known to describe this Cluster object.
	Identify bool
	// Invalidate names the sets that this plan does not bring up to date, and whose
	// objects it may change. Their notes must be marked as stale before anything is sent.
	Invalidate []string
	// HeldEdit names a set of which the cluster keeps an earlier revision that is not in Desired, if there is one.
	HeldEdit string
}

// A SetPlan is the work for one set on one cluster.
type SetPlan struct {
	*desired.SetState
	SetFacts

	// SourcePlans has the sources that may be applied, in the set's order.
	SourcePlans []SourcePlan
	// Undeliverable is the first source that the cluster lacks and that cannot be applied.
	Undeliverable *source.Source
	// OutOfDate is set while something is left to apply or prune.
	OutOfDate bool
	// Blocked says why nothing may be sent.
	Blocked Blocked

	// Resync is set while a resync is under way, which repeats every source to repair drift.
	Resync bool
	// DiscardProgress has objects sent again although an earlier, unfinished pass applied them.
	DiscardProgress bool
	// Prune has the objects that have left the set deleted, once all others are applied.
	Prune bool
	// PruneWaitsFor names a set whose earlier revision, which the cluster keeps for now, may need those objects.
	PruneWaitsFor string
	// Inspect has the workloads read, for the wave that the cluster is in.
	Inspect bool
	// Probe has tether look for the set's objects before it takes the cluster for a new one.
	Probe bool
	// WriteAhead is set if the binding must show the attempt before anything is sent.
	WriteAhead bool

	// New is set if the binding has nothing of the set.
	New bool
	// InRollout is set if a rollout is under way and has released the cluster, and InWave if it waits for the cluster.
	InRollout, InWave bool

	// Note is the stored note, and Target the one to store with the records of this plan.
	Note, Target binding.Note

	comparison
}

// An Action is what happens to a source.
type Action int8

// The actions.
const (
	Skip Action = iota
	// Apply sends a source that the cluster may lack, and records the result.
	Apply
	// Repeat sends a source that is applied, to repair drift or to be sure that each
	// object is in the inventory. Its record stays as it is.
	Repeat
)

// A SourcePlan is the work for one source.
type SourcePlan struct {
	*desired.SourceState
	Action Action
	// First is set if no version of the source has been sent to the cluster.
	First bool
	// WrittenByStock is set if stock's field manager may hold the fields of its objects.
	WrittenByStock bool
}

// New makes the plan for a cluster. Each step depends on the whole of the one before.
func New(in Input) *Plan {
	p := &Plan{Desired: in.Desired, Identify: !in.Binding.Describes(in.Cluster.UID)}

	// What each set lacks, and what its own rollout allows.
	for _, set := range in.Desired.Sets {
		p.Sets = append(p.Sets, newSetPlan(in, set))
	}
	if at := slices.IndexFunc(p.Sets, (*SetPlan).hasHeldEdit); at >= 0 {
		p.HeldEdit = p.Sets[at].Name()
	}

	// What else blocks it.
	sharingOf := findSharing(p.Sets)
	blocks := make([]Blocked, len(p.Sets))
	for i, set := range p.Sets {
		blocks[i] = cmp.Or(blockedByPause(in), set.Blocked, blockedBySharing(set, sharingOf[set]), blockedByOrder(set, p, in))
	}
	for i, set := range p.Sets {
		set.Blocked = blocks[i]
	}

	// What must be read and stored around the requests that are left.
	for _, set := range p.Sets {
		set.Probe = needsProbe(set, p)
		set.WriteAhead = needsWriteAhead(set)
		set.Target = targetNote(set, sharingOf[set], in)
		set.Target.BesideHeldEdit = ""
		if p.HeldEdit != "" {
			set.Target.BesideHeldEdit = besideHeldEdit(set)
		}
		if set.Target.BesideHeldEdit == binding.Unknown {
			set.PruneWaitsFor = p.HeldEdit
		}
	}
	p.Invalidate = setsToInvalidate(p, in.Binding)
	return p
}

// needsProbe reports whether the plan would bring an unproven revision to a cluster that
// only looks new. A set that was deleted and created again has lost its records, but not its objects.
func needsProbe(s *SetPlan, p *Plan) bool {
	if !s.IsRunning() || !s.New || !s.isUnproven() || s.isHeldByRollout() {
		return false
	}
	sendsItsFields := func(other *SetPlan) bool {
		return other.Sends() && (other == s || s.Group != nil && other.Group == s.Group)
	}
	return slices.ContainsFunc(p.Sets, sendsItsFields)
}

// isUnproven reports whether the set has a rollout that its present revision has not passed.
func (s *SetPlan) isUnproven() bool {
	return s.Rollout != nil && (!s.Rollout.Done || s.Rollout.Untested)
}

// Set returns the plan for the set with the given name, or nil if it does not select the cluster.
func (p *Plan) Set(name string) *SetPlan {
	for _, set := range p.Sets {
		if set.Name() == name {
			return set
		}
	}
	return nil
}

// NeedsProbe reports whether the plan holds only if the cluster is as new to some sets as its binding says.
func (p *Plan) NeedsProbe() bool {
	return slices.ContainsFunc(p.Sets, func(set *SetPlan) bool { return set.Probe })
}

// NeedsWriteAhead reports whether the binding must be written before anything is sent.
func (p *Plan) NeedsWriteAhead() bool {
	return len(p.Invalidate) > 0 || slices.ContainsFunc(p.Sets, func(set *SetPlan) bool { return set.WriteAhead })
}

// IsRunning reports whether tether runs the set now.
func (s *SetPlan) IsRunning() bool { return s.Role == binding.Running }

// IsBlocked reports whether nothing may be sent.
func (s *SetPlan) IsBlocked() bool { return s.Blocked.Reason != NotBlocked }

// Sends reports whether the plan writes to the workload cluster for this set.
func (s *SetPlan) Sends() bool { return s.IsRunning() && !s.IsBlocked() && (s.OutOfDate || s.Resync) }

// NeedsConnection reports whether the plan reads or writes the workload cluster for this set.
func (s *SetPlan) NeedsConnection() bool { return s.Sends() || s.Inspect || s.Probe }

// StartsRollout reports whether the plan is the first to bring the cluster an edit under a rollout.
func (s *SetPlan) StartsRollout() bool {
	return s.Target.Sent != s.Note.Sent && s.Target.Sent.Revision != ""
}

// IsOnLastGood reports whether the plan is for an earlier revision than the set's present one.
func (s *SetPlan) IsOnLastGood() bool { return s.LastGoodReason != "" }

// IsHalted reports whether the set has a rollout that is halted.
func (s *SetPlan) IsHalted() bool { return s.Rollout != nil && s.Rollout.Halted() }

// WaveStart is when the cluster got the revision that is rolling out, or when the
// wave began if that is later, as after a retry or a soak.
func (s *SetPlan) WaveStart() time.Time {
	if s.Target.Sent.Revision == s.Revision && s.Rollout.Since.Before(&s.Target.Sent.Time) {
		return s.Target.Sent.Time.Time
	}
	return s.Rollout.Since.Time
}

// FormerInventoryNamespaces are where the set had its inventory before tether/inventory-namespace
// changed. What has left the set and is not pruned yet is still a member of those.
func (s *SetPlan) FormerInventoryNamespaces() []string {
	if s.New {
		return nil
	}
	return slices.DeleteFunc(s.Note.InventoryNamespaces(), func(namespace string) bool { return namespace == s.Options.InventoryNamespace })
}

// JobHasRun reports whether a Job with a TTL has been created from this very manifest.
// If it is gone it has finished, and must not run again.
func (s *SetPlan) JobHasRun(src SourcePlan, job *desired.Object) bool {
	return job.Manifest.RemovedWhenFinished && (src.Action == Repeat || s.Target.HasJob(job.Manifest))
}
