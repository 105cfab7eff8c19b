// Package manifest reads the values of a ConfigMap or Secret as Kubernetes objects.
package manifest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// stockMinimumBytes is how far stock reads to tell JSON from YAML. It fails on less.
	stockMinimumBytes = 32
	// stockBufferBytes is the size of the buffer through which stock reads lines.
	stockBufferBytes = 4096
)

// A Bundle is the content of one source.
type Bundle struct {
	// Objects are in the order in which to apply them.
	Objects []Object
	// BeyondStock describes the first form in use that stock Cluster API cannot
	// read. It is empty if there is none.
	BeyondStock string
	// EmptyKey is the first key that yields no object, as a failed template
	// leaves one: blank, only comments, null or an empty list.
	EmptyKey string
	// Lookalike is the first text that looks like a reference and is none, such as
	// ${cluster.podCidr}. It quotes the source.
	Lookalike string
}

// Error says where a source does not parse, and why.
type Error struct {
	Key string
	// Document counts the documents that have content, from 1. Line is a line
	// of the value. Both are 0 if the fault is in the value as a whole.
	Document, Line int
	// Problem quotes nothing from the source.
	Problem string
	// Detail may quote the source, so it is not for a Secret's errors.
	Detail string
}

func (e *Error) Error() string {
	if e.Document == 0 {
		return fmt.Sprintf("key %s: %s", e.Key, e.Problem)
	}
	return fmt.Sprintf("key %s, document %d (line %d): %s", e.Key, e.Document, e.Line, e.Problem)
}

// ErrEmpty means that a source has no keys, or only blank values.
var ErrEmpty = errors.New("data is empty")

// Hash is the hash that stock Cluster API records for a source in a binding.
func Hash(values map[string][]byte) string {
	sum := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		sum.Write(values[key])
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// Parse reads every value, in the order of the keys. It returns all of the
// objects, or else [ErrEmpty] or an [*Error].
func Parse(values map[string][]byte) (Bundle, error) {
	p := newParser()
	blank := true
	for _, key := range slices.Sorted(maps.Keys(values)) {
		p.key = key
		text, err := p.textOf(values[key])
		if err != nil {
			return Bundle{}, withCompressionAdvice(&Error{Key: key, Problem: err.Error()}, values[key])
		}
		blank = blank && len(bytes.TrimSpace(text)) == 0

		first := len(p.bundle.Objects)
		if err := p.readValue(text, values[key]); err != nil {
			err.Key = key
			return Bundle{}, withCompressionAdvice(err, values[key])
		}
		if len(p.bundle.Objects) == first && p.bundle.EmptyKey == "" {
			p.bundle.EmptyKey = key
		}
		slices.SortStableFunc(p.bundle.Objects[first:], byRank)
	}
	if blank {
		return Bundle{}, ErrEmpty
	}
	return p.bundle, nil
}

type parser struct {
	bundle           Bundle
	key              string
	documents        int
	nodesLeft        int
	aliasBudget      int
	decompressedLeft int
	// endOfPart, if it is set, is called after the text between two --- lines has been read.
	endOfPart func(part []byte)
}

func newParser() *parser {
	return &parser{nodesLeft: MaxNodes, aliasBudget: MaxAliasBytes, decompressedLeft: MaxDecompressedBytes}
}

func (p *parser) textOf(value []byte) ([]byte, error) {
	value, err := p.decompress(value)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), value)
	if err != nil || !utf8.Valid(text) {
		return nil, errors.New("the text is not UTF-8; save the file as UTF-8")
	}
	return text, nil
}

func (p *parser) beyondStock(form string) {
	p.bundle.BeyondStock = cmp.Or(p.bundle.BeyondStock, fmt.Sprintf("key %s %s", p.key, form))
}
