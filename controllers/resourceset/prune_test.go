package resourceset

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/manifest"
)

func TestTheFateOfWhatLeft(t *testing.T) {
	labelledBy := func(manager string) []metav1.ManagedFieldsEntry {
		return []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:labels":{"f:` + partOfLabel + `":{}}}}`)}}
	}
	other := editionOf("other", applyOnce, sourceOf("s", "ConfigMap/shared", "Node/shared"))
	for _, test := range []struct {
		object, namespace, manager, wish string
		want                             fate
	}{
		{"ConfigMap/a", "default", "tether", "", fate{doomed: true}},
		{"ConfigMap/a", "default", "kubectl", "true", fate{}},
		{"ConfigMap/a", "default", "tether", "false", fate{}},
		{"ConfigMap/a", "default", "tether", "never", fate{}},
		{"ConfigMap/shared", "default", "tether", "true", fate{heir: other}},
		{"ConfigMap/shared", "elsewhere", "tether", "", fate{doomed: true}},
		{"Node/shared", "", "tether", "", fate{heir: other}},
		{"Namespace/a", "", "tether", "", fate{}},
		{"Namespace/a", "", "tether", "true", fate{doomed: true}},
		{"Namespace/default", "", "tether", "true", fate{}},
	} {
		kind, name, _ := strings.Cut(test.object, "/")
		l := leaver{id: objectID{schema.GroupKind{Kind: kind}, test.namespace, name}, live: &metav1.ObjectMeta{ManagedFields: labelledBy(test.manager)}}
		l.object = &manifest.Object{Kind: l.id.kind.WithVersion("v1")}
		if test.wish != "" {
			metav1.SetMetaDataAnnotation(l.live, pruneAnnotation, test.wish)
		}
		if got := fateOf(l, []*edition{other}, nil); got != test.want {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestAnInventoryHasAValidNameForAnySet(t *testing.T) {
	a, b := parentName(strings.Repeat("a", 252)+"a"), parentName(strings.Repeat("a", 252)+"b")
	if len(a) > 253 || a == b {
		t.Errorf("the names are %s and %s", a, b)
	}
}

func TestMaskingShowsOnlyWhatChanged(t *testing.T) {
	before := `{"kind":"Secret","metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2"}},"list":[1234,{"kind":"hunter2"}],"gone":"hunter2"}`
	after := `{"kind":"Secret","metadata":{"annotations":{}},"list":[5678,{"kind":"hunter2"},"hunter3"]}`
	change, err := describeChange("update", []byte(before), []byte(after), true)
	const want = `@@ -1,7 +1,7 @@
-gone: '***'
 kind: Secret
 list:
-- '*** (before)'
+- '*** (after)'
 - kind: '***'
+- '***'
 metadata:
   annotations: {}
`
	if err != nil || change.Diff != want {
		t.Errorf("got %v and\n%s", err, change.Diff)
	}
}
