package source

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// moveLabel has clusterctl move an object that nothing owns.
const moveLabel = "clusterctl.cluster.x-k8s.io/move"

// An OwnerRule decides what a source's metadata must say about a set, and reports whether it changed it.
type OwnerRule func(source *Source, metadata *metav1.ObjectMeta, set ownerref.Owner) (changed bool)

// Own makes the set an owner of the source. It skips a Secret of another type:
// naming one in a set must not be a way to get it deleted.
func Own(source *Source, metadata *metav1.ObjectMeta, set ownerref.Owner) bool {
	if source.Problem.Cause == problem.WrongSecretType {
		return false
	}
	changed, _ := ownerref.SetOwner(metadata, set) // They share a namespace.
	return changed
}

// Keep lets the source outlive the set, and labels it so that clusterctl still moves it.
func Keep(source *Source, metadata *metav1.ObjectMeta, set ownerref.Owner) bool {
	if source.Problem.Cause == problem.WrongSecretType {
		return false
	}
	_, labelled := metadata.Labels[moveLabel]
	if !labelled {
		metadata.Labels = labels.Merge(metadata.Labels, labels.Set{moveLabel: ""})
	}
	removed := ownerref.RemoveOwner(metadata, set)
	return removed || !labelled
}

// Disown frees a source that the set has dropped. A reference that a person or
// another program wrote is theirs, and stays.
func Disown(_ *Source, metadata *metav1.ObjectMeta, set ownerref.Owner) bool {
	ref, _ := ownerref.Find(metadata, set)
	writtenByOthers := slices.ContainsFunc(metadata.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != kube.FieldManager && entry.Manager != object.StockFieldManager &&
			entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(ref.UID))
	})
	if writtenByOthers || ref.Controller != nil || ref.BlockOwnerDeletion != nil {
		return false
	}
	return ownerref.RemoveOwner(metadata, set)
}

func owningSets(obj *metav1.PartialObjectMetadata) (names []string) {
	for _, ref := range obj.OwnerReferences {
		if (ownerref.Owner{Kind: kube.ResourceSets.Kind, Name: ref.Name}).Matches(ref) {
			names = append(names, ref.Name)
		}
	}
	return names
}
