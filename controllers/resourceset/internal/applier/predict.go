package applier

import (
	"context"
	"encoding/json"
	"errors"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/remote"
)

const (
	noteDefinitionChanges = "the server could not check this, because its CustomResourceDefinition changes too"
	noteTerminating       = "it is being deleted, and is created again once it is gone"
)

// A Prediction is what applying a set would do to one object.
type Prediction struct {
	Object *desired.Object
	object.Prediction
	// Err is the error that the object would meet.
	Err error
}

// A ScopeError means that the desired state must be resolved again, with the fact that Kind has no namespaces.
type ScopeError struct{ Kind schema.GroupKind }

func (e *ScopeError) Error() string { return e.Kind.String() + " is cluster-scoped" }

// Predict asks by server-side dry run what applying a set would do, and changes nothing. Under
// Reconcile it covers the sources that are recorded as applied too, and so shows drift.
func Predict(ctx context.Context, connection *remote.Connection, state *desired.State, set *plan.SetPlan) (predictions []Prediction, err error) {
	seen := sets.New[*desired.Object]()
	for _, src := range set.SourcePlans {
		if !set.Reconciles() && src.Action == plan.Skip {
			continue
		}
		for _, o := range src.Objects {
			hasRun := set.JobHasRun(src, o) || o.Manifest.RemovedWhenFinished && src.Action == plan.Skip
			if seen.Has(o) || hasRun {
				continue
			}
			seen.Insert(o)
			prediction := Prediction{Object: o}
			prediction.Prediction, prediction.Err = predictObject(ctx, connection, set, src, o)
			if _, mustResolve := errors.AsType[*ScopeError](prediction.Err); mustResolve || endsPass(prediction.Err) {
				return nil, prediction.Err
			}
			if prediction.Err != nil && o.Err == nil {
				prediction = allowForFoundations(ctx, connection, state, prediction)
			}
			predictions = append(predictions, prediction)
		}
	}
	return predictions, nil
}

func predictObject(ctx context.Context, connection *remote.Connection, set *plan.SetPlan, src plan.SourcePlan, o *desired.Object) (object.Prediction, error) {
	if o.Err != nil {
		return object.Prediction{}, o.Err
	}
	client, err := object.Find(ctx, connection, o.Body())
	switch {
	case err != nil:
		return object.Prediction{}, err
	case o.ScopeInDoubt && !client.Endpoint().Namespaced:
		return object.Prediction{}, &ScopeError{Kind: o.ID.Kind}
	case set.Reconciles():
		return client.PredictApply(ctx, applyOptions(set, src, o))
	}
	return client.PredictCreate(ctx)
}

// allowForFoundations replaces a refusal that a real apply would not meet. That puts a
// Namespace or CRD in place first, which a dry run cannot do.
func allowForFoundations(ctx context.Context, connection *remote.Connection, state *desired.State, refused Prediction) Prediction {
	o := refused.Object
	created := Prediction{Object: o, Prediction: object.Prediction{Action: object.ActionCreate, After: o.Body().JSON}}
	if errors.Is(refused.Err, object.ErrTerminating) {
		created.Note = noteTerminating
		return created
	}
	for foundation := range state.Objects() {
		switch {
		case !foundation.Manifest.Foundation() || !contains(foundation, o):
		case foundation.Manifest.Defines == nil:
			if apierrors.IsNotFound(refused.Err) {
				return created
			}
		case definitionChanges(ctx, connection, foundation):
			before := refused.Before
			if before == nil {
				before = readAtAnyVersion(ctx, connection, o.Manifest)
			}
			if before != nil {
				unchecked := object.Prediction{Action: object.ActionUpdate, Before: before, After: overlay(before, o.Body()), Note: noteDefinitionChanges}
				return Prediction{Object: o, Prediction: unchecked}
			}
			if !meta.IsNoMatchError(refused.Err) {
				created.Note = noteDefinitionChanges
			}
			return created
		}
	}
	return refused
}

// definitionChanges reports whether applying a CRD would create it, or change its spec.
func definitionChanges(ctx context.Context, connection *remote.Connection, crd *desired.Object) bool {
	client, err := object.Find(ctx, connection, crd.Body())
	if err != nil {
		return false
	}
	prediction, err := client.PredictApply(ctx, object.ApplyOptions{})
	return err == nil && (prediction.Before == nil || generationOf(prediction.Before) != generationOf(prediction.After))
}

// readAtAnyVersion finds an object whose manifest has a version that is not served yet. It returns nil if it cannot.
func readAtAnyVersion(ctx context.Context, connection *remote.Connection, m *manifest.Object) []byte {
	endpoint, err := connection.Discovery.Locate(ctx, m.Kind.GroupKind())
	if err != nil {
		return nil
	}
	live, _ := object.At(connection, endpoint, m).Read(ctx)
	return live
}

func generationOf(object []byte) int64 {
	var decoded metav1.PartialObjectMetadata
	_ = json.Unmarshal(object, &decoded) // It has been decoded before.
	return decoded.Generation
}

// overlay estimates the result of an apply: the manifest, with the metadata of the live object.
func overlay(live []byte, m *manifest.Object) []byte {
	var kept struct {
		Metadata json.RawMessage `json:"metadata"`
	}
	_ = json.Unmarshal(live, &kept) // Whatever is not understood shows as a difference.
	base, _ := json.Marshal(kept)
	merged, err := jsonpatch.MergePatch(base, m.JSON)
	if err != nil {
		return m.JSON
	}
	return merged
}

// PredictInventory returns the error that a pruning set would meet in writing its inventory.
func PredictInventory(ctx context.Context, connection *remote.Connection, set *desired.SetState) error {
	inv, err := readInventory(ctx, connection, set.Inventory())
	if err == nil {
		_, err = inv.client(inv.parentWith(inv.widenedFor(set))).PredictApply(ctx, object.ApplyOptions{})
	}
	if apierrors.IsNotFound(err) && set.Ships(desired.LiveID(namespaceKind, "", set.Inventory().Namespace)) {
		return nil
	}
	return withInventoryAdvice(err)
}

// A PrunePrediction is an object that a pruning set would delete, unless there is an error.
type PrunePrediction struct {
	Object *manifest.Object
	// Err says why the object cannot be pruned for now.
	Err error
}

// PredictPruning leaves out the objects that have left the set and are to stay.
func PredictPruning(ctx context.Context, connection *remote.Connection, state *desired.State, set *plan.SetPlan) (predictions []PrunePrediction, err error) {
	inv, err := readInventory(ctx, connection, set.Inventory())
	if err != nil {
		return nil, err
	}
	candidates, err := allCandidates(ctx, inv, set)
	if err != nil {
		return nil, err
	}
	needs := Needs{Now: state}
	blocked := needs.checkAreKnown(set.PruneWaitsFor)
	for _, c := range candidates {
		decision, err := decideOnServer(ctx, connection, c, needs)
		switch {
		case endsPass(err):
			return nil, err
		case err != nil:
			predictions = append(predictions, PrunePrediction{Object: c.object, Err: err})
		case decision.action == deleteMember:
			predictions = append(predictions, PrunePrediction{Object: c.object, Err: blocked})
		}
	}
	return predictions, nil
}
