package manifest

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v2"
	yamltree "go.yaml.in/yaml/v3"
)

// readYAML decodes a part with the library that kubectl and stock use,
// so that yes, 010 and << mean what they mean there. Each step before that
// bounds the memory that the next one takes.
func (p *parser) readYAML(part []byte) ([]*node, *Error) {
	part, marksHidden, err := hideMarks(part)
	if err != nil {
		return nil, &Error{Problem: err.Error()}
	}
	found, err := outlineOf(part)
	part, unquotedMarked := markUnquoted(part, found.unquotedReferences)
	if unquotedMarked {
		found, err = outlineOf(part) // The offsets have moved.
	}
	if err != nil {
		return nil, &Error{Problem: err.Error()}
	}
	respelled := respellJSONStrings(part, found.doubleQuoted)
	if !bytes.Equal(respelled, part) {
		p.beyondStock(hasJSONOnlyText)
	}
	if fault := p.vetYAML(respelled); fault != nil {
		return nil, fault
	}

	var value any
	if err := yaml.Unmarshal(respelled, &value); err != nil {
		return nil, syntaxError(respelled, err)
	}
	document, err := yamlConverter{marksHidden: marksHidden, unquotedMarked: unquotedMarked}.convert(value, 0)
	if err != nil {
		return nil, &Error{Problem: err.Error()}
	}
	if document.isNull() {
		return nil, nil
	}
	return []*node{document}, nil
}

// vetYAML looks at the syntax tree, where aliases are not yet expanded, for
// what the conversion to JSON would choke on or drop without a word.
func (p *parser) vetYAML(part []byte) *Error {
	decoder := yamltree.NewDecoder(bytes.NewReader(part))
	var document, next yamltree.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return syntaxError(part, err)
	}
	if err := decoder.Decode(&next); err == nil {
		return &Error{Line: next.Line, Problem: "another document follows with no --- on a line of its own; check the line endings"}
	} else if !errors.Is(err, io.EOF) {
		return syntaxError(part, err)
	}

	if line := repeatedKind(document.Content[0]); line > 0 {
		return &Error{Line: line, Problem: "kind is given twice; is a --- line missing?"}
	}
	expanded := anchorSizes{}.sizeOf(document.Content[0])
	p.aliasBudget -= expanded.aliasBytes
	p.nodesLeft -= expanded.nodes
	switch {
	case p.aliasBudget < 0:
		return &Error{Problem: errAliasesTooBig.Error()}
	case expanded.nodes > MaxYAMLNodes:
		return &Error{Problem: errYAMLTooBig.Error()}
	case p.nodesLeft < 0:
		return &Error{Problem: errTooManyNodes.Error()}
	}
	return nil
}

// repeatedKind finds two objects run together, of which the last would win.
func repeatedKind(root *yamltree.Node) (line int) {
	seen := false
	for i := 0; root.Kind == yamltree.MappingNode && i < len(root.Content); i += 2 {
		if key := root.Content[i]; key.Value == "kind" {
			if seen {
				return key.Line
			}
			seen = true
		}
	}
	return 0
}
