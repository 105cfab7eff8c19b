package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/client-go/rest"
)

// MaxSubstitutedBytes is how much the values may add to one object. An API server
// takes no larger request.
const MaxSubstitutedBytes = 3 << 20

// A Template is a manifest with references, before anything is done to its strings.
type Template struct {
	json []byte
	// unquoted has the place of each string that was written without quotes, counted as by [node.all].
	unquoted []int
}

// HasUnquotedReferences reports whether the template would lose something in JSON.
func (t *Template) HasUnquotedReferences() bool { return len(t.unquoted) > 0 }

// A Value is what a Reference stands for on one cluster.
type Value struct {
	// Text is a string's content, or the JSON of anything else.
	Text string
	// IsJSON is false for a string.
	IsJSON       bool
	Confidential bool
}

// A Lookup returns the value of a reference. Its error must not quote a value.
type Lookup func(Reference) (Value, error)

// templateOf returns nil for a document that substitution would not change.
func templateOf(body *node) *Template {
	var t Template
	found, place := false, 0
	for n := range body.all() {
		found = found || hasReferenceOrEscape(n.text) || hasReferenceOrEscape(n.key)
		if n.unquoted {
			t.unquoted = append(t.unquoted, place)
		}
		place++
	}
	if !found {
		return nil
	}
	t.json = bytes.Clone(appendNode(nil, body))
	return &t
}

func markAt(body *node, unquoted []int) {
	place := 0
	for n := range body.all() {
		_, listed := slices.BinarySearch(unquoted, place)
		n.unquoted = listed && n.is == stringNode
		place++
	}
}

// Written returns JSON that parses to the same object, with any references as they were written.
func (o *Object) Written() []byte {
	if o.Template != nil {
		return o.Template.json
	}
	return o.JSON
}

// Substitute returns the object with a value in place of each reference. It works on the
// strings of the parsed document, so no value can add a field, whatever it holds. An
// unquoted string that is one reference and nothing else takes the type of the value.
func (o *Object) Substitute(lookup Lookup) (*Object, error) {
	if o.Template == nil {
		return o, nil
	}
	body := decode(&Object{Kind: o.Kind, Name: o.Name, JSON: o.Template.json})
	markAt(body, o.Template.unquoted)
	if err := checkNamesArePublic(body.get("metadata"), lookup); err != nil {
		return nil, err
	}
	s := substitution{lookup: lookup, bytesLeft: MaxSubstitutedBytes}
	if err := s.apply(body); err != nil {
		return nil, err
	}
	if err := validateMetadata(body.get("metadata"), rest.IsValidPathSegmentName); err != nil {
		return nil, fmt.Errorf("with this cluster's values, %w", err)
	}
	if o.IsSecret() {
		foldStringData(body)
	}
	substituted := newObject(o.Kind, body)
	substituted.Confidential = s.confidential
	return &substituted, nil
}

// checkNamesArePublic keeps a Secret's values out of what conditions and logs show of an object.
func checkNamesArePublic(metadata *node, lookup Lookup) error {
	for _, key := range []string{"name", "generateName", "namespace"} {
		for _, reference := range ReferencesIn(metadata.getString(key)) {
			if value, err := lookup(reference); err == nil && value.Confidential {
				return fmt.Errorf("metadata.%s cannot hold %s, which comes from a Secret", key, reference)
			}
		}
	}
	return nil
}

type substitution struct {
	lookup       Lookup
	bytesLeft    int
	confidential bool
}

func (s *substitution) apply(n *node) (err error) {
	switch {
	case n.unquoted && leadingReference.FindString(n.text) == n.text && n.text != "":
		return s.replaceWhole(n)
	case n.is == stringNode && strings.Contains(n.text, referenceStart):
		n.text, err = Expand(n.text, func(reference Reference) (string, error) {
			value, err := s.valueOf(reference)
			return value.Text, err
		})
		return err
	}
	for _, child := range n.children {
		if strings.Contains(child.key, referenceStart) {
			if child.key, err = Expand(child.key, refuseInKey); err != nil {
				return err
			}
		}
		if err := s.apply(child); err != nil {
			return err
		}
	}
	if n.isMapping() {
		n.sortKeys()
	}
	return nil
}

func refuseInKey(reference Reference) (string, error) {
	return "", fmt.Errorf("%s is in a key, and only values are substituted; write $${ to keep it as text", reference)
}

func (s *substitution) replaceWhole(n *node) error {
	reference := parseReference(n.text)
	value, err := s.valueOf(reference)
	if err != nil || !value.IsJSON {
		n.text = value.Text
		return err
	}
	typed, err := newJSONReader([]byte(value.Text), MaxNodes).read(0)
	if err != nil {
		return fmt.Errorf("%s cannot be read: %w", reference, err)
	}
	for part := range typed.all() {
		if part.isMapping() {
			return fmt.Errorf("%s would add fields; name one of them with a dot, or put the reference in quotes to get JSON text", reference)
		}
	}
	typed.key = n.key
	*n = *typed
	return nil
}

func (s *substitution) valueOf(reference Reference) (Value, error) {
	value, err := s.lookup(reference)
	s.bytesLeft -= len(value.Text)
	switch {
	case err != nil:
		return Value{}, err
	case s.bytesLeft < 0:
		return Value{}, fmt.Errorf("the values add more than the limit of %d MiB to one object", MaxSubstitutedBytes>>20)
	case !utf8.ValidString(value.Text):
		return Value{}, fmt.Errorf("%s is not UTF-8 text; store it encoded in base64", reference)
	}
	s.confidential = s.confidential || value.Confidential
	return value, nil
}
