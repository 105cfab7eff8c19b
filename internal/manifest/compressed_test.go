package manifest

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"testing"
)

func gzipped(t *testing.T, text string) []byte {
	t.Helper()
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, err := writer.Write([]byte(text))
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestCompressedValues(t *testing.T) {
	const text = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n"
	compressed := gzipped(t, text)
	overHalf := gzipped(t, text+strings.Repeat(" ", MaxDecompressedBytes/2))
	for name, test := range map[string]struct {
		values      map[string][]byte
		wantObjects int
		wantErr     string
	}{
		"compressed":                 {values: map[string][]byte{"a.yaml.gz": compressed}, wantObjects: 1},
		"two files joined by cat":    {values: map[string][]byte{"a.gz": slices.Concat(compressed, gzipped(t, "---\n"+text))}, wantObjects: 2},
		"saved on Windows":           {values: map[string][]byte{"a.gz": gzipped(t, byteOrderMark+strings.ReplaceAll(text, "\n", "\r\n"))}, wantObjects: 1},
		"text under such a key":      {values: map[string][]byte{"a.gz": []byte(text)}, wantObjects: 1},
		"encoded in base64 twice":    {values: map[string][]byte{"a.gz": base64.StdEncoding.AppendEncode(nil, compressed)}, wantErr: "not gzip data"},
		"under another key":          {values: map[string][]byte{"a.yaml": compressed}, wantErr: "ends in .gz"},
		"cut short":                  {values: map[string][]byte{"a.gz": compressed[:len(compressed)-4]}, wantErr: "cut short"},
		"past the limit in two keys": {values: map[string][]byte{"a.gz": overHalf, "b.gz": overHalf}, wantErr: "limit of 8 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			bundle, err := Parse(test.values)
			if (err != nil) != (test.wantErr != "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Fatalf("got the error %v, want %q", err, test.wantErr)
			}
			if len(bundle.Objects) != test.wantObjects {
				t.Errorf("got %d objects, want %d", len(bundle.Objects), test.wantObjects)
			}
		})
	}
}

func TestStrayHelmHooks(t *testing.T) {
	for hook, want := range map[string]string{
		"test": "test", "pre-delete, post-rollback": "pre-delete", "Test-Success": "test-success",
		"pre-install,pre-rollback": "", "post-upgrade": "", "": "",
	} {
		object := parseTemplate(t, "{apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {helm.sh/hook: '"+hook+"'}}}")
		if object.StrayHook != want {
			t.Errorf("the hook %q gave %q, want %q", hook, object.StrayHook, want)
		}
	}
}
