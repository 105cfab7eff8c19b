package manifest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/internal/manifest"
)

const (
	yamlA = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  script: |\n    echo ${HOME}\n    echo é\n"
	yamlB = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: b\n"
	jsonA = `{"apiVersion":"v1","data":{"script":"echo ${HOME}\necho é\n"},"kind":"ConfigMap","metadata":{"name":"a"}}`
	jsonB = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"b"}}`
	clean = yamlA + "---\n" + yamlB
)

func parse(text string) (manifest.Bundle, error) {
	return manifest.Parse(map[string][]byte{"k": []byte(text)})
}

func mustParse(t *testing.T, text string) []manifest.Object {
	t.Helper()
	bundle, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Objects
}

func bodies(objects []manifest.Object) (all []string) {
	for _, object := range objects {
		all = append(all, string(object.JSON))
	}
	return all
}

func object(apiVersion, kind, name string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n", apiVersion, kind, name)
}

func TestHashIsStocks(t *testing.T) {
	const namespace = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: "
	for want, values := range map[string]map[string][]byte{
		"sha256:d020aa2c23641aeb71850acba180738f3b24cd2f9abf69de81dde74d06dd9f03": {"a.yaml": []byte(namespace + "a\n"), "B.yaml": []byte(namespace + "b\n")},
		"sha256:01872b6cf24ad4ddb7b9a5d726948adcd320b0bb89b3ba76e94635a84f5874cd": {"s": []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"s"}}`)},
	} {
		if got := manifest.Hash(values); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEveryFormGivesTheSameObjects(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	list := `{"apiVersion":"v1","kind":"List","items":[` + jsonA + "," + jsonB + "]}"
	yamlList, err := yaml.JSONToYAML([]byte(list))
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		text        string
		beyondStock bool
	}{
		"clean":                    {clean, false},
		"CRLF":                     {strings.ReplaceAll(clean, "\n", "\r\n"), false},
		"BOM":                      {"\uFEFF" + clean, false},
		"BOM before a separator":   {"\uFEFF---\n" + clean, false},
		"BOM after a separator":    {yamlA + "---\n\uFEFF" + yamlB, false},
		"BOM below a comment":      {yamlA + "---\n# Source: b\n\uFEFF" + yamlB, true},
		"BOMs in joined YAML":      {"\uFEFF---\n" + yamlA + "\uFEFF---\n" + yamlB, true},
		"BOMs in joined JSON":      {"\uFEFF" + jsonA + "\r\n\uFEFF" + jsonB, true},
		"last line fills a buffer": {fmt.Sprintf("%s---\n%4096s", yamlA, jsonB), true},
		"last line is one longer":  {fmt.Sprintf("%s---\n%4097s", yamlA, jsonB), false},
		"array fills two buffers":  {fmt.Sprintf("[%s,%s%*s", jsonA, jsonB, 8192-len(jsonA+jsonB)-2, "]"), false},
		"UTF-16 from PowerShell":   {utf16, true},
		"no final newline":         {strings.TrimSpace(clean), false},
		"Helm's comments":          {"---\n# Source: a\n" + yamlA + "---\n# Source: empty\n---\n\n--- # b\n" + yamlB + "---\n", false},
		"document end markers":     {yamlA + "...\n---\n" + yamlB + "...\n", false},
		"JSON between separators":  {jsonA + "\n---\n" + jsonB, false},
		"JSON array":               {" [" + jsonA + ",\n" + jsonB + "]\n", false},
		"JSON array with a BOM":    {"\uFEFF[" + jsonA + "," + jsonB + "]", true},
		"JSON stream":              {jsonA + "\n" + jsonB + "\n", true},
		"JSON List":                {list, true},
		"YAML List":                {string(yamlList), true},
		"nested List":              {`{"kind":"List","items":[` + list + "]}", true},
		"typed list":               {yamlA + "---\n" + `{"apiVersion":"v1","kind":"ConfigMapList","items":[{"metadata":{"name":"b"}}]}`, true},
		"empty List":               {clean + "---\napiVersion: v1\nkind: List\nitems: []\n", true},
		"exported from a server":   {clean + "  uid: abc\n  resourceVersion: \"7\"\n  creationTimestamp: null\n  managedFields: []\n", false},
	} {
		t.Run(name, func(t *testing.T) {
			bundle, err := parse(test.text)
			if got := bodies(bundle.Objects); err != nil || !slices.Equal(got, []string{jsonA, jsonB}) {
				t.Errorf("got %v, %v", got, err)
			}
			if (bundle.BeyondStock != "") != test.beyondStock {
				t.Errorf("BeyondStock is %q", bundle.BeyondStock)
			}
		})
	}
}

