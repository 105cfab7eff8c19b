package object

import (
	"bytes"
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// ApplyOptions say what the caller knows about an object's past, and what may be done to it.
type ApplyOptions struct {
	// WrittenByStock is set if the binding's record of the object's source is
	// stock's. Stock's fields are then taken over first.
	WrittenByStock bool
	// First is set if the set has no record of the source on this cluster yet.
	First bool
	// KeepCreated is set if an ApplyOnce set ships the object too, so the fields that it created stay.
	KeepCreated bool
	// Recreate allows deleting and creating the object if an immutable field changes.
	Recreate bool
}

// An applier is one call of Apply or PredictApply.
type applier struct {
	client  Client
	options ApplyOptions
	// body is the manifest without the injected fields, which may be nil.
	body     []byte
	injected *fieldpath.Set
}

func newApplier(c Client, o ApplyOptions) applier {
	body, injected := withoutInjectedFields(c.object)
	return applier{client: c, options: o, body: body, injected: injected}
}

// Apply forces the fields that the manifest names, and removes those that it
// has stopped naming. It returns ErrTerminating if the object is being deleted.
func (c Client) Apply(ctx context.Context, o ApplyOptions) error {
	a := newApplier(c, o)
	if a.takesOverFirst() {
		if _, err := a.takeOver(ctx, nil); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	err := a.apply(ctx)
	if o.Recreate && changesImmutableField(err) {
		err = a.recreate(ctx, err)
	}
	return c.classify(err)
}

// takesOverFirst reports whether ownership is worth a read before the apply. For
// stock's objects, that spares a workload a revision with both old and new fields.
// An aggregated role's rules would be removed if tether still owned them.
func (a applier) takesOverFirst() bool {
	isAggregatedRole := a.injected != nil && a.client.object.Kind.GroupKind() == clusterRoleKind
	return a.options.WrittenByStock && !a.options.KeepCreated || isAggregatedRole
}

func (a applier) apply(ctx context.Context) error {
	again, err := a.applyAndTakeOver(ctx)
	if again && err == nil {
		_, err = a.applyAndTakeOver(ctx)
	}
	return err
}

// applyAndTakeOver reports whether tether may now own fields that the manifest
// lacks, which another apply would remove.
func (a applier) applyAndTakeOver(ctx context.Context) (again bool, err error) {
	reply, refusal := a.serverSideApply(ctx, persist)
	if needsUpdate(refusal) {
		reply, err = a.updateInstead(ctx, refusal, persist)
	} else {
		err = refusal
	}
	if err != nil || isPlainReply(reply) {
		return false, err
	}
	applied, err := metadataIn(reply)
	if err != nil {
		return false, err
	}
	gained, err := a.takeOver(ctx, applied)
	if hasDuplicateKeys(refusal) {
		return false, err // The update was computed as if the fields were already taken over.
	}
	return gained || refusal != nil, err
}

func (a applier) serverSideApply(ctx context.Context, m mode) (reply []byte, err error) {
	c := a.client
	if m == dryRun {
		reply, err = send(ctx, m.of(c.applyRequest(a.body)))
	} else {
		reply, err = c.connection.Apply(ctx, c.endpoint, c.key(), a.body)
	}
	if apierrors.IsUnsupportedMediaType(err) {
		return nil, &Refusal{Advice: adviceNoApply, Err: err}
	}
	return reply, err
}

// isPlainReply reports, without decoding, that an object is not terminating and
// that nobody owns a field by create or update.
func isPlainReply(reply []byte) bool {
	return json.Valid(reply) && reply[0] == '{' &&
		!bytes.Contains(reply, []byte(`"Update"`)) && !bytes.Contains(reply, []byte(`"deletionTimestamp"`))
}

// takeOver writes the managed fields that reassign computes, and reports
// whether tether gained fields. It reads the object's metadata if known is nil.
func (a applier) takeOver(ctx context.Context, known *metav1.PartialObjectMetadata) (gained bool, err error) {
	// A conflict is common: controllers write a status in answer to an apply.
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		current := known
		known = nil
		if current == nil {
			current, err = a.client.Metadata(ctx)
			if err != nil {
				return err
			}
		}
		if current.DeletionTimestamp != nil {
			return errObjectTerminating
		}
		result, err := a.reassign(&current.ObjectMeta)
		if err != nil || !result.changed {
			return err
		}
		gained = result.gained
		return a.client.patchMetadata(ctx, metadataPatch{ResourceVersion: current.ResourceVersion, ManagedFields: result.entries})
	})
	return gained, err
}
