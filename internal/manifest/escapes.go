package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf16"
)

// jsonOnly matches what JSON allows in a string, and the YAML libraries refuse
// or change: a surrogate pair, \/, and some characters if they are not escaped.
// It matches \\ too, so that the second backslash starts no escape.
var jsonOnly = regexp.MustCompile(`\\\\|\\/|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|[\x{7f}-\x{9f}\x{2028}\x{2029}\x{fffe}\x{ffff}]`)

const hasJSONOnlyText = `has a string that only JSON allows, such as one with \/ or an escaped emoji`

func hasJSONOnly(text []byte) bool {
	return jsonOnly.Match(bytes.ReplaceAll(text, []byte(`\\`), []byte(" ")))
}

// respellJSONStrings gives double-quoted scalars the meaning that they have in
// JSON and in YAML 1.2. A template often puts JSON below a comment or inside
// YAML, where it is read as YAML. Lines keep their numbers.
func respellJSONStrings(part []byte, doubleQuoted [][2]int) []byte {
	var out []byte
	copied := 0
	for _, span := range doubleQuoted {
		if scalar := part[span[0]:span[1]]; jsonOnly.Match(scalar) {
			out = append(out, part[copied:span[0]]...)
			out = append(out, jsonOnly.ReplaceAllFunc(scalar, respell)...)
			copied = span[1]
		}
	}
	if out == nil {
		return part
	}
	return append(out, part[copied:]...)
}

func respell(match []byte) []byte {
	switch {
	case string(match) == `\\`:
		return match
	case string(match) == `\/`:
		return []byte("/")
	case match[0] == '\\':
		// The pattern has checked the digits.
		high, _ := strconv.ParseUint(string(match[2:6]), 16, 16)
		low, _ := strconv.ParseUint(string(match[8:12]), 16, 16)
		return fmt.Appendf(nil, `\U%08x`, utf16.DecodeRune(rune(high), rune(low)))
	default:
		return fmt.Appendf(nil, `\u%04x`, bytes.Runes(match)[0])
	}
}

const (
	byteOrderMark = "\uFEFF"
	// markStandIn takes the place of a byte order mark inside YAML while it is
	// parsed. If one happens to start their read buffer, the libraries drop the
	// first character of the next lines. Unicode reserves U+FDD0 for such uses.
	markStandIn = "\uFDD0"
)

// A byte order mark at the start of a line is not content. It is left there when
// cat or Helm joins files that were saved on Windows.
var (
	markedLine      = regexp.MustCompile(`\n\x{feff}+`)
	markedSeparator = regexp.MustCompile(`\n\x{feff}+---`)
)

const hasInnerMarkText = "has a byte order mark at the start of a later line"

var anyStandIn = regexp.MustCompile(`\x{fdd0}|\\(u|U0000)(?i:fdd0)`)

// hideMarks replaces each byte order mark with markStandIn. It fails if the
// replacement could not be undone.
func hideMarks(part []byte) (hidden []byte, replaced bool, err error) {
	if !bytes.Contains(part, []byte(byteOrderMark)) {
		return part, false, nil
	}
	if anyStandIn.Match(part) {
		return nil, false, errors.New(`a byte order mark is inside the document; remove it, or write it as "\uFEFF"`)
	}
	return bytes.ReplaceAll(part, []byte(byteOrderMark), []byte(markStandIn)), true, nil
}
