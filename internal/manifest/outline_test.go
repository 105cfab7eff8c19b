package manifest

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	yamltree "go.yaml.in/yaml/v3"
)

func countNodes(n *yamltree.Node) (nodes, doubleQuoted int) {
	nodes = 1
	if n.Style&yamltree.DoubleQuotedStyle != 0 {
		doubleQuoted = 1
	}
	for _, child := range n.Content {
		childNodes, childQuoted := countNodes(child)
		nodes += childNodes
		doubleQuoted += childQuoted
	}
	return nodes, doubleQuoted
}

// checkOutline compares the outline of a valid document with the parser's tree.
func checkOutline(t *testing.T, text string) (valid bool) {
	t.Helper()
	found, err := outlineOf([]byte(text))
	var document, next yamltree.Node
	decoder := yamltree.NewDecoder(strings.NewReader(text))
	if err != nil || decoder.Decode(&document) != nil {
		return false
	}
	nodes, doubleQuoted := countNodes(document.Content[0])
	if found.nodes < nodes {
		t.Fatalf("%q has %d nodes, and the outline only %d", text, nodes, found.nodes)
	}
	isWholeText := errors.Is(decoder.Decode(&next), io.EOF)
	if isWholeText && len(found.doubleQuoted) != doubleQuoted {
		t.Fatalf("%q has %d double-quoted scalars, and the outline %d", text, doubleQuoted, len(found.doubleQuoted))
	}
	return true
}

func TestOutlineCountsNothingInsideScalars(t *testing.T) {
	const decoy = `[a,b,c], {"d": e} - ? `
	for name, test := range map[string]struct {
		text  string
		nodes int
	}{
		"block scalar":     {text: "a: |\n  " + decoy + "\n\n   " + decoy + "\nb: c\n", nodes: 5},
		"explicit indent":  {text: "- a: >-2\n       x\n    " + decoy + "\n  b: c\n", nodes: 6},
		"single quotes":    {text: "a: 'it''s\n  " + decoy + "'\n", nodes: 3},
		"double quotes":    {text: `a: "\" [a,b] \\"` + "\nb: c\n", nodes: 5},
		"plain, two lines": {text: "a: x,y\n  - 'z [a,b]\nb: [c, d]\n", nodes: 7},
		"flow":             {text: `{"a":[1,2],b: {c: d}}`, nodes: 9},
		"comment":          {text: "# " + decoy + "\na: b\n", nodes: 3 + nodesPerComment},
	} {
		found, err := outlineOf([]byte(test.text))
		if err != nil || found.nodes != test.nodes || !checkOutline(t, test.text) {
			t.Errorf("%s: got %d nodes and %v, want %d", name, found.nodes, err, test.nodes)
		}
	}
}

func TestOutlineAgreesWithTheParser(t *testing.T) {
	pieces := []string{
		"a", "a: ", "a:", "- ", "-", "? ", ": ", ":", "?", "\n", "\n", "\n ", "\n  ", "\n   ", "\r", "\u0085", "\u2028", " ", "\t",
		"[", "]", "{", "}", ",", "[a,a,a]", "{a,a}", `"`, `"a"`, "'", `\`, "|", "|1", ">-", "#", " #", "&a ", "*a", "!t ", "---", "...", "%",
	}
	random := rand.New(rand.NewPCG(1, 0))
	valid := 0
	for range 100_000 {
		var text strings.Builder
		for range 1 + random.IntN(12) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		if checkOutline(t, text.String()) {
			valid++
		}
	}
	if valid < 10_000 {
		t.Errorf("only %d documents were valid", valid)
	}
}

func FuzzOutline(f *testing.F) {
	f.Add("a:\n- b: |2\n     \"\n  c: [d, {e: \"f\"}, ? g]\n? h\n  'i\n: &j !k 'l' # m\n")
	f.Fuzz(func(t *testing.T, text string) {
		// The parser makes sure of both before it asks for an outline.
		if utf8.ValidString(text) && !strings.Contains(text, byteOrderMark) {
			checkOutline(t, text)
		}
	})
}
