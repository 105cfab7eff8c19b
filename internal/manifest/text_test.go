package manifest_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/internal/manifest"
)

// readAsServer decodes an object as the API server does in a create and in an
// apply, and requires the same result.
func readAsServer(t *testing.T, object *manifest.Object) map[string]any {
	t.Helper()
	var created, applied map[string]any
	if err := utiljson.Unmarshal(object.JSON, &created); err != nil {
		t.Fatalf("a create cannot read %s: %v", object.JSON, err)
	}
	if err := utilyaml.UnmarshalStrict(object.JSON, &applied); err != nil {
		t.Fatalf("an apply cannot read %s: %v", object.JSON, err)
	}
	if !reflect.DeepEqual(created, applied) {
		t.Fatalf("a create reads %#v\nan apply reads %#v", created, applied)
	}
	return created
}

// quotings are the ways in which programs write a JSON string.
var quotings = map[string]func(r rune) bool{
	"jq":         func(rune) bool { return false },
	"Python":     func(r rune) bool { return r > '~' },
	"PHP":        func(r rune) bool { return r > '~' || r == '/' },
	"everything": func(rune) bool { return true },
}

func quote(text string, escapes func(rune) bool) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\' || (r == '/' && escapes(r)):
			quoted.WriteString(`\` + string(r))
		case r < ' ' || escapes(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&quoted, `\u%04X`, unit)
			}
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// layouts are the files in which a JSON value can be the spec of an object.
var layouts = map[string]func(spec string) string{
	"JSON":            withSpec,
	"array":           func(spec string) string { return "[" + withSpec(spec) + "]" },
	"after ---":       func(spec string) string { return "---\n" + withSpec(spec) },
	"after a comment": func(spec string) string { return "# Source: chart\r\n" + withSpec(spec) + "\r\n" },
	"joined files":    func(spec string) string { return "---\n\uFEFF" + withSpec(spec) + "\n---\n\uFEFF" },
	"joined by Helm":  func(spec string) string { return "---\n# Source: chart\n\uFEFF" + withSpec(spec) },
	"inside YAML":     func(spec string) string { return "apiVersion: v1\nkind: X\nmetadata:\n  name: a\nspec: " + spec },
}

// checkTextArrives uses text as a key and as a value, in every quoting and layout.
func checkTextArrives(t *testing.T, text string) {
	t.Helper()
	key := fmt.Sprintf("%.40s", text)
	want := parseOne(t, withSpec(string(mustMarshal(t, map[string]string{key: text}))))
	if got := readAsServer(t, want)["spec"]; !reflect.DeepEqual(got, map[string]any{key: text}) {
		t.Fatalf("%+q arrives as %+q", text, got)
	}
	for quoting, escapes := range quotings {
		for layout, layOut := range layouts {
			bundle, err := parse(layOut("{" + quote(key, escapes) + ": " + quote(text, escapes) + "}"))
			if err != nil || len(bundle.Objects) != 1 || bundle.Objects[0].Digest != want.Digest {
				t.Fatalf("%+q, quoted by %s, %s: got %s and %v", text, quoting, layout, bodies(bundle.Objects), err)
			}
		}
	}
}

var awkwardText = []string{
	"🚀", "\U0010ffff", "é", "\u0085", "\u2028", "\u2029", "\x7f", "\u0080", "\u009f", "\u00a0", "\ufeff", "\ufffd", "\ufffe", "\uffff",
	"\x00", "\x1b", "\b", "\r", "\n", "\t", " ", "/", `\`, `"`, "'", `\ud83d\ude80`, "<<", "null", "~", "1e3", ": ", " #", "---", "<&>",
}

func TestTextArrivesHoweverItWasEscaped(t *testing.T) {
	for _, text := range awkwardText {
		checkTextArrives(t, text)
	}
	random := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		var text strings.Builder
		for range random.IntN(10) {
			text.WriteString(awkwardText[random.IntN(len(awkwardText))])
		}
		checkTextArrives(t, text.String())
	}
}

func TestEveryCharacterMeansTheSameToBothReaders(t *testing.T) {
	var text strings.Builder
	for r := range rune(0x10100) {
		text.WriteString(" " + string(r))
	}
	got := readAsServer(t, parseOne(t, withSpec(string(mustMarshal(t, text.String())))))
	if got["spec"] != text.String() {
		t.Error("the text has changed")
	}
}

func TestByteOrderMarkInsideYAML(t *testing.T) {
	// At some offset, the mark starts the read buffer of the YAML libraries.
	for offset := range 1100 {
		value := strings.Repeat("x", offset) + "\uFEFF\n"
		got := readAsServer(t, parseOne(t, yamlB+"file: |\n  "+value+"last: 1\n"))
		if got["file"] != value || got["last"] != int64(1) {
			t.Fatalf("at offset %d, got %q", offset, got)
		}
	}
}

