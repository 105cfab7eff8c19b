package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strings"
)

type nodeType uint8

const (
	nullNode nodeType = iota
	boolNode
	numberNode
	stringNode
	listNode
	mappingNode
)

// A node is a JSON value. It takes a fraction of the memory of Go's maps,
// which matters for a source that is made of tiny mappings.
type node struct {
	is nodeType
	// unquoted is set for a string that starts with a reference, and is a plain scalar in YAML.
	unquoted bool
	// key is set if the node is in a mapping.
	key string
	// text is the content of a string, or the canonical form of another scalar.
	text string
	// children are a list's items, or a mapping's values in the order of their keys.
	children []*node
}

func newString(key, text string) *node { return &node{is: stringNode, key: key, text: text} }

func (n *node) isNull() bool    { return n == nil || n.is == nullNode }
func (n *node) isMapping() bool { return n != nil && n.is == mappingNode }

// all yields a node and everything in it, each parent before its children.
func (n *node) all() iter.Seq[*node] {
	return func(yield func(*node) bool) { n.walk(yield) }
}

func (n *node) walk(yield func(*node) bool) (more bool) {
	return yield(n) && !slices.ContainsFunc(n.children, func(child *node) bool { return !child.walk(yield) })
}

func (n *node) search(key string) (at int, found bool) {
	return slices.BinarySearchFunc(n.children, key, func(child *node, key string) int { return strings.Compare(child.key, key) })
}

// get returns nil unless n is a mapping that has the key.
func (n *node) get(key string) *node {
	if !n.isMapping() {
		return nil
	}
	if at, found := n.search(key); found {
		return n.children[at]
	}
	return nil
}

// getString returns "" unless n is a mapping that has a string at the key.
func (n *node) getString(key string) string {
	if child := n.get(key); child != nil && child.is == stringNode {
		return child.text
	}
	return ""
}

func (n *node) set(child *node) {
	if at, found := n.search(child.key); found {
		n.children[at] = child
	} else {
		n.children = slices.Insert(n.children, at, child)
	}
}

func (n *node) remove(key string) {
	if at, found := n.search(key); found {
		n.children = slices.Delete(n.children, at, at+1)
	}
}

// sortKeys orders a mapping. Of a repeated key it keeps the last value, as kubectl does.
func (n *node) sortKeys() {
	slices.Reverse(n.children)
	slices.SortStableFunc(n.children, func(a, b *node) int { return strings.Compare(a.key, b.key) })
	n.children = slices.CompactFunc(n.children, func(a, b *node) bool { return a.key == b.key })
}

// A jsonReader builds nodes, and stops as soon as the input passes a limit.
type jsonReader struct {
	tokens    *json.Decoder
	nodesLeft int
}

func newJSONReader(data []byte, nodesLeft int) *jsonReader {
	tokens := json.NewDecoder(bytes.NewReader(data))
	tokens.UseNumber()
	return &jsonReader{tokens: tokens, nodesLeft: nodesLeft}
}

// decode reads back an object's JSON, which has passed the limits before.
func decode(o *Object) *node {
	root, err := newJSONReader(o.JSON, math.MaxInt).read(0)
	if err != nil {
		panic(fmt.Sprintf("the JSON of %s was not made by package manifest: %v", o, err))
	}
	return root
}

// read returns the next value, which is inside depth mappings and lists.
func (r *jsonReader) read(depth int) (*node, error) {
	token, err := r.tokens.Token()
	if err != nil {
		return nil, err
	}
	r.nodesLeft--
	if r.nodesLeft < 0 {
		return nil, errTooManyNodes
	}
	switch token := token.(type) {
	case json.Delim:
		return r.readCollection(token, depth+1)
	case string:
		return &node{is: stringNode, text: token}, nil
	case json.Number:
		text, err := canonicalNumber(token)
		return &node{is: numberNode, text: text}, err
	case bool:
		return &node{is: boolNode, text: fmt.Sprint(token)}, nil
	default:
		return &node{is: nullNode, text: "null"}, nil
	}
}

func (r *jsonReader) readCollection(opening json.Delim, depth int) (*node, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	collection := &node{is: listNode}
	if opening == '{' {
		collection.is = mappingNode
	}
	for r.tokens.More() {
		child, err := r.read(depth)
		if err != nil {
			return nil, err
		}
		if collection.isMapping() {
			key := child.text
			child, err = r.read(depth)
			if err != nil {
				return nil, err
			}
			child.key = key
		}
		collection.children = append(collection.children, child)
	}
	if _, err := r.tokens.Token(); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	if collection.isMapping() {
		collection.sortKeys()
	}
	return collection, nil
}
