package object

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// A finalizer may hold the old object. The garbage collector's is gone within
// deletionWait. For a slower one, the caller comes back.
const (
	deletionWait = 2 * time.Second
	deletionPoll = 100 * time.Millisecond
)

// restoreFieldManager signs an object that is put back. No apply takes over its
// fields, since some of them were other managers'.
const restoreFieldManager = kube.FieldManager + "-restore"

const (
	adviceHoldsData      = "it is not recreated, because deleting an object of this kind deletes data; delete it yourself if that is intended"
	adviceNewOneRefused  = "it is not recreated, because the server would refuse the new object too"
	adviceAddressTaken   = "it is not recreated, because another Service has the cluster IP that it asks for"
	advicePutBack        = "the server refused the new object after the old one was deleted, so the old one was put back, and stays until the set is edited"
	adviceCannotPutBack  = "the old object was deleted, and neither it nor the new one could be created"
	adviceDeletedAndGone = "the old object was deleted, and the new one could not be created"
)

var (
	// dataKinds take data with them, as Namespaces and CRDs do.
	dataKinds = []schema.GroupKind{{Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}
	// runOnceKinds would run again if they were put back.
	runOnceKinds = []schema.GroupKind{{Kind: "Pod"}, {Group: "batch", Kind: "Job"}}

	statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
)

// WasPutBack reports whether an apply deleted the object in vain. Another with Recreate would do so again.
func WasPutBack(err error) bool {
	refusal, isRefusal := errors.AsType[*Refusal](err)
	return isRefusal && refusal.Advice == advicePutBack
}

// checkRecreation returns an error unless the object may be deleted, and a new
// one would be accepted in its place. The note says what could not be checked.
func (a applier) checkRecreation(ctx context.Context, live []byte, refusal error) (note string, err error) {
	c := a.client
	if c.object.Foundation() || slices.Contains(dataKinds, c.object.Kind.GroupKind()) {
		return "", &Refusal{Advice: adviceHoldsData, Err: refusal}
	}
	body := a.body
	if c.object.Kind.GroupKind() == serviceKind {
		taken, err := a.isClusterIPTaken(ctx)
		if err != nil {
			return "", err
		}
		if taken {
			return "", &Refusal{Advice: adviceAddressTaken, Err: refusal}
		}
		body, note = withoutHeldNodePorts(body, live)
	}

	// Validation and admission come before the check of the name.
	_, err = send(ctx, dryRun.of(strict(c.createRequest(kube.FieldManager, body))))
	switch {
	case err == nil, apierrors.IsAlreadyExists(err):
		return note, nil
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err), apierrors.IsBadRequest(err):
		return "", &Refusal{Advice: adviceNewOneRefused, Err: err}
	}
	return "", err
}

// recreate deletes the object and applies it again, unless checkRecreation objects.
func (a applier) recreate(ctx context.Context, refusal error) error {
	c := a.client
	old, err := c.readUnlessAbsent(ctx)
	if err != nil {
		return err
	}
	if old == nil {
		return a.apply(ctx)
	}
	metadata, err := metadataIn(old)
	if err != nil {
		return err
	}
	if _, err := a.checkRecreation(ctx, old, refusal); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	// Stopping halfway would leave the cluster without the object. Each request still has its time limit.
	ctx = context.WithoutCancel(ctx)
	klog.FromContext(ctx).Info("Recreating", "object", c.object.String())
	if err := c.deleteAndWait(ctx, metadata); err != nil {
		return err
	}
	err = a.apply(ctx)
	if err == nil || errors.Is(err, ErrTerminating) {
		return err
	}
	if slices.Contains(runOnceKinds, c.object.Kind.GroupKind()) {
		return &Refusal{Advice: adviceDeletedAndGone, Err: err}
	}
	if c.putBack(ctx, old, metadata.ManagedFields) == nil {
		return &Refusal{Advice: advicePutBack, Err: err}
	}
	// A Service that exists is refused for its ports before its name is checked, so only a read can tell.
	if _, readErr := c.Metadata(ctx); readErr == nil {
		return err // The create went through, or somebody else's did.
	}
	return &Refusal{Advice: adviceCannotPutBack, Err: err}
}

// deleteAndWait returns errStillRecreating if a finalizer holds the object.
func (c Client) deleteAndWait(ctx context.Context, old *metav1.PartialObjectMetadata) error {
	propagation := metav1.DeletePropagationBackground
	if c.object.Kind.GroupKind() == statefulSetKind {
		propagation = metav1.DeletePropagationOrphan // It may own its claims.
	}
	err := c.Delete(ctx, metav1.Preconditions{UID: &old.UID}, propagation)
	if err != nil && !apierrors.IsNotFound(err) {
		// The server may have deleted the object although its answer was lost.
		if _, readErr := c.Metadata(ctx); !apierrors.IsNotFound(readErr) {
			return err
		}
		return nil
	}
	// The poll's own context would cut short a slow read.
	err = wait.PollUntilContextTimeout(ctx, deletionPoll, deletionWait, true, func(context.Context) (bool, error) {
		// After a failed read it is better to try the create than to leave nothing.
		current, err := c.Metadata(ctx)
		isStillThere := err == nil && current.UID == old.UID
		return !isStillThere, nil
	})
	if err != nil {
		return errStillRecreating
	}
	return nil
}

// putBack creates a deleted object again, as it was.
func (c Client) putBack(ctx context.Context, old []byte, owners []metav1.ManagedFieldsEntry) error {
	content, err := decode(old)
	if err != nil {
		return err
	}
	for _, name := range []string{"uid", "resourceVersion", "managedFields"} {
		unstructured.RemoveNestedField(content, "metadata", name)
	}
	body, err := json.Marshal(content)
	if err != nil {
		return err
	}
	if _, err := send(ctx, c.createRequest(restoreFieldManager, body)); err != nil {
		return err
	}
	if len(owners) == 0 {
		return nil
	}
	// The create has made restoreFieldManager the owner of every field.
	if err := c.patchMetadata(ctx, metadataPatch{ManagedFields: owners}); err != nil {
		klog.FromContext(ctx).Info("Cannot restore the managed fields", "object", c.object.String(), "cause", remote.Explain(err))
	}
	return nil
}
