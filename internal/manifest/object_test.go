package manifest_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/tether/tether/internal/manifest"
)

func parseOne(t *testing.T, text string) *manifest.Object {
	t.Helper()
	objects := mustParse(t, text)
	if len(objects) != 1 {
		t.Fatalf("got %d objects, want one", len(objects))
	}
	return &objects[0]
}

func wantSameObject(t *testing.T, got, want *manifest.Object) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %s: %s\nwant %s: %s", got, got.JSON, want, want.JSON)
	}
}

// Digests are stored in clusters. If this test fails, an upgrade would apply
// every add-on again: change the code, never the expected values.
func TestDigestNeverChanges(t *testing.T) {
	const text = `{
		"metadata": {"uid": "dropped", "name": "golden"}, "kind": "Secret", "apiVersion": "v1",
		"stringData": {"a": "b"},
		"text": "<&> \/ \" \\ \b\f\n\r\t\u0000 \u007f\u0085\u009f\u00a0 \u00e9 \u2028\u2029\ufeff\ufffd\ufffe\uffff \ud83d\ude80",
		"numbers": [0, -0, -0.0, 1.0, 1e3, 0.50, 1e-6, 1e-7, 1e20, 1e21, 9223372036854775807, 9223372036854775808],
		"keys": {"b": 1, "a b": null, "a": true, "B": [], "\ud83d\ude80": 0, "\uffff": 0, "b": {}}
	}`
	const canonical = `{"apiVersion":"v1","data":{"a":"Yg=="},"keys":{"B":[],"a":true,"a b":null,"b":{},"\uffff":0,"🚀":0},` +
		`"kind":"Secret","metadata":{"name":"golden"},` +
		`"numbers":[0,0,0,1,1000,0.5,0.000001,1e-07,100000000000000000000,1e+21,9223372036854775807,9223372036854776000],` +
		`"text":"<&> / \" \\ \u0008\u000c\n\r\t\u0000 \u007f\u0085\u009f` + "\u00a0" + ` é \u2028\u2029\ufeff` + "\ufffd" + `\ufffe\uffff 🚀"}`
	const digest = "53e0fd16eb00d2f3b78c8b7ca39a3677a7ae99921ce650c3c79aaed104b50af0"

	got := parseOne(t, text)
	if string(got.JSON) != canonical {
		t.Errorf("got  %s\nwant %s", got.JSON, canonical)
	}
	if fmt.Sprintf("%x", got.Digest) != digest || got.Digest != sha256.Sum256([]byte(canonical)) {
		t.Errorf("got the digest %x", got.Digest)
	}
}

func TestGenerateName(t *testing.T) {
	const job = "apiVersion: batch/v1\nkind: Job\nspec: {ttlSecondsAfterFinished: 1}\nmetadata:\n  namespace: ns\n"
	unnamed := parseOne(t, job+"  generateName: migrate-\n")
	if unnamed.Name != "" || unnamed.GenerateName != "migrate-" || unnamed.String() != "Job ns/migrate-*" {
		t.Errorf("got the name %q and the prefix %q, shown as %s", unnamed.Name, unnamed.GenerateName, unnamed)
	}
	wantSameObject(t, unnamed.WithName("migrate-x"), parseOne(t, job+"  name: migrate-x\n"))
	wantSameObject(t, unnamed, parseOne(t, job+"  generateName: migrate-\n"))

	if both := parseOne(t, job+"  generateName: migrate-\n  name: fixed\n"); both.Name != "fixed" || both.GenerateName != "" {
		t.Errorf("with both, got the name %q and the prefix %q", both.Name, both.GenerateName)
	}
}

func TestWithLabel(t *testing.T) {
	// The decoys look like what is searched for, and come before it.
	const start = `{apiVersion: v1, kind: X, data: {metadata: {labels: {m: x}}, s: '"metadata":{\', t: [{}, "}"]}, metadata: {name: a, `
	for name, test := range map[string]struct{ before, after string }{
		"no labels":       {before: "annotations: {labels: x}", after: "annotations: {labels: x}, labels: {m: v}"},
		"null":            {before: "labels: null", after: "labels: {m: v}"},
		"empty":           {before: "labels: {}", after: "labels: {m: v}"},
		"first":           {before: "labels: {z: x}", after: "labels: {m: v, z: x}"},
		"between":         {before: "labels: {a: m, mm: x}", after: "labels: {a: m, m: v, mm: x}"},
		"last":            {before: `labels: {a: "{"}`, after: `labels: {a: "{", m: v}`},
		"replaced":        {before: "labels: {a: x, m: old, z: x}", after: "labels: {a: x, m: v, z: x}"},
		"replaced number": {before: "labels: {m: 1}", after: "labels: {m: v}"},
		"escaped keys":    {before: `labels: {"\t": x, "\u2028": x}`, after: `labels: {"\t": x, m: v, "\u2028": x}`},
		"not a mapping":   {before: "labels: [a]", after: "labels: [a]"},
	} {
		t.Run(name, func(t *testing.T) {
			original := parseOne(t, start+test.before+"}}")
			want := parseOne(t, start+test.after+"}}")
			wantSameObject(t, original.WithLabel("m", "v"), want)
			wantSameObject(t, original.WithLabel("m", "other").WithLabel("m", "v"), want)
			wantSameObject(t, original, parseOne(t, start+test.before+"}}"))
		})
	}
}

