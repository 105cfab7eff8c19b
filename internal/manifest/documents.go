package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	yamltree "go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// readValue splits text at "---" lines as kubectl does, and reads each part.
// stored is the value before it was decoded to text.
func (p *parser) readValue(text, stored []byte) *Error {
	if len(stored) < stockMinimumBytes {
		p.beyondStock(fmt.Sprintf("is shorter than %d bytes", stockMinimumBytes))
	} else if !bytes.HasSuffix(stored, text) {
		p.beyondStock("is not UTF-8")
	}
	stockSeesArray := bytes.HasPrefix(bytes.TrimSpace(stored[:min(len(stored), stockMinimumBytes)]), []byte("["))
	if stockSeesArray && !json.Valid(stored) {
		p.beyondStock("starts with [ but is not one JSON array")
	}

	parts := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for document, line := 1, 1; ; {
		part, err := parts.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return &Error{Document: document, Line: line, Problem: "a --- line has text after it"}
		}
		values, fault := p.readPart(part)
		if fault != nil {
			fault.Document, fault.Line = document, line+max(fault.Line-1, 0)
			return fault
		}
		for _, value := range values {
			if value.is == listNode && !stockSeesArray {
				p.beyondStock("has an array that does not start the value")
			}
			if err := p.addDocument(value); err != nil {
				return &Error{Document: document, Line: line, Problem: err.Error()}
			}
			document++
		}
		line += bytes.Count(part, []byte("\n")) + 1
	}
}

// readPart returns each document in a part that has content.
func (p *parser) readPart(part []byte) ([]*node, *Error) {
	documents, err := p.readJSON(part)
	if limit, passed := errors.AsType[limitError](err); passed {
		return nil, &Error{Problem: limit.Error()}
	}
	if err == nil {
		if len(documents) > 1 {
			p.beyondStock("has JSON documents with no --- between them")
		}
		return documents, nil
	}
	return p.readYAML(part)
}

var errNotJSON = errors.New("not a stream of JSON objects and arrays")

// readJSON reads a stream of JSON objects and arrays, such as jq prints.
func (p *parser) readJSON(part []byte) ([]*node, error) {
	var documents []*node
	reader := newJSONReader(part, p.nodesLeft)
	for {
		rest := bytes.TrimLeft(part[reader.tokens.InputOffset():], " \t\r\n")
		if len(rest) == 0 {
			p.nodesLeft = reader.nodesLeft
			return documents, nil
		}
		if rest[0] != '{' && rest[0] != '[' {
			return nil, errNotJSON
		}
		document, err := reader.read(0)
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

// readYAML converts a part to JSON with the library that kubectl and stock use,
// so that yes, 010 and << mean what they mean there.
func (p *parser) readYAML(part []byte) ([]*node, *Error) {
	if fault := p.vetYAML(part); fault != nil {
		return nil, fault
	}
	converted, err := yaml.YAMLToJSON(part)
	if err != nil {
		return nil, syntaxError(part, err)
	}
	reader := newJSONReader(converted, p.nodesLeft)
	document, err := reader.read(0)
	if err != nil {
		return nil, &Error{Problem: err.Error()}
	}
	p.nodesLeft = reader.nodesLeft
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
	if p.aliasBudget -= (expansion{}).addedBy(&document); p.aliasBudget < 0 {
		return &Error{Problem: errAliasesTooBig.Error()}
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

// expansion measures aliases without expanding them. It remembers the size of
// each anchor, and stops counting just past the limit so that nothing overflows.
type expansion map[*yamltree.Node]int

const pastAliasLimit = MaxAliasBytes + 1

func (e expansion) addedBy(node *yamltree.Node) int {
	if node.Kind == yamltree.AliasNode {
		return e.sizeOf(node)
	}
	added := 0
	for _, child := range node.Content {
		added = min(added+e.addedBy(child), pastAliasLimit)
	}
	return added
}

func (e expansion) sizeOf(node *yamltree.Node) int {
	if node.Kind == yamltree.AliasNode {
		if _, known := e[node.Alias]; !known {
			e[node.Alias] = pastAliasLimit // What an anchor that holds itself comes to.
			e[node.Alias] = e.sizeOf(node.Alias)
		}
		return e[node.Alias]
	}
	size := len(node.Value) + len(`"",`)
	for _, child := range node.Content {
		size = min(size+e.sizeOf(child), pastAliasLimit)
	}
	return size
}
