package machinedeployment

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestOnlyUnknownFieldsOfTheSpecAreUnsupported(t *testing.T) {
	tests := []struct {
		name      string
		json      string
		wantField string
	}{
		{name: "in the status", json: `{"spec":{"replicas":1},"status":{"future":1}}`},
		{name: "in the spec", json: `{"spec":{"template":{"spec":{"future":1}}}}`, wantField: "spec.template.spec.future"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var md deployment
			if err := json.Unmarshal([]byte(test.json), &md); err != nil {
				t.Fatal(err)
			}
			got := unsupportedFeature(&md, nil, nil)
			if (got == "") != (test.wantField == "") || !strings.Contains(got, test.wantField) {
				t.Errorf("got %q, want the field %q", got, test.wantField)
			}
		})
	}
}
