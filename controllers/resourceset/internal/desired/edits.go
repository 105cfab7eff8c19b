package desired

import (
	"encoding/json"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// EditsAnnotation holds a set's Edits. It is stored data: see docs/stored-data.md.
const EditsAnnotation = handover.Prefix + "edits"

// Edits counts the edits of a set that tether has begun to send.
//
// If tether is killed in the middle of an edit, and the edit is then reverted, the
// hashes in a binding match the sources although the cluster has half of the edit.
// So something must be stored before an edit is sent. Marking each binding would
// double the writes of an edit; raising this count is one write for the whole fleet.
// A binding that shows a lower count may have been sent an edit that it does not record.
type Edits struct {
	Count int64 `json:"count"`
	// Revision is the set's revision at the latest of those edits.
	Revision string `json:"revision"`
}

// editsOf returns the zero Edits for an annotation that is absent or does not parse.
func editsOf(set *addonsv1.ClusterResourceSet) Edits {
	value, stored := set.Annotations[EditsAnnotation]
	var edits Edits
	if !stored || json.Unmarshal([]byte(value), &edits) != nil || edits.Count < 0 {
		return Edits{}
	}
	return edits
}

// Next returns the Edits to store before the given revision is sent.
func (e Edits) Next(revision string) Edits { return Edits{Count: e.Count + 1, Revision: revision} }

// EditsAfterLoss returns Edits by which a binding with the given count, or a lower one, may have missed anything.
func EditsAfterLoss(count int64) Edits { return Edits{Count: count + 1} }

// String is the value of the annotation.
func (e Edits) String() string {
	encoded, _ := json.Marshal(e) // Numbers and strings always encode.
	return string(encoded)
}
