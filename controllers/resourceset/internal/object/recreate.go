package object

import (
	"context"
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

// canRecreate reports whether refusal, from an apply, is about an immutable
// field, and a new object would be accepted in the old one's place.
func (c Client) canRecreate(ctx context.Context, refusal error) bool {
	if !apierrors.IsInvalid(refusal) || !immutable.MatchString(refusal.Error()) ||
		c.object.Foundation() || slices.Contains(irreplaceable, c.object.Kind.GroupKind()) {
		return false
	}
	// Validation and admission come before the check of the name.
	err := dryRun(c.createRequest(c.object.JSON)).Param("fieldValidation", metav1.FieldValidationStrict).Do(ctx).Error()
	return err == nil || apierrors.IsAlreadyExists(err)
}

// recreate deletes the object and applies it again.
func (c Client) recreate(ctx context.Context, o ApplyOptions) error {
	propagation := metav1.DeletePropagationBackground
	if c.object.Kind.GroupKind() == (schema.GroupKind{Group: appsv1.GroupName, Kind: "StatefulSet"}) {
		propagation = metav1.DeletePropagationOrphan // It may own its claims.
	}
	live, err := c.Metadata(ctx)
	if err == nil && live.DeletionTimestamp == nil {
		err = c.Delete(ctx, metav1.Preconditions{UID: &live.UID}, propagation)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err = c.apply(ctx, o); apierrors.IsInvalid(err) {
		if old, getErr := c.Metadata(ctx); apierrors.IsNotFound(getErr) || getErr == nil && old.DeletionTimestamp != nil {
			return ErrTerminating
		}
	}
	return err
}
