// Package diff shows how two versions of an object differ, with confidential values masked.
package diff

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/controllers/resourceset/internal/object"
)

// jsonFields is an object of any kind, with its values as they were written.
type jsonFields map[string]json.RawMessage

// Unified compares two objects in JSON, as YAML. It returns "" if they are alike. before may be nil.
func Unified(before, after []byte, confidential bool) (string, error) {
	versions := []json.RawMessage{withoutServerFields(before), withoutServerFields(after)}
	if confidential {
		versions[0], versions[1] = mask(versions[0], versions[1], "(before)", 0), mask(versions[1], versions[0], "(after)", 0)
	}
	var lines [2][]string
	for i, version := range versions {
		if version != nil {
			text, err := yaml.JSONToYAML(version)
			if err != nil {
				return "", object.ErrBadReply
			}
			lines[i] = slices.Collect(strings.Lines(string(text)))
		}
	}
	return difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines[0], B: lines[1], Context: 3})
}

// withoutServerFields drops what the server keeps for itself, and kubectl's copy of the whole object.
func withoutServerFields(object []byte) json.RawMessage {
	var body, metadata, annotations jsonFields
	if json.Unmarshal(object, &body) != nil || json.Unmarshal(body["metadata"], &metadata) != nil || metadata == nil {
		return object
	}
	for _, name := range []string{"managedFields", "resourceVersion", "uid", "generation", "creationTimestamp"} {
		delete(metadata, name)
	}
	if json.Unmarshal(metadata["annotations"], &annotations) == nil {
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		metadata["annotations"], _ = json.Marshal(annotations)
	}
	delete(body, "status")
	body["metadata"], _ = json.Marshal(metadata)
	encoded, _ := json.Marshal(body) // It was JSON before.
	return encoded
}

// Masked hides every value of an object in JSON, but its type and its name.
func Masked(object []byte) []byte {
	var plain, masked struct{ Metadata jsonFields }
	var body jsonFields
	hidden := mask(object, nil, "", 0)
	if json.Unmarshal(object, &plain) != nil || json.Unmarshal(hidden, &masked) != nil || json.Unmarshal(hidden, &body) != nil {
		return hidden
	}
	for _, name := range []string{"name", "namespace"} {
		if value, has := plain.Metadata[name]; has {
			masked.Metadata[name] = value
		}
	}
	body["metadata"], _ = json.Marshal(masked.Metadata)
	named, _ := json.Marshal(body) // It was JSON before.
	return named
}

// mask hides every value but the object's type, and marks those that differ from the other version's.
func mask(value, other json.RawMessage, mark string, depth int) (masked json.RawMessage) {
	var fields, otherFields jsonFields
	var items, otherItems []json.RawMessage
	switch {
	case value == nil:
	case json.Unmarshal(value, &fields) == nil:
		_ = json.Unmarshal(other, &otherFields) // If it is of another type, all differs.
		for name := range maps.Keys(fields) {
			if depth > 0 || name != "apiVersion" && name != "kind" {
				fields[name] = mask(fields[name], otherFields[name], mark, depth+1)
			}
		}
		masked, _ = json.Marshal(fields)
	case json.Unmarshal(value, &items) == nil:
		_ = json.Unmarshal(other, &otherItems)
		otherItems = append(otherItems, make([]json.RawMessage, len(items))...)
		for i := range items {
			items[i] = mask(items[i], otherItems[i], mark, depth+1)
		}
		masked, _ = json.Marshal(items)
	case other == nil || bytes.Equal(value, other):
		masked = json.RawMessage(`"***"`)
	default:
		masked = json.RawMessage(`"*** ` + mark + `"`)
	}
	return masked
}
