package plan

import (
	"slices"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

// A comparison is how a Reconcile set's desired state differs from its note.
type comparison struct {
	// edited is set if the cluster has another revision of the set.
	edited bool
	// partlyUnknown is set if the cluster may hold objects from a source that is invalid now.
	partlyUnknown bool
	// externalChanged is set if merged objects or the inventory label have changed, or if
	// fields were kept for an ApplyOnce set that has left.
	externalChanged bool
	// stockWrites is binding.StockWrites of the sets that disagree with this one, and
	// overwritten is set if stock has applied one of them since.
	stockWrites string
	overwritten bool
}

func newSetPlan(in Input, set *desired.SetState) *SetPlan {
	s := &SetPlan{SetState: set, SetFacts: in.Facts(set.ResolvedSet), Note: in.Binding.Note(set.Name()), New: !in.Binding.HasHistory(set.Name())}
	if set.Reconciles() {
		s.comparison = compare(set, s.Note, in)
	}
	// Stock goes by the records alone.
	byFingerprint := set.Reconciles() && s.Role != binding.RunByStock && !s.ByRecords
	allAreDue := byFingerprint && s.allSourcesAffected()
	s.planSources(in.Binding, allAreDue)
	hasPruningLeft := byFingerprint && set.Prunes() && s.Note.Pruned != set.Revision
	s.OutOfDate = allAreDue || hasPruningLeft || slices.ContainsFunc(s.SourcePlans, func(src SourcePlan) bool { return src.Action == Apply })

	// After a move, a restore or a rebuild, only the cluster can say which of them it was.
	if recorded := in.Binding.IdentityOf(set.Name()).Cluster; recorded != "" && recorded != in.Cluster.UID {
		s.OutOfDate = true
	}

	released := s.joinRollout(set.RankOf(in.Cluster))
	s.Inspect = s.Inspect && in.PausedReason == ""
	// A resync that failed or had to wait is taken up again at once after a restart.
	resyncPending := s.ResyncDue || s.ResyncUnfinished || !s.OutOfDate && s.Note.FellShort()
	s.Resync = set.Options.Resync > 0 && released && resyncPending && !set.LacksValues()
	s.DiscardProgress = allAreDue || s.Resync && s.ResyncDue
	s.Prune = set.Prunes() && (s.OutOfDate || s.Resync)
	if s.Resync || s.Prune {
		for i := range s.SourcePlans {
			if s.SourcePlans[i].Action == Skip {
				s.SourcePlans[i].Action = Repeat
			}
		}
	}
	return s
}

func compare(set *desired.SetState, note binding.Note, in Input) comparison {
	c := comparison{edited: in.Binding.HasOtherRevision(set.ResolvedSet)}

	hasEarlierVersion := func(src *source.Source) bool {
		return !src.IsValid() && in.Binding.Record(set.Name(), src.Ref).WasSent()
	}
	c.partlyUnknown = set.HasProblems() && (note.Revision != "" || note.WasMerged || slices.ContainsFunc(set.Sources, hasEarlierVersion))

	if note.KnowsExternal() {
		creatorHasLeft := note.CreatedBy != "" && in.Desired.Set(note.CreatedBy) == nil
		c.externalChanged = note.External != set.External || creatorHasLeft
	} else {
		c.externalChanged = sharingHasChanged(set, note, in)
	}

	c.externalChanged = c.externalChanged || hasUnrenderedObjects(set, note, in.Binding)

	if set.Group != nil && set.Group.DiffersFromManifests() {
		var others []string
		for _, other := range set.Group.Sets {
			if other != set {
				others = append(others, other.Name())
			}
		}
		c.stockWrites = in.Binding.StockWrites(others)
		c.overwritten = note.KnowsExternal() && c.stockWrites != "" && c.stockWrites != note.Stock
	}
	return c
}

// sharingHasChanged is for records that are stock's, or of format version 1. They are believed,
// so that neither a hand-over nor an upgrade sends anything, unless a set that they share
// objects with has left or has been edited since.
func sharingHasChanged(set *desired.SetState, note binding.Note, in Input) bool {
	hasLeft := func(name string) bool {
		other := in.Desired.Set(name)
		return other == nil || other.Group == nil || other.Group != set.Group
	}
	isEdited := func(other *desired.SetState) bool {
		return other != set && in.Binding.HasOtherRevision(other.ResolvedSet)
	}
	return slices.ContainsFunc(note.SharedWith(), hasLeft) || set.Group != nil && slices.ContainsFunc(set.Group.Sets, isEdited)
}

// hasUnrenderedObjects reports whether the records are of stock or of an earlier release,
// which send a manifest as it is written, although the set asks for substitution or a namespace.
func hasUnrenderedObjects(set *desired.SetState, note binding.Note, b *binding.Binding) bool {
	return set.Options.Rendering.ShapesObjects() && slices.ContainsFunc(set.Sources, func(src *source.Source) bool {
		return b.Record(set.Name(), src.Ref).Applied && (!note.KnowsExternal() || b.WrittenByStock(set.Name(), src.Ref))
	})
}

// changedByOthers reports whether the set's objects are out of date for a reason outside its own sources.
func (s *SetPlan) changedByOthers() bool { return s.externalChanged || s.overwritten || s.Note.Stale }

// allSourcesAffected reports whether the cluster may differ from the desired state even
// where a source's hash matches its record.
func (s *SetPlan) allSourcesAffected() bool {
	if s.partlyUnknown {
		return false // The note goes on saying so until the set is whole again.
	}
	// Stock's hash does not cover the keys, so the same hash can stand for other objects.
	sameHashes := s.Note.Fingerprint != "" && s.Note.Revision == s.Revision
	return s.changedByOthers() || s.Note.MayHideAnEdit(s.ResolvedSet) ||
		sameHashes && s.Note.Fingerprint != s.Fingerprint
}

func (s *SetPlan) planSources(b *binding.Binding, allAreDue bool) {
	for _, src := range s.Sources {
		if s.Undeliverable == nil && !s.Delivers(src) && b.Record(s.Name(), src.Ref).IsDue(src.Hash, s.Reconciles()) {
			s.Undeliverable = src
		}
	}
	for _, src := range s.Desired {
		if !s.Delivers(src.Source) {
			continue
		}
		record := b.Record(s.Name(), src.Source.Ref)
		planned := SourcePlan{SourceState: src, First: !record.WasSent()}
		if allAreDue || record.IsDue(src.Source.Hash, s.Reconciles()) {
			planned.Action = Apply
			planned.WrittenByStock = s.Reconciles() && b.WrittenByStock(s.Name(), src.Source.Ref)
		}
		s.SourcePlans = append(s.SourcePlans, planned)
	}
}

// joinRollout decides what the set's own rollout allows and needs on the cluster. It
// reports whether the cluster may be sent the present revision.
func (s *SetPlan) joinRollout(rank rollout.Rank) (released bool) {
	if !s.isUnproven() {
		return true
	}
	r := s.Rollout
	switch {
	case !s.OutOfDate:
	case r.Halted() && (s.edited || s.New):
		s.Blocked = Blocked{Reason: RolloutHalted, Message: haltedMessage}
	case (s.edited || s.New && s.LastGoodUnread) && !r.Released(rank):
		s.Blocked = Blocked{Reason: WaveNotReleased, Message: notReleasedMessage}
	}
	if r.Done {
		return !s.edited
	}

	s.InRollout = r.Released(rank)
	s.InWave = r.InWave(rank)
	// A new cluster is asked only if no other in its stage can be.
	wasNew := s.Note.Sent.Revision == s.Revision && s.Note.Sent.First && !r.Untried
	// Also if there was nothing to send: the cluster may have the bad part of an earlier edit.
	s.Inspect = s.IsRunning() && s.InWave && !r.Halted() && !s.OutOfDate && !wasNew && !s.LacksValues() && s.Health.Result != rollout.Passed
	return s.InRollout
}
