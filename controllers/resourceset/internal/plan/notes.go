package plan

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
)

// needsWriteAhead reports whether a crash in the middle of the set's plan, followed by a
// revert, would otherwise leave a binding that looks up to date.
func needsWriteAhead(s *SetPlan) bool {
	switch {
	case !s.Reconciles() || !s.OutOfDate:
		return false
	case s.Rollout != nil:
		return true // The rollout must know which clusters have the edit, and since when.
	case s.New:
		return false // With no records, everything is due until it is recorded.
	}
	return s.externalChanged || s.overwritten || !s.Note.IsCoveredByEdits(s.ResolvedSet)
}

// targetNote returns the note that describes the cluster once the plan's records are stored.
func targetNote(s *SetPlan, g *group, in Input) binding.Note {
	note := s.Note
	if !s.Reconciles() {
		return note
	}
	note.Group = ""
	if g != nil {
		note.Group = g.id
	}

	sendsChanges := s.Sends() && s.OutOfDate
	isUpToDate := s.IsRunning() && !s.OutOfDate && !s.HasProblems() && s.Blocked.Reason != SharesObject
	if !sendsChanges && !isUpToDate {
		if !s.IsRunning() && !note.KnowsExternal() && g != nil && len(g.unsettled) == 0 {
			// A running set sends the merged objects. If it has left by the time that tether
			// runs this set, only this shows that they hold fields which nobody ships.
			note.External = s.External
			note.Stock = s.stockWrites
		}
		if note.Group == "" && s.OutOfDate {
			note.Group = s.Note.Group // It holds until the change that ends the sharing is sent.
		}
		return note
	}

	note.Shares = ""
	note.Stock = s.stockWrites
	note.External = s.External
	if s.partlyUnknown && s.externalChanged {
		note.External = binding.Unknown
	} else if s.partlyUnknown {
		note.External = s.Note.External
		note.Stock = s.Note.Stock
	}
	if !s.HasProblems() {
		note.Revision = s.Revision
		note.Fingerprint = s.Fingerprint
		note.Edit = s.Edits.Count
		note.Jobs = ""
	}
	keepJobsThatHaveRun(s, &note, in.Binding)

	if sendsChanges {
		note.Pruned = ""
		note.Sent = sentNote(s, in)
	}
	return note
}

func keepJobsThatHaveRun(s *SetPlan, note *binding.Note, b *binding.Binding) {
	for _, src := range s.Sources {
		isApplied := !b.Record(s.Name(), src.Source.Ref).IsDue(src.Source.Hash, true)
		for _, object := range src.Objects {
			if object.Manifest.RemovedWhenFinished && (isApplied || s.Note.HasJob(object.Manifest)) {
				note.AddJob(object.Manifest)
			}
		}
	}
}

func sentNote(s *SetPlan, in Input) binding.Sent {
	switch {
	case s.Rollout == nil || s.Rollout.Done:
		return binding.Sent{}
	case s.Note.Sent.Revision == s.Revision:
		return s.Note.Sent
	}
	return binding.Sent{Revision: s.Revision, Time: metav1.NewTime(in.Now), First: s.New}
}

// setsToInvalidate guards against a change that is undone before a set has seen it. For
// example, b is created and sets a field of an object that a ships too, while a is paused.
// If b is then deleted, the desired state of a is again the one that its note describes,
// but the cluster still has the field.
func setsToInvalidate(p *Plan, b *binding.Binding) (names []string) {
	changesObjects := func(s *SetPlan) bool { return s.Reconciles() && s.Sends() && s.OutOfDate }
	if !slices.ContainsFunc(p.Sets, changesObjects) {
		return nil
	}
	for _, name := range b.SetNames() {
		note := b.Note(name)
		if !note.KnowsExternal() || note.External == binding.Unknown {
			continue
		}
		// What a set that does not select the cluster has there is not known at all.
		if s := p.Set(name); s == nil || s.isLeftBehind() {
			names = append(names, name)
		}
	}
	return names
}

// isLeftBehind reports whether the set's note will not describe its present desired state after the plan.
func (s *SetPlan) isLeftBehind() bool {
	if s.partlyUnknown {
		return true // Any object that is sent may be one of those that cannot be read.
	}
	catchesUp := s.IsRunning() && (s.Sends() || !s.OutOfDate)
	return !catchesUp && (s.edited || s.externalChanged)
}
