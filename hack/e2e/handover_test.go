package e2e

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

func TestStockToTetherAndBackWritesNothingToTheWorkload(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.writeSource("first", realConfigMap("first", "a: b"))
	w.patchSource("first", fmt.Sprintf(`{"data":{"Z.yaml":%q}}`, strings.ReplaceAll(realConfigMap("z", "a: b"), "$NS", w.namespace)))
	w.createSecret("second", addonsv1.ClusterResourceSetSecretType, realConfigMap("second", "a: b"))
	always := lab.NewResourceSet("always", reconcile, fleetLabels, "first")
	always.Spec.Resources = append(always.Spec.Resources, secretRef("second"))
	w.createSet(always)
	w.awaitResourcesApplied("always", metav1.ConditionTrue)
	third := w.writeSource("third", realConfigMap("third", "a: b"))
	w.addPlainSet("once", applyOnce, "third")
	before := w.awaitSourceApplied(realName, "once", "third", third)
	w.awaitResourcesApplied("once", metav1.ConditionTrue)
	written := len(w.writesSince(workload, 0))

	w.start(resyncOften)
	w.handOver(0, data{"always": "taken", "once": "taken"}, "take", "--all")
	w.awaitClusterUIDRecorded(realName)
	w.awaitResyncs()
	w.handOver(0, data{"always": "released", "once": "released"}, "release", "--all")
	w.awaitStockReconcile("always", "once")

	if writes := w.writesSince(workload, written); len(writes) > 0 || written == 0 {
		t.Errorf("after stock's %d writes, the workload cluster got %v", written, writes)
	}
	after := w.awaitClusterUIDRecorded(realName)
	if !reflect.DeepEqual(after.Spec, before.Spec) || metav1.HasAnnotation(after.ObjectMeta, clusterv1.PausedAnnotation) {
		t.Errorf("the binding went from %+v to %+v", before, after)
	}
}

func TestStockRepeatsNothingThatTetherApplied(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.patchSource("addon", fmt.Sprintf(`{"data":{"Z.yaml":%q}}`, setting("z", "1")))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	w.handOver(0, data{"set": "released"}, "release", "crs/set")
	w.awaitStockReconcile("set")
	w.expectWrites(cluster, 2)
}

func TestStockAndTetherShareABinding(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	w.start()
	theirContent, ourContent := w.writeSource("theirs", setting("theirs", "1")), w.writeSource("ours", setting("ours", "1"))
	theirs, ours := w.addPlainSet("theirs", reconcile, "theirs"), w.addSet("ours", reconcile, "ours")
	w.awaitSourceApplied("a", "theirs", "theirs", theirContent)
	w.awaitSourceApplied("a", "ours", "ours", ourContent)
	w.awaitBindingEntries("a", theirs, ours)

	w.awaitSourceApplied("a", "theirs", "theirs", w.writeSource("theirs", setting("theirs", "2")))
	w.awaitSourceApplied("a", "ours", "ours", ourContent)
	w.deleteSet("ours", metav1.DeletePropagationBackground)
	if binding := w.awaitBindingEntries("a", theirs); metav1.HasAnnotation(binding.ObjectMeta, clusterv1.PausedAnnotation) {
		t.Error("the binding is still marked as handed over")
	}
	for _, request := range requestsFromTether(cluster) {
		if request.IsWrite() && !strings.HasSuffix(request.Path, "/ours") {
			t.Errorf("tether sent %s", request)
		}
	}
}

