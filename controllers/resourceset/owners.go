package resourceset

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

const moveLabel = "clusterctl.cluster.x-k8s.io/move"

func asOwner(set *addonsv1.ClusterResourceSet) ownerref.Owner {
	return ownerref.Of(set, kube.ResourceSets.Kind)
}

func owningSets(obj *metav1.PartialObjectMetadata) (names []string) {
	for _, ref := range obj.OwnerReferences {
		if (ownerref.Owner{Kind: kube.ResourceSets.Kind, Name: ref.Name}).Matches(ref) {
			names = append(names, ref.Name)
		}
	}
	return names
}

// loadSources returns a set's sources in order, and makes the set the owner of
// those and no others. An error about one does not keep it from the rest.
func (w *Worker) loadSources(ctx context.Context, set *addonsv1.ClusterResourceSet) (sources []*source, firstErr error) {
	// Deletion with orphaning strips these references. One put back on the word
	// of a stale cache would get the source deleted after all.
	confirmed := sync.OnceValues(func() (bool, error) {
		live, err := w.sets.Live(ctx, kube.KeyOf(set))
		return live != nil && live.UID == set.UID && live.Generation == set.Generation && w.isRunnable(live), err
	})
	confirm := func(decide func(*source, *metav1.ObjectMeta, ownerref.Owner) bool) ownerEdit {
		return func(source *source, metadata *metav1.ObjectMeta) (bool, error) {
			if handover.IsMoving(metadata) || !decide(source, metadata, asOwner(set)) {
				return false, nil
			}
			return confirmed()
		}
	}

	for _, ref := range distinctSources(set) {
		decide := adopt
		// One set's reference would take the source from another that keeps it.
		if keepsSources(set) || slices.ContainsFunc(w.setsBySource(set.Namespace, describe(ref)), keepsSources) {
			decide = keep
		}
		source, err := w.library.load(ctx, set.Namespace, ref, confirm(decide))
		sources, firstErr = append(sources, source), cmp.Or(firstErr, err)
	}
	for _, ref := range w.library.ownedBy(kube.KeyOf(set)) {
		if !slices.Contains(set.Spec.Resources, ref) {
			_, err := w.library.load(ctx, set.Namespace, ref, confirm(disown))
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return sources, firstErr
}

// adopt skips a Secret of another type: naming one in a set must not be a way
// to get it deleted.
func adopt(source *source, metadata *metav1.ObjectMeta, set ownerref.Owner) bool {
	if source.fault.cause == wrongSecretType {
		return false
	}
	changed, _ := ownerref.SetOwner(metadata, set) // They share a namespace.
	return changed
}

// keep has a source outlive its set. The label has clusterctl move it all the same.
func keep(source *source, metadata *metav1.ObjectMeta, set ownerref.Owner) bool {
	if source.fault.cause == wrongSecretType {
		return false
	}
	_, labelled := metadata.Labels[moveLabel]
	if !labelled {
		metadata.Labels = labels.Merge(metadata.Labels, labels.Set{moveLabel: ""})
	}
	return ownerref.RemoveOwner(metadata, set) || !labelled
}

func keepsSources(set *addonsv1.ClusterResourceSet) bool { return handover.KeepsSources(set) }

// spareSources is for a set that was annotated and deleted before tether saw either.
func (w *Worker) spareSources(ctx context.Context, set *addonsv1.ClusterResourceSet) error {
	for _, ref := range set.Spec.Resources {
		_, err := w.library.load(ctx, set.Namespace, ref, func(source *source, metadata *metav1.ObjectMeta) (bool, error) {
			return !handover.IsMoving(metadata) && keep(source, metadata, asOwner(set)), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// disown frees a source that its set has dropped. A reference that a person or
// another program wrote is theirs, and stays.
func disown(_ *source, metadata *metav1.ObjectMeta, set ownerref.Owner) bool {
	ref, _ := ownerref.Find(metadata, set)
	foreign := slices.ContainsFunc(metadata.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != kube.FieldManager && entry.Manager != object.StockFieldManager &&
			entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(ref.UID))
	})
	return !foreign && ref.Controller == nil && ref.BlockOwnerDeletion == nil && ownerref.RemoveOwner(metadata, set)
}
