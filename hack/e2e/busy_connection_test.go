package e2e

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tether/tether/controllers"
	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/internal/testhook"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// A connection's lock is normally held for microseconds. To hold it for longer,
// this test runs the real add-on worker in its own process.
func TestGuarantee1ABusyConnectionHoldsUpNoOwnershipAndIsNoError(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	api, err := kube.NewAPI(w.Config(plane.Deployed), w.namespace)
	w.must(err)
	registry := prometheus.NewRegistry()
	queueMetrics := queue.NewMetrics(registry)
	clusters := kube.NewClusterCache(api)
	connections := remote.NewPool(api, clusters, remote.Config{Registry: registry})
	worker := resourceset.New(resourceset.Config{
		API:        api,
		Clusters:   clusters,
		Pool:       connections,
		Events:     kube.NewEvents(w.ctx, api, kube.FieldManager),
		Mode:       controllers.ManageHandedOver,
		SyncPeriod: time.Hour,
		Metrics:    queueMetrics,
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { api.Run(w.ctx) })
	w.must(api.WaitForCaches(w.ctx))

	locked := make(chan struct{})
	unlock := make(chan struct{})
	holding := testhook.OnConnectionLock(w.ctx, func() {
		close(locked)
		select {
		case <-unlock:
		case <-w.ctx.Done():
		}
	})
	running.Go(func() { _, _ = connections.Acquire(holding, clusters.Get(w.key("a"))) })
	<-locked
	running.Go(func() { connections.Run(w.ctx) })
	running.Go(func() { worker.Run(w.ctx) })

	content := w.writeSource("addon", setting("a", "1"))
	set := w.addSet("set", applyOnce, "addon")
	w.eventually(func() error { return ownedBy(set)(w.source("addon")) })
	w.awaitBindingEntries("a", set)

	// From here on only the worker's own retries wake it. Those of a busy connection
	// start at 10 ms and stay under half a second. With the backoff of an error or
	// of a conflict, this many would take minutes, and outlast the test's waitTimeout.
	const retries = 18
	const contention = "tether_workload_lock_contention_total"
	before := w.counterIn(registry, contention, "")
	w.eventually(func() error {
		if got := w.counterIn(registry, contention, "") - before; got < retries {
			return fmt.Errorf("the worker has asked again %g times, want %d", got, retries)
		}
		return nil
	})
	w.expectWrites(cluster, 0)

	close(unlock)
	w.awaitSourceApplied("a", "set", "addon", content)
	busy := w.counterIn(registry, "tether_syncs_total", "busy")
	failed := w.counterIn(registry, "tether_syncs_total", "error")
	if busy < retries || failed > 0 {
		t.Errorf("%g syncs were busy and %g failed, want at least %d and none", busy, failed, retries)
	}
}

// counterIn adds up a counter's series that have the given outcome label, which
// is empty for a counter without one. There must be such a series.
func (w *world) counterIn(registry *prometheus.Registry, name, outcome string) (sum float64) {
	w.Helper()
	families, err := registry.Gather()
	w.must(err)
	found := false
	for _, family := range families {
		for _, series := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range series.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if family.GetName() == name && labels["outcome"] == outcome {
				found = true
				sum += series.GetCounter().GetValue()
			}
		}
	}
	if !found {
		w.Fatalf("there is no series of %s with the outcome %q", name, outcome)
	}
	return sum
}
