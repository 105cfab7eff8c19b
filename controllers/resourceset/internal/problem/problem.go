// Package problem describes why something is not applied, in words that are fit
// for a condition: short, on one line, and with no value from a Secret.
package problem

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/remote"
)

// MaxExamples is how many clusters, sources or objects one message names.
const MaxExamples = 3

// A Cause decides a condition's reason. Of several, the lowest does.
type Cause int8

// The causes. None is also the cause of a wait that is no failure.
const (
	None Cause = iota
	WrongSecretType
	InvalidSelector
	SourceUnreadable
	SourceMissing
	SourceInvalid
	// InvalidAnnotation means that an annotation which shapes the objects has a bad value.
	InvalidAnnotation
	// ValueMissing means that a reference cannot be substituted on one cluster.
	ValueMissing
	// ValuePending is ValueMissing on a cluster that is still being provisioned.
	ValuePending
	// SetNotWritable means that the management cluster refused a write to the ClusterResourceSet.
	SetNotWritable
	ApplyFailed
	NotConnected
)

// A Problem is why something is not applied. The zero Problem is none.
type Problem struct {
	Cause   Cause
	Message string
}

// Newf returns a Problem with a formatted message.
func Newf(cause Cause, format string, args ...any) Problem {
	return Problem{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

// Explain describes a server's answer about one object. An API server quotes the
// values that it refuses, so for a confidential object only the status and the
// names of the fields are kept.
func Explain(err error, confidential bool) string {
	if refusal, hasAdvice := errors.AsType[*object.Refusal](err); hasAdvice {
		return Explain(refusal.Err, confidential) + "; " + refusal.Advice
	}
	var status apierrors.APIStatus
	switch {
	case meta.IsNoMatchError(err):
		return "the cluster does not serve this kind at this version"
	case !errors.As(err, &status) || remote.Broken(err):
		return Excerpt(remote.Explain(err))
	case !confidential:
		return Excerpt(err.Error())
	}
	fields := refusedFields(status)
	if len(fields) == 0 {
		return remote.Explain(err)
	}
	return Excerpt(remote.Explain(err) + " about " + strings.Join(fields, ", "))
}

func refusedFields(status apierrors.APIStatus) (fields []string) {
	details := status.Status().Details
	if details == nil {
		return nil
	}
	for _, cause := range details.Causes {
		// For a patch that does not decode, this "field" is the request body.
		if cause.Field != "" && cause.Field != "patch" && !slices.Contains(fields, cause.Field) {
			fields = append(fields, cause.Field)
		}
	}
	return fields
}

// List joins the first few names, and counts the rest.
func List(names []string) string {
	const maxNames = 10
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
}

// Excerpt fits another program's text on one line. It cuts from the middle,
// since a validation error names the field first and the rule last.
func Excerpt(text string) string {
	const head, tail = 200, 100
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) <= head+tail {
		return string(line)
	}
	return string(line[:head]) + " … " + string(line[len(line)-tail:])
}
