package manifest

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// scannerMessage matches the YAML errors whose wording is fixed.
var scannerMessage = regexp.MustCompile(`^yaml: (?:line (\d+): (.*)|((?:did not find|could not find|found|mapping values|control characters|document contains) .*))$`)

// maxDetailLength clips an error that quotes a whole node.
const maxDetailLength = 1000

func syntaxError(part []byte, err error) *Error {
	match := scannerMessage.FindStringSubmatch(err.Error())
	if match == nil {
		return &Error{Problem: "not valid YAML or JSON", Detail: fmt.Sprintf("%.*s", maxDetailLength, strings.TrimPrefix(err.Error(), "yaml: "))}
	}
	line, _ := strconv.Atoi(match[1])
	return &Error{Line: line, Problem: "not valid YAML or JSON: " + match[2] + match[3] + likelyCause(part, line)}
}

// slips are what pasting and typing leave behind, and YAML's errors do not name.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`\x00`), "save the file as UTF-8, with no NUL bytes"},
	{regexp.MustCompile(`(?m)^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile("(?m)^```"), "remove the Markdown fence"},
	{regexp.MustCompile("\u00a0"), "replace the no-break space with a plain one"},
	{regexp.MustCompile(`(?m)^\s*//`), "remove the // comment"},
	{regexp.MustCompile(`[\[{,] *(?:[\w./-]+: +)?[^\s"',]*\$\{`), "put a ${…} in quotes where it is inside { } or [ ]"},
	{regexp.MustCompile(`(?m)^%YAML`), "remove the %YAML line"},
	{regexp.MustCompile(`[\x{85}\x{2028}\x{2029}]`), "U+0085, U+2028 and U+2029 end a line unless they are in double quotes"},
}

// likelyCause looks at the lines around a fault, since a parser may notice it late.
func likelyCause(part []byte, line int) string {
	const linesToSearch = 6
	var last [][]byte
	read := 0
	for text := range bytes.Lines(part) {
		last = append(last[max(len(last)+1-linesToSearch, 0):], text)
		read++
		if read > line {
			break
		}
	}
	around := bytes.Join(last, nil)
	for _, slip := range slips {
		if slip.pattern.Match(around) {
			return "; " + slip.advice
		}
	}
	return ""
}
