package object

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/tether/tether/kube"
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
	live, err := c.readUnlessAbsent(ctx)
	if err != nil || live != nil {
		return Prediction{Before: live}, err
	}
	body, _ := withoutInjectedFields(c.object)
	if _, err := send(ctx, dryRun.of(c.createRequest(kube.FieldManager, body))); err != nil {
		return Prediction{}, c.classify(err)
	}
	return Prediction{Action: ActionCreate, After: body}, nil
}

// PredictApply says what Apply would do, and changes nothing. An object that
// exists gives ActionUpdate even if Before and After are alike. An error is the
// one that Apply would meet, and comes with Before if the object exists.
func (c Client) PredictApply(ctx context.Context, o ApplyOptions) (Prediction, error) {
	live, err := c.readUnlessAbsent(ctx)
	if err != nil {
		return Prediction{Before: live}, err
	}
	a := newApplier(c, o)
	after, err := a.predict(ctx, live)
	// The dry run of an update is guarded by the resourceVersion that was read.
	for attempt := 1; apierrors.IsConflict(err) && attempt < retry.DefaultRetry.Steps; attempt++ {
		live, err = c.readUnlessAbsent(ctx)
		if err == nil {
			after, err = a.predict(ctx, live)
		}
	}
	switch {
	case err == nil && live == nil:
		return Prediction{Action: ActionCreate, After: a.body}, nil
	case err == nil:
		return Prediction{Action: ActionUpdate, Before: live, After: after}, nil
	case o.Recreate && live != nil && changesImmutableField(err):
		note, declined := a.checkRecreation(ctx, live, err)
		if declined == nil {
			return Prediction{Action: ActionRecreate, Before: live, Refusal: err, Note: note}, nil
		}
		err = declined
	}
	return Prediction{Before: live}, c.classify(err)
}

// predict mirrors Apply. A dry run cannot store a take-over for the next one to
// see, so a take-over and the apply that follows it are predicted as one update.
func (a applier) predict(ctx context.Context, live []byte) ([]byte, error) {
	if live != nil && a.takesOverFirst() {
		planned, err := a.planUpdate(live, nil)
		if err != nil {
			return nil, err
		}
		if planned.changedOwners {
			after, err := a.sendUpdate(ctx, planned, dryRun)
			if apierrors.IsInvalid(err) {
				return a.updateLive(ctx, live, err, dryRun)
			}
			return after, err
		}
	}

	applied, err := a.serverSideApply(ctx, dryRun)
	if needsUpdate(err) {
		return a.updateInstead(ctx, err, dryRun)
	}
	if err != nil || live == nil || isPlainReply(applied) {
		return applied, err
	}
	planned, err := a.planUpdate(applied, nil)
	if err != nil || !planned.gainedFields {
		return applied, err
	}
	return a.sendUpdate(ctx, planned, dryRun)
}

// readUnlessAbsent returns nil for an object that does not exist. For one that
// is terminating, it returns both the object and ErrTerminating.
func (c Client) readUnlessAbsent(ctx context.Context) ([]byte, error) {
	live, err := c.Read(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	metadata, err := metadataIn(live)
	if err != nil {
		return nil, err
	}
	if metadata.DeletionTimestamp != nil {
		return live, errObjectTerminating
	}
	return live, nil
}
