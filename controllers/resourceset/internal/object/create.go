package object

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Create creates the object unless it exists. It never changes one that does.
func (c Client) Create(ctx context.Context) error {
	_, err := c.connection.Create(ctx, c.endpoint, c.key().Namespace, c.object.JSON)
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	// Quota, and the allocation of a Service's address, come before the check of the name.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		if _, getErr := c.Metadata(ctx); getErr == nil {
			return nil
		}
	}
	return c.classify(err)
}
