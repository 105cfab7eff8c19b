package toolchain

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSourceAtReadsHistoryAndExplainsAShallowClone(t *testing.T) {
	git := func(dir string, args ...string) string {
		t.Helper()
		settings := []string{"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}
		output, err := run(t.Context(), dir, "git", append(settings, args...)...)
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(string(output))
	}
	full := t.TempDir()
	commitFile := func(content string) Commit {
		t.Helper()
		if err := os.WriteFile(filepath.Join(full, "file"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		git(full, "add", "file")
		git(full, "commit", "-m", content)
		return Commit(git(full, "rev-parse", "HEAD"))
	}
	git(full, "init")
	released := commitFile("released")
	commitFile("today")
	shallow := t.TempDir()
	git(shallow, "clone", "--depth=1", "file://"+full, ".")

	source, err := (&Toolchain{root: full, progress: io.Discard}).SourceAt(t.Context(), released)
	if err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(filepath.Join(source, "file"))
	if err != nil || string(content) != "released" {
		t.Errorf("the file holds %q (%v), want what the released commit had", content, err)
	}

	_, err = (&Toolchain{root: shallow, progress: io.Discard}).SourceAt(t.Context(), released)
	if err == nil || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("a shallow clone gives %v, want an error that says how to get the history", err)
	}
}
