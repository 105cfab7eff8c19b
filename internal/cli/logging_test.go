package cli

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/klog/v2"
)

// logError returns what standard error gets when an error is logged.
func logError(t *testing.T, format, message string) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	defer klog.CaptureState().Restore()
	stderr := os.Stderr
	defer func() { os.Stderr = stderr }()
	os.Stderr = file

	logging := loggingFlags{format: format}
	if err := logging.apply(); err != nil {
		t.Fatal(err)
	}
	klog.Background().Error(errors.New(message), "Cannot apply")
	logged, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return string(logged)
}

func TestLogsAreEscaped(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	for name, test := range map[string]struct{ format, message, want string }{
		"text of several lines": {format: "text", message: "a\n\x1b[2J", want: "err=<\n\ta\n\t" + `\x1b[2J` + "\n >\n"},
		"long text is clipped":  {format: "text", message: long, want: "bytes left out"},
		"JSON is whole":         {format: "json", message: "\u009b" + long, want: `"\u009b` + long + `"`},
	} {
		if got := logError(t, test.format, test.message); strings.Count(got, test.want) != 1 {
			t.Errorf("%s: got %.200q, want %.200q once", name, got, test.want)
		}
	}
}
