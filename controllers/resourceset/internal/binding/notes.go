package binding

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manifest"
)

const notesAnnotation = handover.Prefix + "notes"

// Unknown stands in a Note for a revision that equals no real one.
const Unknown = "unknown"

// maxJobs keeps the notes of 100 sets within the limit on annotations.
const maxJobs = 32

// A Note is what tether stores about one set on one cluster, beyond the records.
type Note struct {
	// Revision, Fingerprint and External are those of the desired state that the records
	// refer to. The cluster has that state once all of the records say applied.
	Revision    string `json:"revision,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	External    string `json:"external,omitempty"`
	// Stale is set if the set's objects may have been changed since, in a way that neither
	// the records nor the digests show. All of them are then due.
	Stale bool `json:"stale,omitempty"`
	// Edit is the set's count of edits at that time: see desired.Edits.
	Edit int64 `json:"edit,omitempty"`
	// Stock is Binding.StockWrites of the sets that disagree with this one, at that time.
	Stock string `json:"stock,omitempty"`
	// Group is the same for the sets that share objects. It says who shares with a set
	// after that set's source has become unreadable.
	Group string `json:"group,omitempty"`
	// WasMerged is set, on a note with no Revision, once all of the set's sources have been
	// part of a merge. It stands in for the hash that stock drops when a source stops parsing.
	WasMerged bool `json:"merged,omitempty"`
	// CreatedBy names an ApplyOnce set for whose sake fields were left in the set's objects.
	CreatedBy string `json:"createdBy,omitempty"`
	// BesideHeldEdit is the revision that was sent while another set's edit was held back,
	// or Unknown if several were. Those may have taken over objects that the edit drops.
	BesideHeldEdit string `json:"besideHeldEdit,omitempty"`
	// Jobs has the digests of the Jobs with a TTL that have been created, separated by spaces.
	Jobs string `json:"jobs,omitempty"`

	// Pruned is the revision that the cluster's inventory holds, with nothing left over.
	Pruned string `json:"pruned,omitempty"`
	// Inventories has the namespaces whose inventory may have members, separated by spaces. Empty means kube-system.
	Inventories string `json:"inventories,omitempty"`
	Sent        Sent   `json:"sent,omitzero"`
	// Matched is the [MatchOf] a set with tether/uninstall and the Cluster that it has selected.
	Matched string `json:"matched,omitempty"`
	// Uninstalling is set before the first of the set's objects is removed.
	Uninstalling bool `json:"uninstalling,omitempty"`
	// SecretValues is set for good once objects were sent with values from a Secret. The live
	// objects may hold those long after the Secret, or the references to it, have changed.
	SecretValues bool `json:"secretValues,omitempty"`
	// Shares is format version 1's form of Group: the names of the other sets, separated by spaces.
	Shares string `json:"shares,omitempty"`

	// Failure and Wait are there for "tether status", which cannot see into the worker.
	Failure Failure `json:"failure,omitzero"`
	// Wait is the cause of a wait that only the workload cluster shows.
	Wait string `json:"wait,omitempty"`
}

// Sent is the first attempt to send a revision to a cluster, under a rollout.
type Sent struct {
	Revision string      `json:"revision"`
	Time     metav1.Time `json:"time"`
	// First is set if the cluster had nothing of the set before.
	First bool `json:"first,omitempty"`
}

// A Failure is why the last attempt failed, and since when attempts have.
type Failure struct {
	Source string      `json:"source,omitempty"`
	Cause  string      `json:"cause"`
	Since  metav1.Time `json:"since"`
}

type storedNote struct {
	Note
	// Records is the digest of the records that the Fingerprint refers to.
	Records string `json:"records,omitempty"`
}

// Note returns a set's note, which is the zero Note if it has none.
func (b *Binding) Note(set string) Note { return b.partOf(set).notes[set] }

// SetNote replaces a set's note, unless the set has no entry.
func (b *Binding) SetNote(set string, note Note) {
	if p := b.partOf(set); p.notes[set] != note && p.entry(set) != nil {
		p.notes[set] = note
		p.edited = true
	}
}

// HasSentSecretValues reports whether any set's note has SecretValues.
func (b *Binding) HasSentSecretValues() bool {
	return slices.ContainsFunc(b.SetNames(), func(set string) bool { return b.Note(set).SecretValues })
}

// MarkStale sets Stale in the notes of some sets. A set whose records are believed as they stand has no note to mark.
func (b *Binding) MarkStale(sets []string) {
	for _, set := range sets {
		if note := b.Note(set); note.KnowsExternal() {
			note.Stale = true
			b.SetNote(set, note)
		}
	}
}

// decodeNotes takes notes that do not parse for none, as in a binding from stock.
func (p *part) decodeNotes() {
	p.notes = map[string]Note{}
	value := p.annotation(notesAnnotation)
	var stored map[string]storedNote
	if value == "" || json.Unmarshal([]byte(value), &stored) != nil {
		return
	}
	for set, s := range stored {
		if s.Fingerprint != "" && s.Records != p.recordsDigest(set) {
			s.Note = s.afterStock()
		}
		p.notes[set] = s.Note
	}
}

// afterStock returns what is left of a note once stock has applied the set.
func (n Note) afterStock() Note {
	n.Revision = ""
	n.Fingerprint = ""
	n.Edit = 0
	if n.Group != "" {
		n.Stale = true // Stock does not merge manifests.
		n.WasMerged = true
	}
	return n
}

// encodeNotes drops the notes of sets that have no entry.
func (p *part) encodeNotes() {
	stored := map[string]storedNote{}
	for set, note := range p.notes {
		switch {
		case note == Note{} || p.entry(set) == nil:
		case note.Fingerprint == "":
			stored[set] = storedNote{Note: note}
		default:
			stored[set] = storedNote{Note: note, Records: p.recordsDigest(set)}
		}
	}
	var encoded []byte
	if len(stored) > 0 {
		encoded, _ = json.Marshal(stored) // Numbers, strings and times always encode.
	}
	p.setAnnotation(notesAnnotation, string(encoded))
}

// HasFailure reports whether the last attempt failed.
func (n Note) HasFailure() bool { return n.Failure != Failure{} }

// FellShort reports whether the last attempt failed, or had to wait for the cluster.
func (n Note) FellShort() bool { return n.HasFailure() || n.Wait != "" }

// KnowsExternal is false for a set of which there are only stock's records, or those of format version 1.
func (n Note) KnowsExternal() bool { return n.External != "" }

// SharedWith returns the names in Shares.
func (n Note) SharedWith() []string { return strings.Fields(n.Shares) }

// InventoryNamespaces returns the namespaces in Inventories.
func (n Note) InventoryNamespaces() []string {
	return strings.Fields(cmp.Or(n.Inventories, metav1.NamespaceSystem))
}

// SetInventoryNamespaces replaces Inventories.
func (n *Note) SetInventoryNamespaces(namespaces ...string) {
	n.Inventories = strings.Join(slices.Compact(slices.Sorted(slices.Values(namespaces))), " ")
	if n.Inventories == metav1.NamespaceSystem {
		n.Inventories = ""
	}
}

// HasJob reports whether a Job with exactly this manifest has been created.
func (n Note) HasJob(job *manifest.Object) bool {
	return slices.Contains(strings.Fields(n.Jobs), jobDigest(job))
}

// AddJob makes HasJob true, unless the note is full.
func (n *Note) AddJob(job *manifest.Object) {
	jobs := strings.Fields(n.Jobs)
	if len(jobs) < maxJobs && !n.HasJob(job) {
		jobs = append(jobs, jobDigest(job))
		slices.Sort(jobs)
		n.Jobs = strings.Join(jobs, " ")
	}
}

func jobDigest(job *manifest.Object) string { return hex.EncodeToString(job.Digest[:4]) }