func TestFaultsNameTheirPlaceAndCause(t *testing.T) {
	second := yamlB + "---\n# comment only\n---\n"
	for name, test := range map[string]struct{ text, want string }{
		"tab":                 {second + "kind: X\n\tname: y\n", "key k, document 2 (line 9): not valid YAML"},
		"tab, named":          {"kind: X\nmetadata:\n\tname: y\n", "indent with spaces, not tabs"},
		"Markdown fence":      {"```yaml\n" + yamlB + "```\n", "remove the Markdown fence"},
		"no-break space":      {strings.Replace(yamlB, " ", "\u00a0", 1), "replace the no-break space"},
		"JSON comment":        {"// add-ons\n{\n\"kind\": \"Pod\"\n}\n", "remove the // comment"},
		"cut JSON array":      {"[" + jsonA + ",", "key k, document 1 (line 1): not valid YAML or JSON"},
		"prose":               {second + "see the wiki\n", "document 2 (line 8): not a Kubernetes object"},
		"no kind":             {"apiVersion: v1\nmetadata: {name: a}\n", "kind is missing"},
		"no apiVersion":       {"kind: Pod\nmetadata: {name: a}\n", "apiVersion is missing"},
		"no metadata":         {"apiVersion: v1\nkind: Pod\n", "metadata is missing"},
		"no name":             {"apiVersion: v1\nkind: Pod\nmetadata: {generateName: ''}\n", "metadata.name is missing"},
		"numeric name":        {object("v1", "Pod", "123"), "metadata.name is not a string; put it in quotes"},
		"path in name":        {object("v1", "Pod", "../x"), "holds / or %"},
		"path in version":     {object("../v1", "Pod", "a"), "apiVersion is not of the form"},
		"bad item":            {"[" + jsonA + ",7]", "item 2: not a Kubernetes object"},
		"lost separator":      {yamlB + yamlA, "(line 6): kind is given twice; is a --- line missing?"},
		"text after ---":      {yamlB + "--- kind: Pod\n", "a --- line has text after it"},
		"CR line ends":        {strings.ReplaceAll(clean, "\n", "\r"), "check the line endings"},
		"Latin-1":             {strings.ReplaceAll(yamlA, "é", "\xe9"), "key k: the text is not UTF-8"},
		"Latin-1 after a BOM": {"\uFEFF" + strings.ReplaceAll(jsonA, "é", "\xe9"), "key k: the text is not UTF-8"},
		"UTF-16 with no BOM":  {strings.Join(strings.Split(yamlB, ""), "\x00") + "\x00", "save the file as UTF-8"},
		"YAML directive":      {"%YAML 1.1\n---\n" + yamlB, "remove the %YAML line"},
		"U+2028 in a block":   {strings.ReplaceAll(yamlA, "é", "a\u2028b"), "U+2029 end a line"},
		"space in a kind":     {object("v1", "'Secret '", "a"), "kind has a space"},
		"deep lists":          {strings.Repeat(`{"kind":"List","items":[`, 9) + strings.Repeat("]}", 9), "nested more than 8 deep"},
		"too many":            {strings.Repeat(object("v1", "Pod", "a"), manifest.MaxObjects+1), "limit of 2000 objects"},
		"alias bomb":          {aliasBomb(40), "aliases expand to more than the limit of 4 MiB"},
		"alias cycle":         {yamlB + "data: &a [*a]\n", "aliases expand"},
		"many small bombs": {strings.Repeat("---\n"+yamlB+"x: &x "+strings.Repeat("x", 1000)+"\ny: ["+strings.Repeat("*x,", 90)+"]\n", 50),
			"aliases expand"},
		"ambiguous key": {yamlB + "data: {1: a, '1': b}\n", "with and without quotes"},
		"infinity":      {yamlB + "size: .inf\n", "put the value in quotes"},
		"huge number":   {withSpec("1e999"), "too large for 64 bits"},
		"blank":         {" \n", "data is empty"},
	} {
		bundle, err := parse(test.text)
		if err == nil || !strings.Contains(err.Error(), test.want) || len(bundle.Objects) > 0 {
			t.Errorf("%s: got %d objects and %v, want none and %q", name, len(bundle.Objects), err, test.want)
		}
	}
}

