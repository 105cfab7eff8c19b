package e2e

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

func TestAWaveWaitsForTheLastToBeReady(t *testing.T) {
	w := withoutStock(t)
	others := w.withWaves("resync=1s")
	others[0].StartOutage()
	w.writeSource("set", app("app:2"))
	w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "Wave 1: 1 of 4", "Cluster real: Deployment", "has not seen the edit")
	w.stop()
	w.start()
	w.reportApp("app:2", appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1})
	w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "Wave 1: 1 of 4", "Pods not updated")
	w.awaitSyncs(bindingQueue, 12)
	w.expectImage("app:1", others...)

	w.reportApp("app:2", appReady)
	w.awaitNoCondition("set", "RollingOut")
	w.expectImage("app:2", others[1:]...)
	others[0].EndOutage()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.expectImage("app:2", others...)
}

func TestAFailedWaveHaltsUntilARevert(t *testing.T) {
	w := withoutStock(t)
	others := w.withWaves()
	w.writeSource("set", app("app:bad"))
	w.reportApp("app:bad", appStuck)
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster real", "/app has exceeded its progress deadline")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "halted at Cluster real")
	w.must(mentions(w.command(1, "status", "set", "-n", w.namespace, "--watch").Stdout, "halted at Cluster real", "the rollout is halted"))

	// Neither a restart, nor a recovery, nor a source that goes and returns, nor a slip clears it.
	w.stop()
	w.reportApp("app:bad", appReady)
	w.must(w.client.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "set", metav1.DeleteOptions{}))
	w.start(resyncOften)
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "does not exist")
	w.annotateSet("set", "tether/rollout", "a fifth")
	w.writeSource("set", app("app:bad"))
	w.awaitCondition("set", "InvalidAnnotations", metav1.ConditionTrue, "a fifth")
	late := w.addCluster("late")
	w.awaitResyncs()
	w.annotateSet("set", "tether/rollout", "20%")
	w.awaitStatusCause("set", "late", "it has the last good revision")
	w.awaitResyncs()
	w.expectImage("app:1", append(others, late)...)
	if halted := w.metric("tether_addon_halted_rollouts"); halted != 1 {
		t.Errorf("the metric counts %g halted rollouts", halted)
	}

	w.writeSource("set", app("app:1"))
	w.reportApp("app:1", appReady)
	w.awaitNoCondition("set", "RollingOut")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.expectImage("app:1", append(others, late)...)
}

func TestAnEditThatChangesNothingDoesNotLetABadOneThrough(t *testing.T) {
	w := withoutStock(t)
	others := w.withWaves()
	w.writeSource("unrelated", realConfigMap("unrelated", "a: b"))
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) {
		set.Spec.Resources = append(set.Spec.Resources, configMapRef("unrelated"))
	})
	w.reportApp("app:1", appReady)
	w.command(0, "status", "set", "-n", w.namespace, "--watch")
	w.writeSource("set", app("app:bad"))
	w.reportApp("app:bad", appStuck)
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster real")
	// The next edit leaves the Deployment as it is, so it is the timeout that halts it.
	w.annotateSet("set", "tether/rollout-timeout", "2s")
	halted := w.getSet("set").Annotations["tether/rollout-state"]
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Spec.Resources = set.Spec.Resources[:1] })
	w.eventually(func() error {
		if state := w.getSet("set").Annotations["tether/rollout-state"]; state == halted || !strings.Contains(state, "halt") {
			return fmt.Errorf("the rollout is at %s", state)
		}
		return nil
	})
	w.expectImage("app:1", others...)
}

func TestWhatHaltsARollout(t *testing.T) {
	for name, test := range map[string]struct {
		edit  func(*world)
		cause string
	}{
		"a refused object": {func(w *world) { w.writeSource("set", app("app:2"), realConfigMap("BAD", "a: b")) }, "is invalid"},
		"the timeout":      {func(w *world) { w.writeSource("set", app("app:2")) }, "after 2s, Deployment"},
		"an edit by way of a new source": {func(w *world) {
			w.writeSource("set-v2", app("app:2"))
			w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Spec.Resources[0].Name = "set-v2" })
		}, "after 2s, Deployment"},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			others := w.withWaves("rollout-timeout=2s")
			test.edit(w)
			w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "Cluster real", test.cause)
			w.stop()
			w.expectImage("app:1", others...)
		})
	}
}

func TestAClusterThatTheEditCutsOffHaltsTheRollout(t *testing.T) {
	w := withoutStock(t)
	name := "sim"
	for compareRolloutOrder(name, realName) > 0 {
		name += "x"
	}
	first, set := w.addCluster(name), w.namespace
	w.addRealCluster()
	w.start()
	w.writeSource(set, app("app:1"), realConfigMap("leaves", "a: b"))
	w.addSetWith(set, "rollout=50%", "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	written := len(w.writesSince(workload, 0))

	w.writeSource(set, strings.Replace(app("app:2"), "availableReplicas: 1", "availableReplicas: 0", 1))
	w.awaitCondition(set, "RollingOut", metav1.ConditionTrue, "Pods not available")
	first.StartOutage()
	w.awaitResourcesApplied(set, metav1.ConditionFalse, "cannot connect")
	w.annotateSet(set, "tether/rollout-timeout", "1s")
	w.awaitCondition(set, "RollingOut", metav1.ConditionFalse, "Cluster "+name, "cannot connect")
	if writes := w.writesSince(workload, written); len(writes) > 0 {
		t.Errorf("the second wave got %v", writes)
	}

	w.editSet(set, func(set *addonsv1.ClusterResourceSet) { delete(set.Annotations, "tether/rollout") })
	w.eventually(func() error { return gone(w.realConfigMap("leaves")) })
	if state, stored := w.getSet(set).Annotations["tether/rollout-state"]; stored {
		t.Errorf("the set still has %s", state)
	}
}
