package object

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrTerminating means that the manifest is not applied because the object, its
// Namespace or its CRD is being deleted. The caller should wait and try again.
// Test for it with errors.Is. The text of such an error quotes nothing from the object.
var ErrTerminating = errors.New("waiting for a deletion to finish")

var (
	errObjectTerminating     = fmt.Errorf("%w: the object is terminating", ErrTerminating)
	errNamespaceTerminating  = fmt.Errorf("%w: its Namespace is terminating", ErrTerminating)
	errDefinitionTerminating = fmt.Errorf("%w: its CustomResourceDefinition is terminating", ErrTerminating)
	errStillRecreating       = fmt.Errorf("%w: it is being recreated, and the old object is not gone yet", ErrTerminating)
)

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

const adviceNoApply = "the server does not support server-side apply, which the strategy Reconcile needs; use ApplyOnce for this cluster"

const adviceQuote = "put the value in quotes, since YAML reads a bare 8080 as a number, and y, no or on as a boolean"

// classify turns the error of a create or an apply into what this package promises.
func (c Client) classify(err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return errNamespaceTerminating
	case isDefinitionTerminating(err):
		return errDefinitionTerminating
	case wantsString(err):
		return &Refusal{Advice: adviceQuote, Err: err}
	case isUnknownPath(err):
		c.connection.Discovery.Forget(c.object.Kind.GroupVersion())
		return &meta.NoKindMatchError{GroupKind: c.object.Kind.GroupKind()}
	}
	return err
}

// isUnknownPath tells a kind that is not served from a missing Namespace or
// role, which a server names in its answer.
func isUnknownPath(err error) bool {
	if !apierrors.IsNotFound(err) {
		return false
	}
	details := statusOf(err).Details
	return details == nil || details.Name == "" || apierrors.IsUnexpectedServerError(err)
}

// API servers have no code or cause for the refusals below, only a message.

func isDefinitionTerminating(err error) bool {
	refused := apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
	return refused && strings.Contains(statusOf(err).Message, "custom resource definition is terminating")
}

// isNameTerminating reports whether a create found a terminating object under its name.
func isNameTerminating(err error) bool {
	return apierrors.IsAlreadyExists(err) && strings.HasPrefix(statusOf(err).Message, "object is being deleted")
}

// notAString matches the wording of an apply, and then that of a create.
var notAString = regexp.MustCompile(`expected string, got &value\.valueUnstructured\{Value:(true|false|-?\d)|cannot unmarshal (bool|number) into Go .* of type string`)

// wantsString reports whether a field that takes a string was given a boolean or a number.
func wantsString(err error) bool { return notAString.MatchString(statusOf(err).Message) }

// hasDuplicateKeys reports whether server-side apply refused a list with two
// items of one key. Older servers also refuse a live object that has one.
func hasDuplicateKeys(err error) bool {
	message := statusOf(err).Message
	return strings.Contains(message, "failed to create typed") && strings.Contains(message, "duplicate entries for key")
}

var (
	immutableWording = regexp.MustCompile(`(?i)immutable|may not (be )?change|cannot (be )?change|updates to .* are forbidden|oldSelf`)
	// usersText matches a quoted name or value, and a map key in a field's path.
	usersText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b\[[^\]\s]*\]`)
)

// saysImmutable reads only the server's own words, so that an object is not
// deleted because its name or one of its values is "immutable".
func saysImmutable(message string) bool {
	return immutableWording.MatchString(usersText.ReplaceAllString(message, ""))
}

func changesImmutableField(err error) bool {
	return apierrors.IsInvalid(err) && saysImmutable(statusOf(err).Message)
}

// causesOf lists the fields that a server found invalid.
func causesOf(err error) []metav1.StatusCause {
	if details := statusOf(err).Details; details != nil && apierrors.IsInvalid(err) {
		return details.Causes
	}
	return nil
}

// statusOf is the zero Status if err is not a server's answer.
func statusOf(err error) metav1.Status {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return answer.ErrStatus
	}
	return metav1.Status{}
}
