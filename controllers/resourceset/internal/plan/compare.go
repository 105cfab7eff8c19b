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
	// externalChanged is set if merged objects or the inventory label have changed.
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
	byFingerprint := set.Reconciles() && s.Role != binding.RunByStock
	sendAll := byFingerprint && s.allSourcesAffected()
	s.planSources(in.Binding, sendAll)
	hasPruningLeft := byFingerprint && set.Prunes() && s.Note.Pruned != set.Revision
	s.OutOfDate = sendAll || hasPruningLeft || slices.ContainsFunc(s.Sources, func(src SourcePlan) bool { return src.Action == Apply })

	released := s.joinRollout(rollout.RankOf(in.Cluster.Name))
	// A resync that failed or had to wait is taken up again at once after a restart.
	lastResyncFellShort := !s.OutOfDate && (s.Note.HasFailure() || s.Note.Wait != "")
	resyncPending := s.ResyncDue || s.ResyncUnfinished || lastResyncFellShort
	s.Resync = set.Options.Resync > 0 && released && resyncPending
	s.Resend = sendAll || s.Resync && s.ResyncDue
	s.Prune = set.Prunes() && (s.OutOfDate || s.Resync)
	if s.Resync || s.Prune {
		for i := range s.Sources {
			if s.Sources[i].Action == Skip {
				s.Sources[i].Action = Repeat
			}
		}
	}
	return s
}

func compare(set *desired.SetState, note binding.Note, in Input) comparison {
	c := comparison{edited: in.Binding.HasOtherRevision(set.ResolvedSet)}

	// Stock drops the hash from the record of a source that no longer parses.
	wasSent := func(src *source.Source) bool {
		return !src.IsValid() && (in.Binding.Record(set.Name(), src.Ref).WasSent() || in.Binding.WrittenByStock(set.Name(), src.Ref))
	}
	c.partlyUnknown = set.HasProblems() && (note.Revision != "" || slices.ContainsFunc(set.Sources, wasSent))

	if note.KnowsExternal() {
		c.externalChanged = note.External != set.External
	} else {
		// The records are stock's or of format version 1, and are believed, so that neither a
		// hand-over nor an upgrade sends anything. But version 1 does tell if a set has left.
		c.externalChanged = slices.ContainsFunc(note.SharedWith(), func(name string) bool {
			other := in.Desired.Set(name)
			return other == nil || other.Group == nil || other.Group != set.Group
		})
	}

	if set.Group != nil && set.Group.Disagrees {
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

// allSourcesAffected reports whether the cluster may differ from the desired state even
// where a source's hash matches its record.
func (s *SetPlan) allSourcesAffected() bool {
	if s.partlyUnknown {
		return false // The note goes on saying so until the set is whole again.
	}
	// Stock's hash does not cover the keys, so the same hash can stand for other objects.
	sameHashes := s.Note.Fingerprint != "" && s.Note.Revision == s.Revision
	return s.externalChanged || s.overwritten || s.Note.MayHideAnEdit(s.ResolvedSet) ||
		sameHashes && s.Note.Fingerprint != s.Fingerprint
}

func (s *SetPlan) planSources(b *binding.Binding, sendAll bool) {
	for _, src := range s.ResolvedSet.Sources {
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
		if sendAll || record.IsDue(src.Source.Hash, s.Reconciles()) {
			planned.Action = Apply
			planned.WrittenByStock = s.Reconciles() && b.WrittenByStock(s.Name(), src.Source.Ref)
		}
		s.Sources = append(s.Sources, planned)
	}
}

// joinRollout decides what the set's own rollout allows and needs on the cluster. It
// reports whether the cluster may be sent the present revision.
func (s *SetPlan) joinRollout(rank rollout.Rank) (released bool) {
	r := s.Rollout
	if r == nil || r.Done && !r.Untested {
		return true
	}
	// A set that was deleted and created again has lost its records, but not its objects.
	s.Probe = s.New

	switch {
	case !s.OutOfDate:
	case r.Halted() && (s.edited || s.New):
		s.Blocked = Blocked{Reason: RolloutHalted, Message: "the rollout is halted"}
	case s.edited && !r.Released(rank):
		s.Blocked = Blocked{Reason: WaveNotReleased, Message: "the rollout has not reached this cluster"}
	}
	if r.Done {
		return !s.edited
	}

	s.InRollout = r.Released(rank)
	wasNew := s.Note.Sent.Revision == s.Revision && s.Note.Sent.First
	// Also if there was nothing to send: the cluster may have the bad part of an earlier edit.
	s.Inspect = s.IsRunning() && r.InWave(rank) && !r.Halted() && !s.OutOfDate && !wasNew && s.Health.Result != rollout.Passed
	return s.InRollout
}
