package snapshot

import (
	"strings"
	"testing"
)

func TestAFileThatDoesNotParseIsRefusedWithItsCause(t *testing.T) {
	const object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n"
	for _, test := range []struct {
		name, file   string
		want, unwant string
	}{
		{name: "a fault of the whole file has no position", file: "# caf\xe9\n" + object, want: "UTF-8", unwant: "line"},
		{name: "a fault in a document has its position", file: object + "---\npassword: [hunter2\n", want: "document 2", unwant: "hunter2"},
		{name: "an empty file", file: "", want: "no objects", unwant: "line"},
		{name: "only comments", file: "# nothing\n", want: "no objects", unwant: "line"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := parseFile([]byte(test.file))
			if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), test.unwant) {
				t.Errorf("got %v, want an error with %q and without %q", err, test.want, test.unwant)
			}
		})
	}
}
