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

// Masking says which values a diff hides.
type Masking int8

// The Maskings.
const (
	MaskNothing Masking = iota
	// MaskReplaced hides the values of the earlier version that the later one changes or removes.
	MaskReplaced
	MaskAll
)

// Unified compares two objects in JSON, as YAML. It returns "" if they are alike. before may be nil.
func Unified(before, after []byte, masking Masking) (string, error) {
	versions := []json.RawMessage{withoutServerFields(before), withoutServerFields(after)}
	switch masking {
	case MaskNothing:
	case MaskReplaced:
		versions[0] = masker{mark: "(before)", showsEqual: true}.mask(versions[0], versions[1], 0)
	case MaskAll:
		versions[0], versions[1] = masker{mark: "(before)"}.mask(versions[0], versions[1], 0), masker{mark: "(after)"}.mask(versions[1], versions[0], 0)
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
	hidden := masker{}.mask(object, nil, 0)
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

type masker struct {
	// mark is put on the values that differ from the other version's.
	mark string
	// showsEqual leaves the others as they are.
	showsEqual bool
}

// mask hides the values of an object, but its type.
func (m masker) mask(value, other json.RawMessage, depth int) (masked json.RawMessage) {
	var fields, otherFields jsonFields
	var items, otherItems []json.RawMessage
	switch {
	case value == nil:
	case json.Unmarshal(value, &fields) == nil:
		_ = json.Unmarshal(other, &otherFields) // If it is of another type, all differs.
		for name := range maps.Keys(fields) {
			if depth > 0 || name != "apiVersion" && name != "kind" {
				fields[name] = m.mask(fields[name], otherFields[name], depth+1)
			}
		}
		masked, _ = json.Marshal(fields)
	case json.Unmarshal(value, &items) == nil:
		_ = json.Unmarshal(other, &otherItems)
		otherItems = append(otherItems, make([]json.RawMessage, len(items))...)
		for i := range items {
			items[i] = m.mask(items[i], otherItems[i], depth+1)
		}
		masked, _ = json.Marshal(items)
	case m.showsEqual && bytes.Equal(value, other):
		masked = value
	case other == nil || bytes.Equal(value, other):
		masked = json.RawMessage(`"***"`)
	default:
		masked = json.RawMessage(`"*** ` + m.mark + `"`)
	}
	return masked
}
