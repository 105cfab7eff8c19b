package lifecycle

import (
	"context"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
)

// A Request is one reconcile of one object. Hooks write to that object only through
// it, so that each write continues from the result of the one before.
type Request[T Object] struct {
	// Cluster is what Hooks.Cluster returned. In Run, it exists if the kind has one.
	Cluster *clusterv1.Cluster
	// Now is when the reconcile began.
	Now time.Time

	hooks  *Hooks[T]
	object *guard.Object[T]
}

// Object returns the object as it was last read or written. It is shared: do not edit it.
func (r *Request[T]) Object() T { return r.object.Get() }

// Edit patches what change alters in the metadata and spec. It adds the finalizer in
// the same request, so that a new object costs one write.
func (r *Request[T]) Edit(ctx context.Context, change func(T)) error {
	return r.object.Edit(ctx, func(obj T) {
		if r.usesFinalizer() {
			guard.AddFinalizer(obj, r.hooks.Finalizer)
		}
		if handover.IsHandedOver(obj) && r.hooks.NeedsStockFinalizer != nil && r.hooks.NeedsStockFinalizer(obj, r.Cluster) {
			guard.AddFinalizer(obj, r.hooks.StockFinalizer)
		}
		change(obj)
	})
}

// EnsureFinalizer is Edit with no other change.
func (r *Request[T]) EnsureFinalizer(ctx context.Context) error { return r.Edit(ctx, func(T) {}) }

// EditStatus patches what change alters in the status. It brings the conditions that
// report a pause up to date in the same request.
func (r *Request[T]) EditStatus(ctx context.Context, change func(T)) error {
	return r.object.EditStatus(ctx, func(obj T) {
		change(obj)
		if !r.hooks.Auxiliary {
			r.setPauseConditions(obj)
		}
	})
}

// Confirm checks that the object is not stale. It must precede a write to another object
// that would do harm if it were, or that Delete has to undo. It makes sure that the finalizer is there, and
// fails with guard.ErrStaleCache if the server has a change to more than the status.
// It sends at most one request in a reconcile, and none after a write to the object.
func (r *Request[T]) Confirm(ctx context.Context) error {
	if r.usesFinalizer() && !r.hasFinalizer() {
		if err := r.EnsureFinalizer(ctx); err != nil {
			return err
		}
	}
	return r.object.Confirm(ctx)
}

func (r *Request[T]) usesFinalizer() bool { return r.hooks.Finalizer != "" && !r.hooks.Auxiliary }

func (r *Request[T]) hasFinalizer() bool {
	return slices.Contains(r.Object().GetFinalizers(), r.hooks.Finalizer)
}
