package cli

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A long text keeps its start, which names the object, and its end, which
// usually has the cause and the next step. Both are in bytes, after escaping.
const (
	clippedHead = 1500
	clippedTail = 500
)

// printable makes text from a user or a server safe to show on one line. It
// escapes what a terminal would act on or not show, and clips the middle of a
// long text. All such text in human output and in errors passes through here.
func printable(text string) string {
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		isInvalid := r == utf8.RuneError && size == 1
		if unicode.IsPrint(r) && !isInvalid {
			escaped.WriteString(text[:size])
		} else {
			escaped.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return clipMiddle(escaped.String())
}

func clipMiddle(text string) string {
	if len(text) <= clippedHead+clippedTail {
		return text
	}
	// Either cut may fall inside a character.
	head := strings.ToValidUTF8(text[:clippedHead], "")
	tail := strings.ToValidUTF8(text[len(text)-clippedTail:], "")
	return fmt.Sprintf("%s…[%d bytes left out]…%s", head, len(text)-len(head)-len(tail), tail)
}

// printableJSON escapes the characters that encoding/json leaves for a terminal
// to act on, such as U+009B, which starts a control sequence. They can only be
// inside strings, so the JSON decodes to the same value.
func printableJSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