func TestMergeGivesAFullObject(t *testing.T) {
	const crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a}\n"
	base := parseOne(t, crd+"spec: {group: g, scope: Cluster, versions: [a, b], gone: 1}")
	over := parseOne(t, crd+"spec: {names: {kind: K}, scope: Namespaced, versions: [c], gone: null}")
	want := parseOne(t, crd+"spec: {group: g, names: {kind: K}, scope: Namespaced, versions: [c]}")
	merged := manifest.Merge(base, over)
	wantSameObject(t, merged, want)
	wantSameObject(t, merged.WithLabel("k", "v"), want.WithLabel("k", "v"))
	if merged.Defines.Kind.String() != "K.g" || !merged.Defines.Namespaced {
		t.Errorf("it defines %+v", merged.Defines)
	}
}

func TestMergeIsAMergePatch(t *testing.T) {
	var randomValue func(random *rand.Rand, depth int) string
	randomValue = func(random *rand.Rand, depth int) string {
		if depth == 0 || random.IntN(4) == 0 {
			return []string{"null", "1", `"s"`, "[1]", `[{"a":2}]`, "{}"}[random.IntN(6)]
		}
		entries := map[string]json.RawMessage{}
		for range random.IntN(5) {
			entries[string(rune('a'+random.IntN(4)))] = json.RawMessage(randomValue(random, depth-1))
		}
		return string(mustMarshal(t, entries))
	}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		base := parseOne(t, withSpec(randomValue(random, 3)))
		over := parseOne(t, withSpec(randomValue(random, 3)))
		want, err := jsonpatch.MergePatch(base.JSON, over.JSON)
		if err != nil {
			t.Fatal(err)
		}
		wantSameObject(t, manifest.Merge(base, over), parseOne(t, string(want)))
	}
}

func withSpec(spec string) string {
	return `{"apiVersion":"v1","kind":"X","metadata":{"name":"a"},"spec":` + spec + "}"
}

func mustMarshal[T any](t *testing.T, value T) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestTraitsOfKinds(t *testing.T) {
	const admission = "admissionregistration.k8s.io/v1"
	for name, test := range map[string]struct {
		text                 string
		interceptor, removed bool
	}{
		"mutating webhook":   {text: object(admission, "MutatingWebhookConfiguration", "a"), interceptor: true},
		"validating webhook": {text: object(admission, "ValidatingWebhookConfiguration", "a"), interceptor: true},
		"policy binding":     {text: object(admission, "ValidatingAdmissionPolicyBinding", "a"), interceptor: true},
		"policy":             {text: object(admission, "ValidatingAdmissionPolicy", "a")},
		"APIService":         {text: object("apiregistration.k8s.io/v1", "APIService", "a"), interceptor: true},
		"namesake":           {text: object("example.com/v1", "APIService", "a")},
		"Job":                {text: object("batch/v1", "Job", "a")},
		"Job with a TTL":     {text: object("batch/v1", "Job", "a") + "spec: {ttlSecondsAfterFinished: 0}", removed: true},
		"Job with null TTL":  {text: object("batch/v1", "Job", "a") + "spec: {ttlSecondsAfterFinished: null}"},
		"another Job":        {text: object("example.com/v1", "Job", "a") + "spec: {ttlSecondsAfterFinished: 0}"},
	} {
		got := parseOne(t, test.text)
		if got.Interceptor() != test.interceptor || got.RemovedWhenFinished != test.removed {
			t.Errorf("%s: Interceptor is %t and RemovedWhenFinished is %t", name, got.Interceptor(), got.RemovedWhenFinished)
		}
	}
}

func TestEmptyKey(t *testing.T) {
	for _, text := range []string{"", " \n", "\uFEFF", "---\n", "---\n# off\n", "\uFEFF---\r\n\uFEFF# off\r\n\uFEFF", "\xff\xfe", "null", "~\n", "[]", "kind: List\nitems: []\n", `{"kind":"List","items":null}`} {
		bundle, err := manifest.Parse(map[string][]byte{"a": []byte(yamlA), "b": []byte(text), "c": nil})
		if err != nil || bundle.EmptyKey != "b" || len(bundle.Objects) != 1 {
			t.Errorf("%q: got the key %q, %d objects and %v", text, bundle.EmptyKey, len(bundle.Objects), err)
		}
	}
	if bundle, err := parse("---\n# off\n---\n" + yamlA); err != nil || bundle.EmptyKey != "" {
		t.Errorf("with an object, got the key %q and %v", bundle.EmptyKey, err)
	}
	if _, err := manifest.Parse(nil); !errors.Is(err, manifest.ErrEmpty) {
		t.Errorf("with no keys, got %v", err)
	}
}
