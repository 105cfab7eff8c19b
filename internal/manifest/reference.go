package manifest

import (
	"regexp"
	"strings"
)

// A Reference is a place in a manifest for a value of one cluster, such as ${cluster.labels.tier:=small}.
type Reference struct {
	// Name is the part before the default, such as "cluster.labels.tier".
	Name       string
	Default    string
	HasDefault bool
}

func (r Reference) String() string { return "${" + r.Name + "}" }

const (
	referenceStart = "${"
	// escapedStart stands for referenceStart as text.
	escapedStart = "$${"

	clusterFields = `name|namespace|podCIDRs?|serviceCIDRs?|serviceDomain|endpoint\.(?:host|port)|version`
	clusterMaps   = `(?:labels|annotations|variables)\.[-\w./]+`
	// A default has no braces. Otherwise each start of a reference could be searched to the end of the text.
	referenceSyntax = `\$\{(?:cluster\.(?:` + clusterFields + `|` + clusterMaps + `)|values\.[-\w.]+)(?::=[^{}]*)?\}`
)

var (
	referenceOrEscape = regexp.MustCompile(`\$\$\{|` + referenceSyntax)
	leadingReference  = regexp.MustCompile(`^` + referenceSyntax)
	// lookalike matches what is probably a misspelt reference, once the real ones are removed.
	lookalike = regexp.MustCompile(`(?i)\$\{\s*\.?(?:clusters?|values?)\.[^}]*\}`)
)

// parseReference takes a match of referenceSyntax.
func parseReference(match string) Reference {
	var r Reference
	r.Name, r.Default, r.HasDefault = strings.Cut(match[len(referenceStart):len(match)-len("}")], ":=")
	return r
}

// ReferencesIn returns the references in a text, in order.
func ReferencesIn(text string) (references []Reference) {
	for _, match := range referenceOrEscape.FindAllString(text, -1) {
		if match != escapedStart {
			references = append(references, parseReference(match))
		}
	}
	return references
}

// Expand replaces each reference in a text, and each "$${" with "${". It does not look
// for references in the replacements.
func Expand(text string, replace func(Reference) (string, error)) (expanded string, err error) {
	expanded = referenceOrEscape.ReplaceAllStringFunc(text, func(match string) (replacement string) {
		if match == escapedStart {
			return referenceStart
		}
		if err == nil {
			replacement, err = replace(parseReference(match))
		}
		return replacement
	})
	return expanded, err
}

func hasReferenceOrEscape(text string) bool {
	return strings.Contains(text, referenceStart) && referenceOrEscape.MatchString(text)
}

func withoutReferences(text string) string { return referenceOrEscape.ReplaceAllString(text, "x") }

// lookalikeIn returns the first text in a document that looks like a reference and is none.
func lookalikeIn(body *node) string {
	for n := range body.all() {
		if strings.Contains(n.text, referenceStart) {
			if found := lookalike.FindString(withoutReferences(n.text)); found != "" {
				return found
			}
		}
	}
	return ""
}

// unquotedMark is put before each reference that starts a plain scalar, while YAML is
// parsed, because the library does not tell how a string was written. Unicode reserves
// U+FDD1 for such uses.
const unquotedMark = "\uFDD1"

var anyUnquotedMark = regexp.MustCompile(`\x{fdd1}|\\(u|U0000)(?i:fdd1)`)

// markUnquoted inserts unquotedMark at each offset, unless that could not be undone.
func markUnquoted(part []byte, offsets []int) (marked []byte, inserted bool) {
	if len(offsets) == 0 || anyUnquotedMark.Match(part) {
		return part, false
	}
	copied := 0
	for _, offset := range offsets {
		marked = append(append(marked, part[copied:offset]...), unquotedMark...)
		copied = offset
	}
	return append(marked, part[copied:]...), true
}