func TestNumbersMeanTheSameToBothReaders(t *testing.T) {
	for number, want := range map[string]any{
		"1e3": int64(1000), "1000.0": int64(1000), "1E+3": int64(1000), "-0": int64(0), "-0.0": int64(0), "1e18": int64(1e18),
		"-9223372036854775808": int64(-1 << 63), "9007199254740993": int64(1<<53 + 1),
		"18446744073709551615": float64(1 << 64), "1e19": 1e19, "1e21": 1e21, "0.1": 0.1, "25e-9": 25e-9,
	} {
		for layout, layOut := range layouts {
			if got := readAsServer(t, parseOne(t, layOut(number)))["spec"]; got != want {
				t.Errorf("%s, %s: got the %T %[3]v", number, layout, got)
			}
		}
	}
}

func TestYAMLMeansWhatItMeansToKubectl(t *testing.T) {
	for _, spec := range []string{
		"[yes, No, on, y, ~, '', 010, 0x1f, 0b11, 1_000, 1.50, 1e3, .5, 1:30, 2024-01-02, !!timestamp 2024-01-02, !!str 1, !!float 1]",
		"{1: a, yes: b, 1.10: c, 0.123456789: d, .inf: e, -.inf: f, .nan: g, 2024-01-02: h}",
		"[&a {k: 1, l: 1}, &b {k: 2, m: 2}, {l: 3, <<: [*a, *b], m: 3}, {'<<': 1}, {k: 1, k: 2}]",
		"[!!binary aGk=, !!binary //8=, {!!binary /w==: 1}]",
		`['\/', "\\/", a"\/", "\N\_\e\x7f"]`,
		">-\n  a\n  \"\\/\"\n\n  b",
	} {
		text := layouts["inside YAML"](spec)
		converted, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		wantSameObject(t, parseOne(t, text), parseOne(t, string(converted)))
	}
}

func TestTextThatStockCannotRead(t *testing.T) {
	for name, test := range map[string]struct {
		text        string
		beyondStock bool
	}{
		"surrogate pair":    {text: withSpec(`"\ud83d\ude80"`), beyondStock: true},
		"escaped slash":     {text: yamlB + `url: "a\/b"`, beyondStock: true},
		"in an array":       {text: "[" + withSpec(`"\ud83d\ude80"`) + "]"},
		"emoji":             {text: withSpec(`"🚀"`)},
		"escaped backslash": {text: withSpec(`"\\/"`)},
	} {
		bundle, err := parse(test.text)
		if err != nil || (bundle.BeyondStock != "") != test.beyondStock {
			t.Errorf("%s: got %q and %v", name, bundle.BeyondStock, err)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add(strings.Join(awkwardText, ""))
	f.Fuzz(func(t *testing.T, text string) {
		// YAML that has a byte order mark cannot have the noncharacter U+FDD0 too.
		checkTextArrives(t, strings.ReplaceAll(strings.ToValidUTF8(text, "?"), "\uFDD0", "?"))
	})
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		clean, "[" + jsonA + "]", aliasBomb(3), `{"kind":"List","items":null}`, "# a\n\uFEFF" + yamlA + "\uFEFF---\n" + jsonB, "%YAML 1.1\n---\n" + yamlB,
		withSpec(`["\ud83d\ude80\/\u0085", 1e3, 18446744073709551615, {"<<": null}]`),
		"apiVersion: v1\nkind: Secret\nmetadata: {generateName: a, labels: {a: b}}\nstringData: {1: \"\\/\", yes: !!binary /w==}\n",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		bundle, err := parse(text)
		if _, located := errors.AsType[*manifest.Error](err); err != nil && !located && !errors.Is(err, manifest.ErrEmpty) {
			t.Fatalf("an error of another type: %v", err)
		}
		for _, object := range bundle.Objects {
			if (object.Name == "") == (object.GenerateName == "") || object.Kind.Kind == "" {
				t.Fatalf("an object that cannot be sent: %+v", object)
			}
			// Saving an object in another way changes nothing.
			wantSameObject(t, parseOne(t, string(mustMarshal(t, readAsServer(t, &object)))), &object)
			for _, made := range []*manifest.Object{&object, object.WithLabel("k", "v"), object.WithName("n"), manifest.Merge(&object, &object)} {
				readAsServer(t, made)
				if again := made.WithName("n").WithLabel("k", "v"); !bytes.Equal(again.JSON, made.WithLabel("k", "v").WithName("n").JSON) {
					t.Fatalf("a label makes JSON that is not canonical: %s", again.JSON)
				}
			}
			wantSameObject(t, parseOne(t, "---\n"+string(object.JSON)), &object)
		}
	})
}