func aliasBomb(levels int) string {
	text := yamlB + "l0: &l0 [x, x]\n"
	for i := range levels {
		text += fmt.Sprintf("l%d: &l%[1]d [*l%d, *l%[2]d, *l%[2]d]\n", i+1, i)
	}
	return text
}

func TestWhatIsWithinTheLimitsIsRead(t *testing.T) {
	if got := len(mustParse(t, strings.Repeat(object("v1", "Pod", "a"), manifest.MaxObjects))); got != manifest.MaxObjects {
		t.Errorf("got %d objects", got)
	}
	if got := mustParse(t, yamlB+"  labels: &l {app: x}\ndata: {<<: *l}\n")[0].JSON; !bytes.Contains(got, []byte(`"data":{"app":"x"}`)) {
		t.Errorf("the alias was not expanded: %s", got)
	}
	if got := mustParse(t, "# switched off for now\n"); len(got) > 0 {
		t.Errorf("a comment gave %v", got)
	}
}

func TestErrorsQuoteNothingFromTheSource(t *testing.T) {
	for _, text := range []string{"a: *hunter2\n", "a: !!int hunter2\n", "? [hunter2]\n: x\n", "--- hunter2\n", "a: \"hunter2\n", "hunter2\n"} {
		if _, err := parse(yamlB + "---\n" + text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestOrderIsByKeyThenByNeed(t *testing.T) {
	bundle, err := manifest.Parse(map[string][]byte{
		"b": []byte(object("v1", "Namespace", "e")),
		"B": []byte(object("apps/v1", "Deployment", "c") + object("example.com/v1", "Namespace", "d") + object("v1", "ServiceAccount", "b") + object("v1", "Namespace", "a")),
	})
	var names string
	for _, object := range bundle.Objects {
		names += object.Name
	}
	if err != nil || names != "abcde" {
		t.Errorf("got %q, %v", names, err)
	}
}

func TestStringDataJoinsData(t *testing.T) {
	var secret corev1.Secret
	text := object("v1", "Secret", "s") + "data: {kept: YQ==, both: YQ==}\nstringData: {both: '${B}'}\n"
	if err := json.Unmarshal(mustParse(t, text)[0].JSON, &secret); err != nil {
		t.Fatal(err)
	}
	if string(secret.Data["kept"]) != "a" || string(secret.Data["both"]) != "${B}" || secret.StringData != nil {
		t.Errorf("got %q and %q", secret.Data, secret.StringData)
	}
}

func TestLargeIntegersKeepEveryDigit(t *testing.T) {
	for _, text := range []string{yamlB + "count: 9007199254740993\n", jsonB[:len(jsonB)-1] + `,"count":9007199254740993}`} {
		if got := mustParse(t, text)[0].JSON; !bytes.Contains(got, []byte("9007199254740993")) {
			t.Errorf("got %s", got)
		}
	}
}

func TestRandomTextSurvivesEveryEncoding(t *testing.T) {
	pieces := []string{"---", "\n", "\n---\n", "# ", "${X}", "yes", "007", ": ", "é", "\t", `"`, "'", "*a", "<&>", "...", " "}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var want []string
		var text strings.Builder
		for i := range 1 + random.IntN(4) {
			var value string
			for range random.IntN(8) {
				value += pieces[random.IntN(len(pieces))]
			}
			want = append(want, value)
			configMap := corev1.ConfigMap{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"v": value},
			}
			document, err := json.MarshalIndent(configMap, "", "\t")
			if random.IntN(2) == 0 {
				document, err = yaml.Marshal(configMap)
			}
			if err != nil {
				t.Fatal(err)
			}
			fmt.Fprintf(&text, "---\n%s\n", bytes.TrimSuffix(document, []byte("\n")))
		}
		lineEnd := []string{"\n", "\r\n"}[random.IntN(2)]

		var got []string
		for _, object := range mustParse(t, strings.ReplaceAll(text.String(), "\n", lineEnd)) {
			var configMap corev1.ConfigMap
			if err := json.Unmarshal(object.JSON, &configMap); err != nil {
				t.Fatal(err)
			}
			got = append(got, configMap.Data["v"])
		}
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}
