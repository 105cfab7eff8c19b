package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	errNotFinite    = errors.New(".inf and .nan have no form in JSON; put the value in quotes")
	errKeyType      = errors.New("a key is null or a huge number; put it in quotes")
	errAmbiguousKey = errors.New(`a key is given both with and without quotes, such as 1 and "1"; remove one`)
)

// A yamlConverter makes nodes of decoded YAML. The result is that of kubectl's
// YAMLToJSON, which takes twice the memory, and picks one of two ambiguous keys at random.
type yamlConverter struct {
	// marksHidden is the result of hideMarks.
	marksHidden bool
	// unquotedMarked is the result of markUnquoted.
	unquotedMarked bool
}

// convert takes a value that is inside depth mappings and lists.
func (c yamlConverter) convert(value any, depth int) (*node, error) {
	switch value := value.(type) {
	case map[any]any:
		return c.convertMapping(value, depth+1)
	case []any:
		return c.convertList(value, depth+1)
	case string:
		unquoted := c.unquotedMarked && strings.HasPrefix(value, unquotedMark)
		return &node{is: stringNode, text: c.convertString(value), unquoted: unquoted}, nil
	case bool:
		return &node{is: boolNode, text: strconv.FormatBool(value)}, nil
	case nil:
		return &node{is: nullNode, text: "null"}, nil
	case float64:
		if math.IsInf(value, 0) || math.IsNaN(value) {
			return nil, errNotFinite
		}
	}
	text, err := canonicalNumber(json.Number(fmt.Sprint(value)))
	return &node{is: numberNode, text: text}, err
}

func (c yamlConverter) convertList(items []any, depth int) (*node, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	list := &node{is: listNode, children: make([]*node, 0, len(items))}
	for _, item := range items {
		child, err := c.convert(item, depth)
		if err != nil {
			return nil, err
		}
		list.children = append(list.children, child)
	}
	return list, nil
}

func (c yamlConverter) convertMapping(entries map[any]any, depth int) (*node, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	mapping := &node{is: mappingNode, children: make([]*node, 0, len(entries))}
	// Of several faults, one is chosen by its text, so that the order of a Go
	// map cannot make a condition's message change from one parse to the next.
	var fault error
	for key, value := range entries {
		child, err := c.convertEntry(key, value, depth)
		if err == nil {
			mapping.children = append(mapping.children, child)
		} else if fault == nil || err.Error() < fault.Error() {
			fault = err
		}
	}
	if fault != nil {
		return nil, fault
	}
	mapping.sortKeys()
	if len(mapping.children) < len(entries) {
		return nil, errAmbiguousKey
	}
	return mapping, nil
}

func (c yamlConverter) convertEntry(key, value any, depth int) (*node, error) {
	child, err := c.convert(value, depth)
	if err != nil {
		return nil, err
	}
	switch key := key.(type) {
	case string:
		child.key = c.convertString(key)
	case int, int64, bool:
		child.key = fmt.Sprint(key)
	case float64:
		child.key = floatKeys.Replace(strconv.FormatFloat(key, 'g', -1, 32))
	default:
		return nil, errKeyType
	}
	return child, nil
}

var floatKeys = strings.NewReplacer("+Inf", ".inf", "-Inf", "-.inf", "NaN", ".nan")

func (c yamlConverter) convertString(text string) string {
	if c.marksHidden {
		text = strings.ReplaceAll(text, markStandIn, byteOrderMark)
	}
	if c.unquotedMarked {
		text = strings.ReplaceAll(text, unquotedMark, "")
	}
	if !utf8.ValidString(text) { // Only !!binary can give such bytes.
		text = string([]rune(text))
	}
	return text
}
