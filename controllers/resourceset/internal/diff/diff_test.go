package diff

import "testing"

func TestMaskingShowsOnlyWhatChanged(t *testing.T) {
	before := `{"kind":"Secret","metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2"}},"list":[1234,{"kind":"hunter2"}],"gone":"hunter2"}`
	after := `{"kind":"Secret","metadata":{"annotations":{}},"list":[5678,{"kind":"hunter2"},"hunter3"]}`
	got, err := Unified([]byte(before), []byte(after), true)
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
