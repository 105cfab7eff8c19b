package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheClustersUIDDecidesWhenKubeSystemHasNone(t *testing.T) {
	w := withoutStock(t)
	cluster := w.simulate("a")
	cluster.ClearIdentity()
	w.join(cluster)
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.awaitSetting(cluster, "a", "1")

	// For the same Cluster, nothing is repeated, even when a new set needs a connection.
	w.restart()
	w.writeSource("second", setting("second", "1"))
	w.addSet("second", applyOnce, "second")
	w.awaitAllApplied()
	w.expectWrites(cluster, 2)

	// Two unknown identities are not the same identity.
	w.stop()
	w.deleteCluster("a")
	cluster.Rebuild()
	cluster.ClearIdentity()
	w.join(cluster)
	w.must(exists(w.bindings().Get(w.ctx, "a")))
	w.start()
	w.awaitSetting(cluster, "a", "1")
	w.awaitSetting(cluster, "second", "1")
}
