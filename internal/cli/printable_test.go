package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tether/tether/controllers/resourceset"
)

func TestPrintable(t *testing.T) {
	for name, test := range map[string]struct{ text, want string }{
		"ordinary text":    {text: `  "café" \ 🚀 ✗ �`, want: `  "café" \ 🚀 ✗ �`},
		"control sequence": {text: "\x1b[2J\u009b2J\x7f", want: `\x1b[2J\u009b2J\x7f`},
		"line breaks":      {text: "a\r\n\tb\u2028", want: `a\r\n\tb\u2028`},
		"right to left":    {text: "a\u202eb", want: `a\u202eb`},
		"not UTF-8":        {text: "a\x9b\xff", want: `a\x9b\xff`},
		"at the limit":     {text: strings.Repeat("x", 2000), want: strings.Repeat("x", 2000)},
		"clipped between characters": {
			text: "<" + strings.Repeat("é", 2000) + ">",
			want: "<" + strings.Repeat("é", 749) + "…[2004 bytes left out]…" + strings.Repeat("é", 249) + ">",
		},
	} {
		if got := printable(test.text); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestJSONIsEscapedButWhole(t *testing.T) {
	text := "\x1b\x7f\u009b\u202e\U000e0041\n\\" + strings.Repeat("x", 10_000)
	var out strings.Builder
	if err := printJSON(&out, []string{text}); err != nil {
		t.Fatal(err)
	}
	if want := "[\n  " + `"\u001b\u007f\u009b\u202e\udb40\udc41\n\\xxx`; !strings.HasPrefix(out.String(), want) {
		t.Errorf("got %.60q", out.String())
	}
	var decoded []string
	if err := json.Unmarshal([]byte(out.String()), &decoded); err != nil || decoded[0] != text {
		t.Errorf("it decodes to %.60q, %v", decoded, err)
	}
}

func TestALongDiffKeepsEveryLine(t *testing.T) {
	diff := strings.Repeat("+    key:  value\n", 1000)
	var out strings.Builder
	printDiff(&out, []resourceset.Forecast{{Clusters: []string{"a"}, Changes: []resourceset.Change{{Action: "create", Object: "X y", Diff: diff}}}})
	if got := out.String(); got != "=== a\ncreate X y\n"+diff {
		t.Errorf("got %d lines, starting with %.60q", strings.Count(got, "\n"), got)
	}
}
