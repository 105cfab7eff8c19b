package e2e

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// "make dev" offers simulated clusters to try tether diff on.
func TestDiffChangesNothingOnASimulatedCluster(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.writeSource("set", setting("edited", "old"))
	w.addSetWith("set")
	w.start()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.stop()
	before := cluster.Objects("configmaps")
	writes := cluster.Writes()

	w.writeSource("set", setting("edited", "new"), setting("added", "new"))
	shown := w.command(1, "diff", "set", "-n", w.namespace).Stdout
	w.must(mentions(shown, "update ConfigMap default/edited", "+  value: new", "create ConfigMap default/added"))

	if after := cluster.Objects("configmaps"); !reflect.DeepEqual(after, before) {
		t.Errorf("tether diff changed the cluster's ConfigMaps; it sent %v", cluster.Requests())
	}
	w.expectWrites(cluster, writes)
}
