package e2e

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// upgradeSettledAddOns upgrades a fleet whose sets share objects and prune, has the
// new tether store its own format, and then gives the sets back to stock.
func upgradeSettledAddOns(w *world, release releasedTether) {
	const namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}\n"
	older := w.namespace + "-a"
	newer := w.namespace + "-b"
	args := []string{"--namespace=" + w.namespace, resyncOften}
	w.addRealCluster()
	simulated := w.addClustersInRolloutOrder(2)
	// expectNoWorkloadWrites runs a step, and checks that no workload cluster was written to.
	expectNoWorkloadWrites := func(step func()) {
		w.Helper()
		realWrites := len(w.writesSince(workload, 0))
		var simulatedWrites []int
		for _, cluster := range simulated {
			simulatedWrites = append(simulatedWrites, cluster.Writes())
		}
		step()
		if writes := w.writesSince(workload, realWrites); len(writes) > 0 {
			w.Errorf("the real cluster got %v", writes)
		}
		for i, cluster := range simulated {
			w.expectWrites(cluster, simulatedWrites[i])
		}
	}

	w.startRecorded(release.binary, args...)
	w.writeSource(older, namespace, realConfigMap("shared", "x: old, from-a: '1'"))
	w.addSetWith(older, "prune=true")
	w.awaitAllApplied()
	w.writeSource(newer, namespace, realConfigMap("shared", "x: new"), realConfigMap("dropped", "a: b"))
	w.addSetWith(newer, "prune=true")
	w.writeSource("waves", namespace, realConfigMap("shared", "from-waves: '1'"))
	w.addSetWith("waves", "rollout=50%")
	w.writeSource("once", namespace, realConfigMap("once", "a: b"))
	w.addSet("once", applyOnce, "once")
	w.awaitAllApplied()
	w.awaitRealData("shared", data{"x": "old", "from-a": "1", "from-waves": "1"})
	w.awaitResyncs()
	w.stop()

	requestsBefore := len(requestsFromTether(simulated[0]))
	expectNoWorkloadWrites(func() {
		w.startRecorded(binary, args...)
		w.awaitResyncs()
		w.awaitPruneDelay()
		w.awaitAllApplied()
		w.command(0, "status", "-n", w.namespace, "--watch")
	})
	if requests := requestsFromTether(simulated[0])[requestsBefore:]; len(requests) > 0 {
		w.Errorf("after the upgrade, tether sent %v", requests)
	}

	// What the release stored is enough to pass a shared object on, and to prune.
	w.deleteSet(older, metav1.DeletePropagationBackground)
	w.awaitRealData("shared", data{"x": "new", "from-waves": "1"})
	w.writeSource(newer, namespace, realConfigMap("shared", "x: new"))
	w.awaitPruned("dropped")
	w.command(0, "status", "-n", w.namespace, "--watch")
	w.awaitResyncs()

	expectNoWorkloadWrites(func() {
		w.handOver(0, data{newer: "released", "waves": "released", "once": "released"}, "release", "crs", "--all", "--force")
		w.awaitStockReconcile(newer, "waves", "once")
	})
}
