package resourceset

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tether/tether/remote"
)

// A cause decides a condition's reason. Of several, the lowest does.
type cause int8

const (
	noCause cause = iota
	wrongSecretType
	badSelector
	sourceUnreadable
	sourceMissing
	sourceInvalid
	applyFailed
	notConnected
)

// blocksSet reports whether a set with this fault delivers none of its sources.
func (c cause) blocksSet() bool { return c == wrongSecretType || c == sourceUnreadable }

// A fault is why something is not applied. Its text is fit for a condition.
// The zero fault is none.
type fault struct {
	cause cause
	text  string
}

func faultf(cause cause, format string, args ...any) fault {
	return fault{cause: cause, text: fmt.Sprintf(format, args...)}
}

// explain words a workload cluster's answer about one object. An API server
// quotes the values that it refuses, so of a confidential object only the
// status and the names of the fields are kept.
func explain(err error, confidential bool) string {
	var refusal apierrors.APIStatus
	switch {
	case meta.IsNoMatchError(err):
		return "the cluster does not serve this kind at this version"
	case !errors.As(err, &refusal) || remote.Broken(err):
		return excerpt(remote.Explain(err))
	case !confidential:
		return excerpt(err.Error())
	}
	var fields []string
	if details := refusal.Status().Details; details != nil {
		for _, cause := range details.Causes {
			// For a patch that does not decode, this "field" is the request body.
			if cause.Field != "" && cause.Field != "patch" && !slices.Contains(fields, cause.Field) {
				fields = append(fields, cause.Field)
			}
		}
	}
	if len(fields) == 0 {
		return remote.Explain(err)
	}
	return excerpt(remote.Explain(err) + " about " + strings.Join(fields, ", "))
}

// excerpt fits another program's text on one line. It cuts from the middle,
// since a validation error names the field first and the rule last.
func excerpt(text string) string {
	const head, tail = 200, 100
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) <= head+tail {
		return string(line)
	}
	return string(line[:head]) + " … " + string(line[len(line)-tail:])
}
