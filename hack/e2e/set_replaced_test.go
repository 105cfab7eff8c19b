package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

func TestGuarantee6AKilledEditIsUndoneEvenIfTheRevertReplacesTheSet(t *testing.T) {
	w := withoutStock(t)
	clusters := w.addClustersInRolloutOrder(2)
	version := func(value string) string { return setting("first", value) + setting("second", value) }
	w.writeSource("set", version("good"))
	w.addSetWith("set")
	w.start()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	for _, cluster := range clusters {
		cluster.SetAdmission(hangWritesOf("second"))
	}
	w.writeSource("set", version("bad"))
	for _, cluster := range clusters {
		w.awaitSetting(cluster, "first", "bad")
	}
	w.manager.Kill()

	w.writeSource("set", version("good"))
	// This is what "kubectl replace" does to the metadata that the manifest lacks.
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) {
		set.Finalizers = nil
		delete(set.Annotations, "tether/edits")
	})
	for _, cluster := range clusters {
		cluster.SetAdmission(nil)
	}
	w.start()
	for _, cluster := range clusters {
		w.awaitSetting(cluster, "first", "good")
	}
}
