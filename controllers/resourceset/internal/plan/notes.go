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
	case !s.Sends() || !s.Reconciles() || !s.OutOfDate:
		return false
	case s.Rollout != nil:
		return true // The rollout must know which clusters have the edit, and since when.
	case s.New:
		// With no records, everything is due until it is recorded. But an uninstall goes by them.
		return s.Options.Uninstall
	}
	return s.changedByOthers() || !s.Note.IsCoveredByEdits(s.ResolvedSet)
}

// targetNote returns the note that describes the cluster once the plan's records are stored.
//
//	The set                           Its note
//	is sent, or is up to date         describes the desired state
//	the same, with a faulty source    keeps its revision, and if the cluster may have
//	                                  objects from that source, its other digests too
//	is blocked, paused or stock's     stays, but for whom the set shares with
func targetNote(s *SetPlan, its *sharing, in Input) binding.Note {
	note := s.Note
	note.SecretValues = note.SecretValues || s.Sends() && s.ReadsSecretValues()
	if !s.Reconciles() {
		return note
	}
	if s.IsRunning() {
		note.Uninstalling = note.Uninstalling && !s.Sends()
		note.Matched = ""
		if s.Options.Uninstall {
			note.Matched = binding.MatchOf(s.Set, in.Cluster)
		}
	}
	note.Group = ""
	if its != nil {
		note.Group = its.id
	}
	isUpToDate := s.IsRunning() && !s.OutOfDate && !s.HasProblems() && s.Blocked.Reason != SharesObject
	if !s.sendsChanges() && !isUpToDate {
		return noteOfUnsent(s, its, note)
	}

	note.Shares = ""
	if !s.partlyUnknown {
		note.External = s.External
		note.Stock = s.stockWrites
		note.Stale = false
		if in.Desired.Set(note.CreatedBy) == nil {
			note.CreatedBy = s.CreatedBy
		}
	}
	if !s.HasProblems() {
		note.Revision = s.Revision
		note.Fingerprint = s.Fingerprint
		note.Edit = s.Edits.Count
		note.WasMerged = false
		note.Jobs = ""
	}
	keepJobsThatHaveRun(s, &note, in.Binding)
	if s.sendsChanges() {
		note.Pruned = ""
		note.Sent = sentNote(s, in)
	}
	if s.Options.Prune {
		note.SetInventoryNamespaces(append(s.FormerInventoryNamespaces(), s.Options.InventoryNamespace)...)
	}
	return note
}

func noteOfUnsent(s *SetPlan, its *sharing, note binding.Note) binding.Note {
	othersSendItsFields := !s.IsRunning() && its != nil && len(its.mustNotMerge) == 0
	if othersSendItsFields && !note.KnowsExternal() {
		// If those others have left by the time that tether runs this set, only
		// this shows that its objects hold fields which nobody ships.
		note.External = s.External
		note.Stock = s.stockWrites
	}
	if othersSendItsFields && !s.HasProblems() && note.Revision == "" {
		note.WasMerged = true
	}
	if note.Group == "" && s.OutOfDate {
		note.Group = s.Note.Group // It holds until the change that ends the sharing is sent.
	}
	return note
}

func keepJobsThatHaveRun(s *SetPlan, note *binding.Note, b *binding.Binding) {
	for _, src := range s.SourcePlans {
		// Stock and format version 1 keep no list of Jobs, only the records.
		isBelieved := s.Note.Fingerprint == "" && !b.Record(s.Name(), src.Source.Ref).IsDue(src.Source.Hash, true)
		for _, object := range src.Objects {
			if object.Manifest.RemovedWhenFinished && (isBelieved || s.Note.HasJob(object.Manifest)) {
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

// besideHeldEdit returns the next [binding.Note.BesideHeldEdit] of a set, while another has a held edit.
//
// For example, one commit moves an object from a to b, and a's rollout halts. b applies the
// object, and nothing shows that a's earlier revision has it too. If b is then reverted, it
// must not prune the object. What b had before the halt is safe: that sharing is recorded.
func besideHeldEdit(s *SetPlan) string {
	switch last := s.Note.BesideHeldEdit; {
	case !s.Options.Prune || !s.sendsChanges():
		return last
	case last == "" || last == s.Revision:
		return s.Revision
	}
	return binding.Unknown
}

// setsToInvalidate guards against a change that is undone before a set has seen it. For
// example, b is created and sets a field of an object that a ships too, while a is paused.
// If b is then deleted, the desired state of a is again the one that its note describes,
// but the cluster still has the field.
func setsToInvalidate(p *Plan, b *binding.Binding) (names []string) {
	if !slices.ContainsFunc(p.Sets, (*SetPlan).sendsChanges) {
		return nil
	}
	for _, name := range b.SetNames() {
		if note := b.Note(name); !note.KnowsExternal() || note.Stale {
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

// sendsChanges is false for a resync, and for ApplyOnce, which changes nothing that exists.
func (s *SetPlan) sendsChanges() bool { return s.Reconciles() && s.Sends() && s.OutOfDate }
