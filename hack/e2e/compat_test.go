package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/compat"
	"github.com/tether/tether/hack/internal/toolchain"
)

// The other compatibility checks need no API server, and are in hack/internal/compat.
func TestReleasedMetricsStillExist(t *testing.T) {
	t.Parallel()
	for _, commit := range toolchain.ReleasedCommits {
		t.Run(commit.Short(), func(t *testing.T) {
			release := findRelease(t, commit)
			source, err := compat.LoadModule(t.Context(), release.source)
			if err != nil {
				t.Fatal(err)
			}
			names := source.MetricNames()
			if len(names) == 0 {
				t.Fatal("found no metrics in the released source")
			}
			released := scrapeAfterWork(newWorld(t, bare), release.binary, names)
			current := scrapeAfterWork(newWorld(t, bare), binary, names)
			for _, change := range compat.CompareMetrics(released, current) {
				t.Errorf("incompatible with the release: %s", change)
			}
		})
	}
}

// scrapeAfterWork has a binary apply an add-on, and returns its metrics once it serves all the named ones.
func scrapeAfterWork(w *world, binary string, names []string) compat.Metrics {
	w.Helper()
	w.tether.Binary = binary
	// As an administrator, because today's RBAC need not suit a released binary.
	w.tether.RunKubeconfig = ""
	w.addCluster("a")
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set")
	w.start(election...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	var metrics compat.Metrics
	w.eventually(func() error {
		page, err := w.manager.Metrics(w.ctx)
		w.must(err)
		metrics, err = compat.ParseMetrics(page)
		w.must(err)
		for _, name := range names {
			if _, served := metrics[name]; !served {
				return fmt.Errorf("%s does not serve the released metric %s", binary, name)
			}
		}
		return nil
	})
	w.stop()
	return metrics
}
