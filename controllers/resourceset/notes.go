package resourceset

import (
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// notesAnnotation is stored data: see docs/stored-data.md.
const notesAnnotation = handover.Prefix + "notes"

// notes are, by set, what a binding's own fields have no room for.
type notes map[string]note

type note struct {
	// Pruned is the revision that the cluster's inventory holds, with nothing left over.
	Pruned string   `json:"pruned,omitempty"`
	Sent   dispatch `json:"sent,omitzero"`
	// Shares names the sets that shipped one of its objects too, separated by spaces.
	Shares string `json:"shares,omitempty"`
	// Failure is there for "tether status", which cannot see into the worker.
	Failure failure `json:"failure,omitzero"`
}

// A dispatch is the first attempt to send a revision to a cluster, under a rollout.
type dispatch struct {
	Revision string      `json:"revision"`
	Time     metav1.Time `json:"time"`
	// First is set if the cluster had nothing of the set before.
	First bool `json:"first,omitempty"`
}

type failure struct {
	Source string      `json:"source,omitempty"`
	Cause  string      `json:"cause"`
	Since  metav1.Time `json:"since"`
}

// notesIn reads a binding, which may be nil. Notes that do not parse count as
// none, which costs one more delivery.
func notesIn(binding *addonsv1.ClusterResourceSetBinding) (all notes) {
	if binding != nil && binding.Annotations[notesAnnotation] != "" {
		_ = json.Unmarshal([]byte(binding.Annotations[notesAnnotation]), &all)
	}
	return all
}

// amendNotes replaces the notes of some sets, and drops those of sets with no entry.
func amendNotes(binding *addonsv1.ClusterResourceSetBinding, amended notes) {
	all := notes{}
	maps.Copy(all, notesIn(binding))
	maps.Copy(all, amended)
	maps.DeleteFunc(all, func(set string, n note) bool { return n == note{} || entryOf(binding, set) == nil })
	if len(all) == 0 {
		delete(binding.Annotations, notesAnnotation)
		return
	}
	encoded, _ := json.Marshal(all) // Strings and times always encode.
	metav1.SetMetaDataAnnotation(&binding.ObjectMeta, notesAnnotation, string(encoded))
}

// after returns the failure to keep once a report is in. One that goes on keeps its age.
func (f failure) after(r report, now metav1.Time) failure {
	switch {
	case r.state == delivering:
		return f
	case r.state != failed:
		return failure{}
	case f.Since.IsZero():
		f.Since = now
	}
	return failure{Source: r.source, Cause: excerpt(r.why.text), Since: f.Since}
}
