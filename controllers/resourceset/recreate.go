package resourceset

import (
	"context"
	"errors"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// immutable matches the ways in which API servers say that a field cannot
// change. They have no status code for it.
var immutable = regexp.MustCompile(`(?i)immutable|may not (be )?change|cannot (be )?change|updates to .* are forbidden|oldSelf`)

// irreplaceable kinds take data with them, as Namespaces and CRDs do.
var irreplaceable = []schema.GroupKind{{Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}

// replaceable reports whether refusal, from an apply, is about an immutable
// field, and a new object would be accepted in the old one's place.
func (t target) replaceable(ctx context.Context, refusal error) bool {
	if !apierrors.IsInvalid(refusal) || !immutable.MatchString(refusal.Error()) ||
		t.object.Foundation() || slices.Contains(irreplaceable, t.object.Kind.GroupKind()) {
		return false
	}
	// Validation and admission come before the check of the name.
	err := t.dryCreate().Param("fieldValidation", metav1.FieldValidationStrict).Do(ctx).Error()
	return err == nil || apierrors.IsAlreadyExists(err)
}

// replace deletes the object and applies it again.
func (t target) replace(ctx context.Context) error {
	propagation := metav1.DeletePropagationBackground
	if t.object.Kind.GroupKind() == (schema.GroupKind{Group: appsv1.GroupName, Kind: "StatefulSet"}) {
		propagation = metav1.DeletePropagationOrphan // It may own its claims.
	}
	live, err := t.get(ctx)
	if err == nil && live.DeletionTimestamp == nil {
		err = t.remove(ctx, metav1.Preconditions{UID: &live.UID}, propagation)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err = t.apply(ctx); apierrors.IsInvalid(err) {
		if old, getErr := t.get(ctx); apierrors.IsNotFound(getErr) || getErr == nil && old.DeletionTimestamp != nil {
			return errStillDeleting
		}
	}
	return err
}

var errStillDeleting = errors.New("it is being recreated, and the old object is not gone yet")
