package object

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Create creates the object unless it exists. It never changes one that does,
// and returns ErrTerminating if that one is being deleted.
func (c Client) Create(ctx context.Context) error {
	body, _ := withoutInjectedFields(c.object)
	_, err := c.connection.Create(ctx, c.endpoint, c.key().Namespace, body)
	if isNameTerminating(err) {
		return errObjectTerminating
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	err = c.classify(err)

	// Quota, and the allocation of a Service's address, come before the check of the name.
	mayExist := apierrors.IsInvalid(err) || apierrors.IsForbidden(err)
	if !mayExist {
		return err
	}
	live, getErr := c.Metadata(ctx)
	switch {
	case getErr != nil:
		return err
	case live.DeletionTimestamp != nil:
		return errObjectTerminating
	}
	return nil
}
