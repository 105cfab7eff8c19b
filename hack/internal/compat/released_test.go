package compat_test

import (
	"os"
	"testing"

	"github.com/tether/tether/hack/internal/compat"
	"github.com/tether/tether/hack/internal/toolchain"
)

// These tests hold the checkout against each released commit. Metrics need a
// running tether, so TestReleasedMetricsStillExist is in hack/e2e.

func TestReleasedGoAPIStillExists(t *testing.T) {
	forEachRelease(t, func(t *testing.T, tools *toolchain.Toolchain, commit toolchain.Commit) []string {
		released, current := loadBoth(t, tools, commit)
		return compat.CompareGoAPI(released, current)
	})
}

func TestReleasedJSONFieldsStillExist(t *testing.T) {
	forEachRelease(t, func(t *testing.T, tools *toolchain.Toolchain, commit toolchain.Commit) []string {
		released, current := loadBoth(t, tools, commit)
		documents := released.JSONDocuments()
		if len(documents) == 0 {
			t.Fatal("found no JSON output in the released source, so there is nothing to compare")
		}
		t.Logf("Comparing %d documents", len(documents))
		return compat.CompareJSON(documents, current.JSONDocuments())
	})
}

func TestReleasedCommandsAndFlagsStillExist(t *testing.T) {
	forEachRelease(t, func(t *testing.T, tools *toolchain.Toolchain, commit toolchain.Commit) []string {
		releasedBinary, err := tools.TetherAt(t.Context(), commit)
		must(t, err)
		currentBinary, err := tools.Tether(t.Context())
		must(t, err)
		released, err := compat.ReadCommands(t.Context(), releasedBinary)
		must(t, err)
		current, err := compat.ReadCommands(t.Context(), currentBinary)
		must(t, err)
		if len(released["tether run"].Flags) == 0 {
			t.Fatal("found no flags of 'tether run' in the released binary's help, so there is nothing to compare")
		}
		t.Logf("Comparing %d commands", len(released))
		return compat.CompareCommands(released, current)
	})
}

// forEachRelease fails the test on each incompatible change that compare returns.
func forEachRelease(t *testing.T, compare func(*testing.T, *toolchain.Toolchain, toolchain.Commit) []string) {
	tools, err := toolchain.New(os.Stdout)
	must(t, err)
	for _, commit := range toolchain.ReleasedCommits {
		t.Run(commit.Short(), func(t *testing.T) {
			for _, change := range compare(t, tools, commit) {
				t.Errorf("incompatible with the release: %s", change)
			}
		})
	}
}

func loadBoth(t *testing.T, tools *toolchain.Toolchain, commit toolchain.Commit) (released, current *compat.Module) {
	t.Helper()
	source, err := tools.SourceAt(t.Context(), commit)
	must(t, err)
	released, err = compat.LoadModule(t.Context(), source)
	must(t, err)
	current, err = compat.LoadModule(t.Context(), tools.Root())
	must(t, err)
	return released, current
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
