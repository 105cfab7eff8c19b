package object

import (
	"bytes"
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/internal/manifest"
)

func parse(t *testing.T, text string) *manifest.Object {
	t.Helper()
	bundle, err := manifest.Parse(map[string][]byte{"test": []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return &bundle.Objects[0]
}

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return converted
}

func toMap(t *testing.T, text string) map[string]any {
	t.Helper()
	content, err := decode(toJSON(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func encoded(t *testing.T, content map[string]any) string {
	t.Helper()
	text, err := json.Marshal(content)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// toFields reads managed fields that are written as YAML. An empty text has none.
func toFields(t *testing.T, text string) *fieldpath.Set {
	t.Helper()
	fields := fieldpath.NewSet()
	if text == "" {
		return fields
	}
	if err := fields.FromJSON(bytes.NewReader(toJSON(t, text))); err != nil {
		t.Fatal(err)
	}
	return fields
}

func entryOf(t *testing.T, manager string, operation metav1.ManagedFieldsOperationType, fields string) metav1.ManagedFieldsEntry {
	t.Helper()
	return metav1.ManagedFieldsEntry{Manager: manager, Operation: operation, FieldsV1: metav1.NewFieldsV1(string(toJSON(t, fields)))}
}
