package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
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

	lastLine := text[bytes.LastIndexByte(text, '\n')+1:]
	if len(lastLine) > 0 && len(lastLine)%stockBufferBytes == 0 && !stockSeesArray {
		p.beyondStock(fmt.Sprintf("ends in a line of %d bytes with no line break", len(lastLine)))
	}
	text = bytes.TrimLeft(text, byteOrderMark)
	if markedSeparator.Match(text) {
		p.beyondStock(hasInnerMarkText)
		text = markedSeparator.ReplaceAll(text, []byte("\n---"))
	}

	// The YAML reader drops a last line that has no line break, if it ends exactly
	// where the reader's buffer does.
	if len(lastLine) > 0 {
		text = append(text, '\n')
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
		if p.endOfPart != nil {
			p.endOfPart(part)
		}
		line += bytes.Count(part, []byte("\n")) + 1
	}
}

// readPart returns each document in a part that has content.
func (p *parser) readPart(part []byte) ([]*node, *Error) {
	p.documents++
	if p.documents > MaxDocuments {
		return nil, &Error{Problem: errTooManyDocuments.Error()}
	}
	part = bytes.TrimLeft(part, byteOrderMark)
	if markedLine.Match(part) {
		p.beyondStock(hasInnerMarkText)
		part = markedLine.ReplaceAll(part, []byte("\n"))
	}

	documents, err := p.readJSON(part)
	if limit, passed := errors.AsType[limitError](err); passed {
		return nil, &Error{Problem: limit.Error()}
	}
	if err == nil {
		if len(documents) > 1 {
			p.beyondStock("has JSON documents with no --- between them")
		}
		// Stock reads an array as JSON, and an object as YAML.
		if len(documents) == 1 && documents[0].isMapping() && hasJSONOnly(part) {
			p.beyondStock(hasJSONOnlyText)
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
