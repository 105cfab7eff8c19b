package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestDiffShowsTheOtherChangesWhileAnotherSetBlocksPruning(t *testing.T) {
	w := withoutStock(t)
	set := w.withPruning(realConfigMap("old", "a: b"))
	w.addSet("broken", reconcile, "missing")

	edit := w.writeFile([]byte(strings.ReplaceAll(realConfigMap("new", "a: b"), "$NS", w.namespace)))
	shown := w.command(1, "diff", set, "-n", w.namespace, "-f", edit).Stdout
	w.must(mentions(shown, "create ConfigMap "+w.namespace+"/new", "refused ConfigMap "+w.namespace+"/old: cannot prune", "the set broken"))
}

func TestDiffSaysThatApplyOnceIgnoresAnEdit(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("addon", realConfigMap("a", "a: b"))
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	if remark := w.command(0, "diff", "set", "-n", w.namespace).Stderr; remark != "" {
		t.Errorf("before the edit, diff says %q", remark)
	}

	w.writeSource("addon", realConfigMap("a", "a: c"))
	w.must(mentions(w.command(0, "diff", "set", "-n", w.namespace).Stderr, "ApplyOnce", "ConfigMap addon"))
}
