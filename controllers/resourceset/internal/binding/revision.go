package binding

import (
	"slices"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

// HasHistory reports whether the cluster is known to have something of a set.
func (b *Binding) HasHistory(set string) bool { return b.HasRecords(set) || b.Note(set).Revision != "" }

// MarkDeliveredBefore stores that the cluster has objects of some sets, of no known revision.
func (b *Binding) MarkDeliveredBefore(sets []string) {
	for _, set := range sets {
		if !b.HasHistory(set) {
			note := b.Note(set)
			note.Revision = Unknown
			b.SetNote(set, note)
		}
	}
}

// HasOtherRevision reports whether sending a set to the cluster would bring it an edit.
// That is false once an attempt at this revision is recorded, even one that failed.
func (b *Binding) HasOtherRevision(set *desired.ResolvedSet) bool {
	note := b.Note(set.Name())
	switch {
	case !set.Reconciles():
		return false
	case note.Revision != "":
		return note.Revision != set.Revision || note.MayHideAnEdit(set)
	case note.Sent.Revision == set.Revision, !b.HasRecords(set.Name()):
		return false
	}
	// The records are stock's, or of format version 1.
	isEdited := func(src *source.Source) bool { return src.IsValid() && b.Record(set.Name(), src.Ref).Hash != src.Hash }
	return slices.ContainsFunc(set.Sources, isEdited) || set.Prunes() && note.Pruned != set.Revision
}

// MayHideAnEdit reports whether the cluster may have been sent part of some revision,
// other than the present one, that the binding does not show: see desired.Edits.
func (n Note) MayHideAnEdit(set *desired.ResolvedSet) bool {
	missed := set.Edits.Count - n.Edit
	countWasLost := missed < 0
	return n.Fingerprint != "" && (countWasLost || missed > 1 || missed == 1 && set.Edits.Revision != set.Revision)
}

// IsCoveredByEdits reports whether the set's count of edits already shows that the
// cluster may have been sent the present revision.
func (n Note) IsCoveredByEdits(set *desired.ResolvedSet) bool {
	return n.Fingerprint != "" && n.Edit < set.Edits.Count && set.Edits.Revision == set.Revision
}
