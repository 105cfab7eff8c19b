package object

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
)

// ErrTerminating means that the manifest is not applied because a deletion has
// to finish first. The caller should wait and try again.
var ErrTerminating = errors.New("waiting for a deletion to finish")

// ErrBadReply stands in for decoding errors, which could quote the reply.
var ErrBadReply = errors.New("the server's reply is not a Kubernetes object")

// A Refusal is a server's error with advice on what to do about it.
type Refusal struct {
	// Advice quotes nothing from the object, so it may be shown for a Secret too.
	Advice string
	// Err may quote the object.
	Err error
}

func (r *Refusal) Error() string { return r.Advice + ": " + r.Err.Error() }

func (r *Refusal) Unwrap() error { return r.Err }

// classify turns the error of a create or an apply into what this package promises.
func (c Client) classify(err error) error {
	if isUnknownPath(err) {
		c.connection.Discovery.Forget(c.object.Kind.GroupVersion())
		return &meta.NoKindMatchError{GroupKind: c.object.Kind.GroupKind()}
	}
	return err
}

// isUnknownPath tells a kind that is not served from a missing Namespace or
// role, which a server names in its answer.
func isUnknownPath(err error) bool {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) {
		return false
	}
	details := refusal.ErrStatus.Details
	return details == nil || details.Name == "" || apierrors.IsUnexpectedServerError(err)
}
