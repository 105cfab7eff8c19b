package problem

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tether/tether/controllers/resourceset/internal/object"
)

func TestExcerptKeepsBothEndsOnOneLine(t *testing.T) {
	got := Excerpt("spec.selector:\n\x1b" + strings.Repeat("é ", 1000) + "\tfield is immutable")
	if !strings.HasPrefix(got, "spec.selector: é") || !strings.HasSuffix(got, "é field is immutable") || len([]rune(got)) > 303 {
		t.Errorf("got %q", got)
	}
}

func TestExplainQuotesNoConfidentialValue(t *testing.T) {
	invalid := apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "s", field.ErrorList{field.Invalid(field.NewPath("data"), "hunter2", "is wrong")})
	for name, err := range map[string]error{"plain": invalid, "with advice": &object.Refusal{Advice: "mend it", Err: invalid}} {
		if got := Explain(err, true); strings.Contains(got, "hunter2") || !strings.Contains(got, "data") {
			t.Errorf("%s: a confidential object gives %q", name, got)
		}
		if got := Explain(err, false); !strings.Contains(got, "hunter2") {
			t.Errorf("%s: an ordinary object gives %q", name, got)
		}
	}
}