func TestTakeAndReleaseSelectAsKubectlDoes(t *testing.T) {
	w := withoutStock(t)
	w.addCluster("a")
	w.writeSource("addon", setting("a", "1"))
	w.addPlainSet("matching", applyOnce, "addon")
	labelled := lab.NewResourceSet("labelled", applyOnce, data{"fleet": "other"}, "addon")
	labelled.Labels = data{"team": "blue"}
	w.createSet(labelled)
	w.createSet(lab.NewResourceSet("named", applyOnce, data{"fleet": "other"}, "addon"))

	w.handOver(0, data{"matching": "taken", "labelled": "taken", "named": "taken"}, "take", "--all", "--dry-run")
	if writes := w.writesSince(w.server, 0); len(writes) > 0 {
		t.Errorf("a dry run wrote %v", writes)
	}
	w.handOver(0, data{"matching": "taken"}, "take", "--cluster", "a")
	w.handOver(0, data{"labelled": "taken"}, "take", "-l", "team=blue")
	w.handOver(0, data{"named": "taken", "matching": "unchanged"}, "take", "ClusterResourceSet", "named", "matching")
	w.must(mentions(w.command(0, "take", "-l", "team=blue", "-A", "--dry-run").Stdout, "clusterresourceset "+w.namespace+"/labelled unchanged (dry run)"))
	w.must(mentions(w.command(2, "take", "crs", "absent", "-n", w.namespace).Stderr, `no clusterresourceset "absent"`))

	w.handOver(0, data{"named": "released"}, "release", "crs/named", "--dry-run=client")
	w.must(mentions(w.handOver(1, data{"named": "pending"}, "release", "crs/named", "--timeout=1ms"), "--offline"))
	w.handOver(0, data{"matching": "released", "labelled": "released", "named": "released"}, "release", "--all", "--offline")
	if left := w.getSet("named").Annotations; len(left) > 0 {
		t.Errorf("the release left %v", left)
	}
}

func TestAnOfflineReleaseUnmarksBindings(t *testing.T) {
	w := besideStock(t)
	w.withAppliedSet()
	w.stop()
	w.handOver(0, data{"set": "released"}, "release", "--all", "--offline")
	if binding := w.awaitClusterUIDRecorded("a"); metav1.HasAnnotation(binding.ObjectMeta, clusterv1.PausedAnnotation) {
		t.Error("the binding is still marked as handed over")
	}
}

func TestARealPauseIsNeverTouched(t *testing.T) {
	w := withoutStock(t)
	w.addPlainSet("paused", applyOnce, "addon")
	w.annotateSet("paused", clusterv1.PausedAnnotation, "")
	w.addPlainSet("plain", applyOnce, "addon")
	before := w.getSet("paused")

	w.handOver(1, data{"paused": "refused", "plain": "taken"}, "take", "--all")
	w.handOver(1, data{"paused": "refused", "plain": "released"}, "release", "--all", "--force", "--offline")
	if after := w.getSet("paused"); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("the set changed to %+v", after)
	}
}

func TestReleaseRefusesWhatStockWouldMishandle(t *testing.T) {
	w := withoutStock(t)
	w.start()
	w.writeSource("fine", setting("a", "1"))
	w.writeSource("list", `{"apiVersion":"v1","kind":"List","items":[]}`)
	w.writeSource("homeless", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n")
	for set, source := range map[string]string{"fine": "fine", "list": "list", "homeless": "homeless", "declared": "fine", "pruning": "fine"} {
		w.addSet(set, applyOnce, source)
	}
	w.annotateSet("pruning", "tether/prune", "true")
	w.annotateSet("declared", corev1.LastAppliedConfigAnnotation, `{"metadata":{"annotations":{"cluster.x-k8s.io/paused":"tether"}}}`)

	reasons := w.handOver(1, data{"fine": "released", "list": "refused", "homeless": "refused", "declared": "refused", "pruning": "refused"}, "release", "--all")
	w.must(mentions(reasons, "has a List", "has no namespace", "kubectl apply", "tether/prune", "--force"))
	w.handOver(0, data{"list": "released"}, "release", "crs", "list", "--force")
}

func TestReleaseLetsThePassInFlightEnd(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	cluster.HangWrites()
	w.start()
	content := w.writeSource("addon", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")
	w.awaitHangingWrite(cluster)

	w.handOver(1, data{"set": "pending"}, "release", "--all", "--timeout=300ms")
	cluster.ReleaseWrites()
	w.awaitCondition("set", clusterv1.PausedCondition, metav1.ConditionFalse)
	w.awaitSourceApplied("a", "set", "addon", content)
	w.awaitStockReconcile("set")
	w.expectWrites(cluster, 1)
}
