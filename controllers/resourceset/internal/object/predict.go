package object

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// An Action is what a create or an apply would do to an object.
type Action string

// The values of Action.
const (
	ActionNone     Action = ""
	ActionCreate   Action = "create"
	ActionUpdate   Action = "update"
	ActionRecreate Action = "recreate"
)

// A Prediction is the result of server-side dry runs.
type Prediction struct {
	Action Action
	// Before is the live object, or nil if there is none. After is the server's
	// result for an update. For a create it is the manifest, since the server's
	// version has defaults that differ from cluster to cluster.
	Before, After []byte
	// Refusal is why the object has to be recreated.
	Refusal error
	// Note says what the server could not check. It quotes nothing from the object.
	Note string
}

// PredictCreate says what Create would do, and changes nothing.
func (c Client) PredictCreate(ctx context.Context) (Prediction, error) {
	live, err := c.Read(ctx)
	if !apierrors.IsNotFound(err) {
		return Prediction{Before: live}, err
	}
	if _, err := send(ctx, dryRun(c.createRequest(c.object.JSON))); err != nil {
		return Prediction{}, c.classify(err)
	}
	return Prediction{Action: ActionCreate, After: c.object.JSON}, nil
}

// PredictApply says what Apply would do, and changes nothing. An object that
// exists gives ActionUpdate even if Before and After are alike. An error is the
// one that Apply would meet, and comes with Before if the object exists.
func (c Client) PredictApply(ctx context.Context, o ApplyOptions) (Prediction, error) {
	live, err := c.Read(ctx)
	if err != nil && !apierrors.IsNotFound(err) {
		return Prediction{}, err
	}
	after, err := send(ctx, dryRun(c.applyRequest(c.object.JSON)))
	switch {
	case err == nil && live == nil:
		return Prediction{Action: ActionCreate, After: c.object.JSON}, nil
	case err == nil:
		return Prediction{Action: ActionUpdate, Before: live, After: after}, nil
	case o.Recreate && c.canRecreate(ctx, err):
		return Prediction{Action: ActionRecreate, Before: live, Refusal: err}, nil
	}
	return Prediction{Before: live}, c.classify(err)
}
