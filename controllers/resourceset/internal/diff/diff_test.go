package diff

import "testing"

func TestMaskingShowsOnlyWhatChanged(t *testing.T) {
	before := `{"kind":"Secret","metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2"}},"list":[1234,{"kind":"hunter2"}],"gone":"hunter2"}`
	after := `{"kind":"Secret","metadata":{"annotations":{}},"list":[5678,{"kind":"hunter2"},"hunter3"]}`
	got, err := Unified([]byte(before), []byte(after), MaskAll)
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
	if err != nil || got != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestOnlyReplacedValuesAreMasked(t *testing.T) {
	got, err := Unified([]byte(`{"data":{"changed":"secret","removed":"secret","same":"a"}}`), []byte(`{"data":{"changed":"b","same":"a"}}`), MaskReplaced)
	want := "@@ -1,4 +1,3 @@\n data:\n-  changed: '*** (before)'\n-  removed: '***'\n+  changed: b\n   same: a\n"
	if got != want || err != nil {
		t.Errorf("got %v and\n%s", err, got)
	}
}
