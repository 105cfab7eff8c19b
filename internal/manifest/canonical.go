package manifest

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// This file defines the canonical JSON of an object. Digests of it are stored
// in clusters, so its output must never change. That is why it does not use
// encoding/json, whose escapes have changed between versions of Go.
//
// The API server reads a create request as JSON, and an apply request as YAML
// 1.1. Canonical JSON means the same to both readers. It has no white space,
// and its keys are unique and sorted by their bytes.

func appendNode(out []byte, n *node) []byte {
	switch n.is {
	case stringNode:
		return appendString(out, n.text)
	case listNode:
		return append(appendChildren(append(out, '['), n), ']')
	case mappingNode:
		return append(appendChildren(append(out, '{'), n), '}')
	default:
		return append(out, n.text...)
	}
}

func appendChildren(out []byte, n *node) []byte {
	for i, child := range n.children {
		if i > 0 {
			out = append(out, ',')
		}
		if n.isMapping() {
			out = append(appendString(out, child.key), ':')
		}
		out = appendNode(out, child)
	}
	return out
}

func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r == '\n':
			out = append(out, `\n`...)
		case r == '\r':
			out = append(out, `\r`...)
		case r == '\t':
			out = append(out, `\t`...)
		case unsafeInYAML(r):
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			// This includes the characters past U+FFFF: YAML has no surrogate pairs.
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}

// unsafeInYAML reports whether YAML refuses a character that is not escaped,
// or takes it for a line break or a byte order mark.
func unsafeInYAML(r rune) bool {
	isControl := r < 0x20 || (r >= 0x7f && r <= 0x9f)
	return isControl || r == 0x2028 || r == 0x2029 || r == 0xfeff || r == 0xfffe || r == 0xffff
}

// canonicalNumber spells a number as the int64 or float64 that the API server
// would make of it. A whole number is written as an integer, because 1e3 and
// 1000.0 fit an integer field when read as YAML, and not when read as JSON.
func canonicalNumber(number json.Number) (string, error) {
	if integer, err := number.Int64(); err == nil {
		return strconv.FormatInt(integer, 10), nil
	}
	float, err := number.Float64()
	size := math.Abs(float)
	switch {
	case err != nil:
		return "", errNumberTooBig
	case size == 0:
		return "0", nil
	case size < 1e-6 || size >= 1e21:
		return strconv.FormatFloat(float, 'e', -1, 64), nil
	default:
		return strconv.FormatFloat(float, 'f', -1, 64), nil
	}
}

// hasLongKey looks for a key that YAML cannot read: it gives up on one whose
// colon is more than 1024 characters from the opening quote.
func hasLongKey(n *node) bool {
	const longestEscape = len(`\u0000`)
	mayBeLong := len(n.key)*longestEscape > MaxKeyLength
	if mayBeLong && utf8.RuneCount(appendString(nil, n.key))-len(`""`) > MaxKeyLength {
		return true
	}
	return slices.ContainsFunc(n.children, hasLongKey)
}
