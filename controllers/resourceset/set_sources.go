package resourceset

import (
	"cmp"
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/revision"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// readSources returns all of a set's sources even with an error, which is then the problem of one.
func (w *Worker) readSources(ctx context.Context, set *addonsv1.ClusterResourceSet) (sources []*source.Source, firstErr error) {
	for _, ref := range source.Refs(set) {
		src, err := w.sources.Get(ctx, set.Namespace, ref)
		sources = append(sources, src)
		firstErr = cmp.Or(firstErr, err)
	}
	return sources, firstErr
}

// readAndOwnSources returns a set's sources in order, and makes the set the owner of
// those and no others. An error about one does not keep it from the rest.
func (w *Worker) readAndOwnSources(ctx context.Context, set *addonsv1.ClusterResourceSet) (sources []*source.Source, firstErr error) {
	// Deletion with orphaning strips these references. One put back on the word
	// of a stale cache would get the source deleted after all.
	setIsCurrent := sync.OnceValues(func() (bool, error) {
		live, err := w.sets.Live(ctx, kube.KeyOf(set))
		return live != nil && live.UID == set.UID && live.Generation == set.Generation && w.isRunnable(live), err
	})
	editBy := func(rule source.OwnerRule) source.Edit {
		return func(src *source.Source, metadata *metav1.ObjectMeta) (bool, error) {
			if handover.IsMoving(metadata) || !rule(src, metadata, binding.AsOwner(set)) {
				return false, nil
			}
			return setIsCurrent()
		}
	}

	for _, ref := range source.Refs(set) {
		rule := source.Own
		// One set's reference would take the source from another that keeps it.
		if handover.KeepsSources(set) || len(w.keepersBySource(set.Namespace, source.Describe(ref))) > 0 {
			rule = source.Keep
		}
		src, err := w.sources.GetAndEdit(ctx, set.Namespace, ref, editBy(rule))
		sources = append(sources, src)
		firstErr = cmp.Or(firstErr, err)
	}
	for _, ref := range w.sources.OwnedBy(kube.KeyOf(set)) {
		isRevision := ref == addonsv1.ResourceRef{Kind: source.SecretKind, Name: revision.SecretKey(kube.KeyOf(set)).Name}
		if !slices.Contains(set.Spec.Resources, ref) && !isRevision {
			_, err := w.sources.GetAndEdit(ctx, set.Namespace, ref, editBy(source.Disown))
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return sources, firstErr
}

// keepSources is for a set that got tether/keep-sources and was deleted before tether saw either.
func (w *Worker) keepSources(ctx context.Context, set *addonsv1.ClusterResourceSet) error {
	for _, ref := range set.Spec.Resources {
		_, err := w.sources.GetAndEdit(ctx, set.Namespace, ref, func(src *source.Source, metadata *metav1.ObjectMeta) (bool, error) {
			return !handover.IsMoving(metadata) && source.Keep(src, metadata, binding.AsOwner(set)), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
