package ownership

import (
	"context"
	"errors"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

var errDeleted = fmt.Errorf("the object has been deleted: %w", guard.ErrStaleCache)

// A metadataEditor patches what change alters in an object's metadata. After a
// conflict, it calls change again on the server's version.
type metadataEditor func(ctx context.Context, obj *object, change func(metav1.Object)) error

// editOnServer is the metadataEditor of a command, which has no caches.
func editOnServer(api *kube.API, v versions) metadataEditor {
	return func(ctx context.Context, obj *object, change func(metav1.Object)) error {
		surveyed := &metav1.PartialObjectMetadata{ObjectMeta: obj.ObjectMeta}
		_, err := kube.NewClient(api, v.metadata(obj.kind)).Edit(ctx, surveyed, func(live *metav1.PartialObjectMetadata) { change(live) })
		return err
	}
}

// repair makes one guarded write for the repairable findings of one object. It fails
// with guard.ErrStaleCache if that object or an owner has changed since the audit.
func repair(ctx context.Context, api *kube.API, v versions, findings []Finding, edit metadataEditor) error {
	var changeErr error
	editErr := edit(ctx, findings[0].child, func(current metav1.Object) {
		// A mere change of status causes a conflict too, so each try checks anew.
		changeErr = confirmOwners(ctx, api, v, findings)
		if changeErr == nil {
			changeErr = applyRepairs(current, v, findings)
		}
	})
	return errors.Join(editErr, changeErr)
}

// applyRepairs edits current in memory: for all of the findings, or for none.
func applyRepairs(current metav1.Object, v versions, findings []Finding) error {
	if !unchangedSinceAudit(current, findings[0].child) {
		return guard.ErrStaleCache
	}
	repaired := &metav1.ObjectMeta{
		Namespace: current.GetNamespace(), DeletionTimestamp: current.GetDeletionTimestamp(),
		OwnerReferences: current.GetOwnerReferences(), Finalizers: current.GetFinalizers(),
	}
	for _, f := range findings {
		if err := f.applyTo(repaired, v); err != nil {
			return err
		}
	}
	current.SetOwnerReferences(repaired.OwnerReferences)
	current.SetFinalizers(repaired.Finalizers)
	return nil
}

// unchangedSinceAudit compares all that a finding can rest on.
func unchangedSinceAudit(current metav1.Object, audited *object) bool {
	return current.GetUID() == audited.UID &&
		current.GetGeneration() == audited.Generation &&
		current.GetDeletionTimestamp().Equal(audited.DeletionTimestamp) &&
		maps.Equal(current.GetLabels(), audited.Labels) &&
		handover.KeepsSources(current) == handover.KeepsSources(audited) &&
		handover.StateOf(handover.All, current) == handover.StateOf(handover.All, audited)
}

// confirmOwners reads each owner from the server. The garbage collector deletes an
// object whose owners are gone, so a reference is never written from a cache alone.
func confirmOwners(ctx context.Context, api *kube.API, v versions, findings []Finding) error {
	confirmed := map[*object]bool{}
	for _, f := range findings {
		if f.owner == nil || confirmed[f.owner] {
			continue
		}
		live, err := kube.NewClient(api, v.metadata(f.owner.kind)).Get(ctx, kube.KeyOf(f.owner))
		if err != nil {
			return err
		}
		if live == nil || !unchangedSinceAudit(live, f.owner) {
			return guard.ErrStaleCache
		}
		confirmed[f.owner] = true
	}
	return nil
}

// applyTo edits metadata in memory. It fails if the object has gained another controller meanwhile.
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
	controller := metav1.GetControllerOfNoCopy(metadata)
	if f.flags.controller && controller != nil && !owner.Matches(*controller) {
		return guard.ErrStaleCache
	}
	_, err := ownerref.SetOwner(metadata, owner, func(ref *metav1.OwnerReference) {
		if !f.flags.anyAccepted {
			ref.Controller = trueOrNil(f.flags.controller)
			ref.BlockOwnerDeletion = trueOrNil(f.flags.block)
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
