package object

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

// maxUpdates bounds the updates for one apply. A server may name a leftover
// field only once another is out of the way.
const maxUpdates = 3

const adviceOwnedByAnother = "another field manager owns a field that conflicts with the manifest; remove that field"

// needsUpdate reports whether an update might succeed where server-side apply was refused.
func needsUpdate(refusal error) bool {
	return hasDuplicateKeys(refusal) || apierrors.IsInvalid(refusal)
}

// updateInstead sends the result of an apply as an ordinary update or create, and
// returns the reply. It returns the refusal if that would change nothing about it.
func (a applier) updateInstead(ctx context.Context, refusal error, m mode) (reply []byte, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := a.client.Read(ctx)
		switch {
		case apierrors.IsNotFound(err) && hasDuplicateKeys(refusal):
			reply, err = send(ctx, m.of(strict(a.client.createRequest(updateFieldManager, a.body))))
		case apierrors.IsNotFound(err):
			err = refusal
		case err == nil:
			reply, err = a.updateLive(ctx, live, refusal, m)
		}
		return err
	})
	return reply, err
}

func (a applier) updateLive(ctx context.Context, live []byte, refusal error, m mode) ([]byte, error) {
	causes := causesOf(refusal)
	var last update
	for attempt := range maxUpdates {
		next, err := a.planUpdate(live, causes)
		if err != nil {
			return nil, err
		}
		avoidsApplyLimits := attempt == 0 && (hasDuplicateKeys(refusal) || next.changedOwners)
		mayHelp := avoidsApplyLimits || next.removedDefaults > last.removedDefaults
		last = next
		if !mayHelp {
			break
		}
		reply, err := a.sendUpdate(ctx, next, m)
		if !apierrors.IsInvalid(err) {
			return reply, err
		}
		refusal = err
		causes = append(causes, causesOf(err)...)
	}
	if last.blocked {
		return nil, &Refusal{Advice: adviceOwnedByAnother, Err: refusal}
	}
	return nil, refusal
}

// An update is a whole object to send, guarded by its resourceVersion.
type update struct {
	body []byte
	// gainedFields is set if it takes over fields, and changedOwners if it
	// changes the managed fields in any way. The others are the merger's.
	gainedFields, changedOwners bool
	removedDefaults             int
	blocked                     bool
}

// planUpdate computes the result of taking over fields and then applying.
func (a applier) planUpdate(live []byte, causes []metav1.StatusCause) (update, error) {
	metadata, err := metadataIn(live)
	if err != nil {
		return update{}, err
	}
	if metadata.DeletionTimestamp != nil {
		return update{}, errObjectTerminating
	}
	ownership, err := a.reassign(&metadata.ObjectMeta)
	if err != nil {
		return update{}, err
	}
	root, err := ownersIn(ownership.entries)
	if err != nil {
		return update{}, err
	}
	current, err := decode(live)
	if err != nil {
		return update{}, err
	}
	desired, err := decode(a.body)
	if err != nil {
		return update{}, err
	}

	var m merger
	// Without managed fields, a default cannot be told from what somebody set.
	if len(metadata.ManagedFields) > 0 {
		m.causes = causes
	}
	merged := m.mergeMap(nil, current, desired, root)
	if mergedMetadata, ok := merged["metadata"].(map[string]any); ok && ownership.changed {
		mergedMetadata["managedFields"] = ownership.entries
	}
	body, err := json.Marshal(merged)
	return update{
		body:            body,
		gainedFields:    ownership.gained,
		changedOwners:   ownership.changed,
		removedDefaults: m.removedDefaults,
		blocked:         m.blocked,
	}, err
}

func ownersIn(entries []metav1.ManagedFieldsEntry) (owners, error) {
	ours, err := fieldsOf(entries, isTethersApply)
	if err != nil {
		return owners{}, err
	}
	theirs, err := fieldsOf(entries, func(entry metav1.ManagedFieldsEntry) bool { return !isTethersApply(entry) })
	return owners{ours: position{below: ours}, theirs: position{below: theirs}}, err
}

func (a applier) sendUpdate(ctx context.Context, u update, m mode) ([]byte, error) {
	return send(ctx, m.of(strict(a.client.updateRequest(u.body))))
}

// strict has the server refuse unknown fields, as it does in an apply.
func strict(request *rest.Request) *rest.Request {
	return request.Param("fieldValidation", metav1.FieldValidationStrict)
}
