package toolchain

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// ReleasedCommits are the commits that users run, oldest first. The upgrade test
// and the compatibility checks run against each of them, so add every release here.
var ReleasedCommits = []Commit{
	"658f445eb788a3ccfede1854984f9e118c160c66",
}

// A Commit is a full hash in the checkout's git history.
type Commit string

// Short returns the abbreviation that git shows.
func (c Commit) Short() string { return fmt.Sprintf("%.7s", string(c)) }

// SourceAt returns a directory that holds the repository's files as they were at a commit.
func (t *Toolchain) SourceAt(ctx context.Context, commit Commit) (string, error) {
	return t.cached(ctx, "source-"+commit.Short(), string(commit), "Extracting commit "+commit.Short(), func(dir string) error {
		if _, err := run(ctx, t.root, "git", "cat-file", "-e", string(commit)+"^{commit}"); err != nil {
			return fmt.Errorf("the released commit %s is not in this checkout's git history; "+
				"use a git clone, and if it is shallow, run 'git fetch --unshallow': %w", commit.Short(), err)
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		archive := filepath.Join(dir, ".source.tar")
		if _, err := run(ctx, t.root, "git", "archive", "--output", archive, string(commit)); err != nil {
			return err
		}
		if _, err := run(ctx, dir, "tar", "-xf", archive); err != nil {
			return err
		}
		return os.Remove(archive)
	})
}

// TetherAt builds tether as it was at a commit, and returns the binary's path.
func (t *Toolchain) TetherAt(ctx context.Context, commit Commit) (string, error) {
	source, err := t.SourceAt(ctx, commit)
	if err != nil {
		return "", err
	}
	dir, err := t.cached(ctx, "tether-"+commit.Short(), string(commit), "Building tether at commit "+commit.Short(), func(dir string) error {
		// The source is inside the checkout, so Go would stamp the binary with today's commit.
		_, err := run(ctx, source, "go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "tether"), "./cmd/tether")
		return err
	})
	return filepath.Join(dir, "tether"), err
}
