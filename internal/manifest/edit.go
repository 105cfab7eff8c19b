package manifest

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
)

// Merge returns base with over laid on it, as a JSON merge patch: mappings
// merge, a null removes its key, and anything else is taken whole from over.
// Both objects must have the same Kind.
func Merge(base, over *Object) *Object {
	merged := newObject(over.Kind, mergeNodes(decode(base), decode(over)))
	return &merged
}

// mergeNodes accepts a nil base.
func mergeNodes(base, over *node) *node {
	if !over.isMapping() {
		return over
	}
	var rest []*node
	if base.isMapping() {
		rest = base.children
	}
	merged := &node{is: mappingNode, key: over.key}
	for _, child := range over.children {
		for len(rest) > 0 && rest[0].key < child.key {
			merged.children = append(merged.children, rest[0])
			rest = rest[1:]
		}
		var replaced *node
		if len(rest) > 0 && rest[0].key == child.key {
			replaced = rest[0]
			rest = rest[1:]
		}
		if !child.isNull() {
			merged.children = append(merged.children, mergeNodes(replaced, child))
		}
	}
	merged.children = append(merged.children, rest...)
	return merged
}

// WithName returns a copy that has metadata.name, and no metadata.generateName.
func (o *Object) WithName(name string) *Object {
	body := decode(o)
	body.get("metadata").set(newString("name", name))
	body.get("metadata").remove("generateName")
	named := newObject(o.Kind, body)
	named.Confidential = o.Confidential
	return &named
}

// WithLabel returns a copy that has a label, in place of any with that key. It
// runs for each object in each cluster, so it edits the JSON without decoding it.
func (o *Object) WithLabel(key, value string) *Object {
	labelled := *o
	labelled.JSON = spliceString(o.JSON, 0, []string{"metadata", "labels", key}, value)
	labelled.Digest = sha256.Sum256(labelled.JSON)
	return &labelled
}

// WithNamespace returns a copy that has metadata.namespace.
func (o *Object) WithNamespace(namespace string) *Object {
	placed := *o
	placed.Namespace = namespace
	placed.JSON = spliceString(o.JSON, 0, []string{"metadata", "namespace"}, namespace)
	placed.Digest = sha256.Sum256(placed.JSON)
	return &placed
}

// spliceString returns canonical JSON with a string set at a path, which leads
// from the value that starts at the given offset.
func spliceString(data []byte, at int, path []string, value string) []byte {
	if len(path) == 0 || data[at] == 'n' { // Only null starts with n.
		return slices.Concat(data[:at], appendNode(nil, nest(path, value)), data[valueEnd(data, at):])
	}
	if data[at] != '{' {
		return data // The server will say that it expects a mapping here.
	}

	at++
	for data[at] != '}' {
		if data[at] == ',' {
			at++
		}
		colon := stringEnd(data, at)
		switch strings.Compare(unquote(data[at:colon]), path[0]) {
		case 0:
			return spliceString(data, colon+1, path[1:], value)
		case 1:
			entry := appendChildren(nil, nest(path, value))
			return slices.Concat(data[:at], entry, []byte(","), data[at:])
		}
		at = valueEnd(data, colon+1)
	}

	var entry []byte
	if data[at-1] != '{' {
		entry = append(entry, ',')
	}
	return slices.Concat(data[:at], appendChildren(entry, nest(path, value)), data[at:])
}

// nest returns the mappings that lead along a path to a string.
func nest(path []string, value string) *node {
	n := newString("", value)
	for _, key := range slices.Backward(path) {
		n.key = key
		n = &node{is: mappingNode, children: []*node{n}}
	}
	return n
}

// valueEnd returns the offset after the value of a mapping's entry.
func valueEnd(data []byte, at int) int {
	for depth := 0; depth > 0 || (data[at] != ',' && data[at] != '}'); at++ {
		switch data[at] {
		case '"':
			at = stringEnd(data, at) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
	return at
}

// stringEnd returns the offset after the string whose opening quote is at the given one.
func stringEnd(data []byte, at int) int {
	for at++; data[at] != '"'; at++ {
		if data[at] == '\\' {
			at++
		}
	}
	return at + 1
}

func unquote(quoted []byte) string {
	if !slices.Contains(quoted, '\\') {
		return string(quoted[1 : len(quoted)-1])
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // appendString wrote it.
	return text
}
