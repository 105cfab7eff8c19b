package ownership

import (
	"context"
	"errors"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// mend makes one guarded write for the repairable findings of one child. It fails
// with guard.ErrOvertaken if the child or an owner is no longer as the audit saw it.
func repair(ctx context.Context, api *kube.API, v versions, findings []Finding) error {
	child := findings[0].child
	var editErr error
	_, err := kube.NewClient(api, v.metadata(child.kind)).Edit(ctx, &metav1.PartialObjectMetadata{ObjectMeta: child.ObjectMeta}, func(live *metav1.PartialObjectMetadata) {
		// This runs again after a conflict, which a mere change of status causes too.
		if editErr = confirmOwners(ctx, api, v, findings); editErr == nil && !unchangedSinceAudit(live, child) {
			editErr = guard.ErrOvertaken
		}
		repaired := live.ObjectMeta.DeepCopy()
		for _, f := range findings {
			editErr = errors.Join(editErr, f.applyTo(repaired, v))
		}
		if editErr == nil {
			live.ObjectMeta = *repaired
		}
	})
	return errors.Join(err, editErr)
}

// standsAsSeen compares all that a finding can rest on.
func unchangedSinceAudit(live metav1.Object, seen *object) bool {
	return live.GetUID() == seen.UID && live.GetGeneration() == seen.Generation && live.GetDeletionTimestamp().Equal(seen.DeletionTimestamp) &&
		maps.Equal(live.GetLabels(), seen.Labels) && handover.IsHeld(live) == handover.IsHeld(seen)
}

func confirmOwners(ctx context.Context, api *kube.API, v versions, findings []Finding) error {
	confirmed := map[*object]bool{nil: true}
	for _, f := range findings {
		if confirmed[f.owner] {
			continue
		}
		live, err := kube.NewClient(api, v.metadata(f.owner.kind)).Get(ctx, kube.KeyOf(f.owner))
		if err != nil {
			return err
		} else if live == nil || !unchangedSinceAudit(live, f.owner) {
			return guard.ErrOvertaken
		}
		confirmed[f.owner] = true
	}
	return nil
}

// applyTo edits metadata in memory. It fails if another controller has come meanwhile.
func (f Finding) applyTo(metadata *metav1.ObjectMeta, v versions) error {
	if f.Fault == MissingFinalizer {
		guard.AddFinalizer(metadata, finalizers[f.child.kind])
		return nil
	}
	owner := ownerref.Of(f.owner, v.current(f.owner.kind).Kind)
	if f.flags == nil {
		ownerref.MoveVersion(metadata, owner)
		return nil
	}
	if controller := metav1.GetControllerOfNoCopy(metadata); f.flags.controller && controller != nil && !owner.Matches(*controller) {
		return guard.ErrOvertaken
	}
	_, err := ownerref.SetOwner(metadata, owner, func(ref *metav1.OwnerReference) {
		if !f.flags.anyAccepted {
			ref.Controller, ref.BlockOwnerDeletion = trueOrNil(f.flags.controller), trueOrNil(f.flags.block)
		}
	})
	return err
}

func trueOrNil(flag bool) *bool {
	if flag {
		return &flag
	}
	return nil
}
