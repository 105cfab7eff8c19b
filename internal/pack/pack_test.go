package pack

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/manifest"
)

func object(kind, name, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata:\n  name: %s\n%s\n", kind, name, rest)
}

func hook(name, events string) string {
	return object("Pod", name, "  annotations: {helm.sh/hook: '"+events+"'}")
}

// unpack returns the objects of each source, in the set's order, by the source's kind.
func unpack(t *testing.T, result Result) (byKind map[string][]manifest.Object, sources int) {
	t.Helper()
	var set addonsv1.ClusterResourceSet
	if err := json.Unmarshal(result.Objects[len(result.Objects)-1], &set); err != nil || len(set.Spec.Resources) != len(result.Objects)-1 {
		t.Fatalf("the set lists %v of %d sources: %v", set.Spec.Resources, len(result.Objects)-1, err)
	}
	byKind = map[string][]manifest.Object{}
	for i, ref := range set.Spec.Resources {
		var source struct {
			Kind             string
			Metadata         metav1.ObjectMeta
			Data, BinaryData map[string][]byte
		}
		if err := json.Unmarshal(result.Objects[i], &source); err != nil || source.Kind != ref.Kind || source.Metadata.Name != ref.Name {
			t.Fatalf("%v is %s %s: %v", ref, source.Kind, source.Metadata.Name, err)
		}
		bundle, err := manifest.Parse(map[string][]byte{key: append(source.Data[key], source.BinaryData[key]...)})
		if err != nil {
			t.Fatal(err)
		}
		byKind[ref.Kind] = append(byKind[ref.Kind], bundle.Objects...)
	}
	return byKind, len(set.Spec.Resources)
}

func packText(text string, options Options) (Result, error) {
	options.Name = "set"
	return Pack([]File{{Name: "chart.yaml", Content: []byte(text)}}, options)
}

func TestPack(t *testing.T) {
	app := object("Service", "app", "")
	for name, test := range map[string]struct {
		text                  string
		options               Options
		want, remark, wantErr string
	}{
		"what is needed comes first": {text: app + object("ServiceAccount", "a", ""), want: "map[ConfigMap:[ServiceAccount a Service app]]"},
		"saved on Windows":           {text: "\ufeff" + strings.ReplaceAll(app+object("Pod", "b", ""), "\n", "\r\n"), want: "map[ConfigMap:[Service app Pod b]]"},
		"a Secret stays in one":      {text: app + object("Secret", "s", ""), want: "map[ConfigMap:[Service app] Secret:[Secret s]]", remark: "holds a Secret"},
		"a test hook":                {text: app + hook("probe", "test"), want: "map[ConfigMap:[Service app]]", remark: "Pod probe is left out"},
		"an install hook":            {text: hook("setup", "pre-install,pre-delete"), want: "map[ConfigMap:[Pod setup]]"},
		"a hook in a List": {
			text: `{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b", "annotations": {"helm.sh/hook": "post-delete"}}}]}`,
			want: "map[ConfigMap:[Pod a]]", remark: "Pod b is left out",
		},
		"a namespace is added":   {text: app, options: Options{TargetNamespace: "123", CreateNamespace: true}, want: "map[ConfigMap:[Namespace 123 Service app]]"},
		"a namespace is missing": {text: app, options: Options{TargetNamespace: "x"}, want: "map[ConfigMap:[Service app]]", remark: "--create-namespace"},
		"no output from helm":    {text: "", wantErr: "chart.yaml has no objects"},
		"only hooks":             {text: hook("probe", "test"), wantErr: "nothing but"},
		"a syntax error":         {text: app + "---\nkind: [\n", wantErr: "chart.yaml, document 2 (line 8)"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := packText(test.text, test.options)
			if err != nil || test.wantErr != "" {
				if test.wantErr == "" || !strings.Contains(fmt.Sprint(err), test.wantErr) {
					t.Fatalf("got the error %v, want %q", err, test.wantErr)
				}
				return
			}
			if got, _ := unpack(t, result); fmt.Sprint(got) != test.want {
				t.Errorf("got %v, want %s", got, test.want)
			}
			if remarks := strings.Join(result.Remarks, "\n"); !strings.Contains(remarks, test.remark) || test.remark == "" && remarks != "" {
				t.Errorf("the remarks are %q, want %q", remarks, test.remark)
			}
		})
	}
}

func TestLargeInputIsSplitToFit(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	noise := func(size int) string {
		bytes := make([]byte, size)
		_, _ = random.Read(bytes)
		return "data: {a: '" + base64.StdEncoding.EncodeToString(bytes) + "'}"
	}
	for name, test := range map[string]struct{ objects, size int }{
		"by size":  {objects: 20, size: 50 << 10},
		"by count": {objects: manifest.MaxObjects + 1, size: 1},
	} {
		t.Run(name, func(t *testing.T) {
			var text strings.Builder
			for i := range test.objects {
				text.WriteString(object("ConfigMap", fmt.Sprint("c", i), noise(test.size)))
			}
			result, err := packText(text.String(), Options{})
			if err != nil {
				t.Fatal(err)
			}
			got, sources := unpack(t, result)
			for i, o := range got["ConfigMap"] {
				if o.Name != fmt.Sprint("c", i) {
					t.Fatalf("object %d is %s", i, o)
				}
			}
			if len(got["ConfigMap"]) != test.objects || sources < 2 {
				t.Errorf("got %d objects in %d sources", len(got["ConfigMap"]), sources)
			}
			for _, source := range result.Objects {
				if len(source) > 255<<10 {
					t.Errorf("a source has %d bytes, which kubectl cannot copy into an annotation", len(source))
				}
			}
			if again, _ := packText(text.String(), Options{}); !reflect.DeepEqual(again, result) {
				t.Error("the same input gave another result")
			}
		})
	}
	if _, err := packText(object("ConfigMap", "huge", noise(1<<20)), Options{}); err == nil || !strings.Contains(err.Error(), "ConfigMap huge") {
		t.Errorf("an object that fits in no source gave %v", err)
	}
}

func TestHelmInputThatCannotBePacked(t *testing.T) {
	const list = `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Pod, metadata: {name: probe, annotations: {helm.sh/hook: test}}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: app}
  spec:
    replicas: ${cluster.variables.replicas}
`
	for want, file := range map[string]File{
		"in one List with a Helm hook": {Name: "list.yaml", Content: []byte(list)},
		"'Pulled:' and 'Digest:'":      {Name: "standard input", Content: []byte("Pulled: example.com/a:1\nDigest: sha256:0\n---\n")},
		"'helm template'":              {Name: "chart/values.yaml", Content: []byte("replicas: 1\n")},
	} {
		if _, err := Pack([]File{file}, Options{Name: "set"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
