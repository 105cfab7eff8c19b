package resourceset

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/kube"
)

// countEdit stores that an edit is about to be sent, which spares each cluster a write
// before it: see [desired.Edits]. It returns the set with the new count.
func (w *Worker) countEdit(ctx context.Context, request *setRequest, resolved *desired.ResolvedSet) (*desired.ResolvedSet, error) {
	// Under a rollout each binding is written ahead anyway, and a faulty set has no revision to speak of.
	if desired.AsksForWaves(resolved.Set) || resolved.HasProblems() || resolved.Edits.Revision == resolved.Revision || !w.bringsEditToSeveral(resolved) {
		return resolved, nil
	}
	err := request.Edit(ctx, func(set *addonsv1.ClusterResourceSet) {
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, desired.EditsAnnotation, resolved.Edits.Next(resolved.Revision).String())
	})
	switch {
	case guard.IsLostRace(err):
		return nil, err
	case err != nil:
		klog.FromContext(ctx).Error(err, "Cannot count the edit on the set, so each binding is written before it is sent")
		return resolved, nil
	}
	return desired.NewResolvedSet(request.Object(), resolved.Sources), nil
}

func (w *Worker) bringsEditToSeveral(resolved *desired.ResolvedSet) bool {
	if !resolved.Reconciles() {
		return false
	}
	behind := 0
	for _, object := range w.bindings.naming(kube.KeyOf(resolved.Set)) {
		seen := resolved.SeenFrom(object.Namespace)
		if b := binding.Read(object); b.Note(seen.Name()).Fingerprint != "" && b.HasOtherRevision(seen) {
			behind++
		}
		if behind > 1 {
			return true
		}
	}
	return false
}

// ensureFinalizer also makes up for a lost count of edits. "kubectl replace" drops both the
// finalizer and the annotation, and with it the only sign of an edit that was sent in part.
// published may be nil.
func (w *Worker) ensureFinalizer(ctx context.Context, request *setRequest, published *registry.Set) error {
	set := request.Object()
	wasReplaced := !slices.Contains(set.Finalizers, addonsv1.ClusterResourceSetFinalizer) && !metav1.HasAnnotation(set.ObjectMeta, desired.EditsAnnotation)
	mayHaveCounted := (published == nil || published.Edits.Count > 0) && !desired.AsksForWaves(set)
	if !wasReplaced || !mayHaveCounted {
		return request.EnsureFinalizer(ctx)
	}

	var highest int64
	delivered := 0
	for _, object := range w.bindings.naming(kube.KeyOf(set)) {
		if note := binding.Read(object).Note(desired.NameIn(object.Namespace, kube.KeyOf(set))); note.Fingerprint != "" {
			highest = max(highest, note.Edit)
			delivered++
		}
	}
	if published != nil {
		highest = max(highest, published.Edits.Count) // A pass in flight may be about to store it.
	}
	return request.Edit(ctx, func(set *addonsv1.ClusterResourceSet) {
		if delivered > 1 { // The edits of one cluster are not counted.
			metav1.SetMetaDataAnnotation(&set.ObjectMeta, desired.EditsAnnotation, desired.EditsAfterLoss(highest).String())
		}
	})
}
