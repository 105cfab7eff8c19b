package resourceset

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	"sigs.k8s.io/yaml"
)

func TestIsDue(t *testing.T) {
	for name, test := range map[string]struct {
		record           *addonsv1.ResourceBinding
		once, reconciled bool
	}{
		"no record": {nil, true, true},
		"failed":    {&addonsv1.ResourceBinding{Hash: "now", Applied: new(false)}, true, true},
		"applied":   {&addonsv1.ResourceBinding{Hash: "now", Applied: new(true)}, false, false},
		"edited":    {&addonsv1.ResourceBinding{Hash: "then", Applied: new(true)}, false, true},
	} {
		if once, reconciled := isDue(test.record, "now", false), isDue(test.record, "now", true); once != test.once || reconciled != test.reconciled {
			t.Errorf("%s: got %t and %t", name, once, reconciled)
		}
	}
}

func TestOnlyAnotherWorkloadClusterVoidsRecords(t *testing.T) {
	ours, theirs := editionOf("ours", applyOnce, sourceOf("a", "Pod/a")), editionOf("theirs", applyOnce, sourceOf("a", "Pod/a"))
	members, now := rosterOf(member{runningSet, ours.set}, member{stocksSet, theirs.set}), identity{"cluster", "workload"}
	for name, test := range map[string]struct {
		before identity
		want   string
	}{
		"from stock":        {identity{}, "ours:1 theirs:1 owners=2"},
		"moved or restored": {identity{"old", "workload"}, "ours:1 theirs:1 owners=2"},
		"rebuilt":           {identity{"old", "old"}, "ours:0 theirs:1 owners=2"},
	} {
		binding := stocksBinding(ours, theirs)
		identify(binding, test.before, members)
		if identify(binding, now, members); outline(binding) != test.want || identityOf(binding) != now {
			t.Errorf("%s: got %q for %v", name, outline(binding), identityOf(binding))
		}
	}
}

func TestARecordIsTethersUntilStockRewritesIt(t *testing.T) {
	source := sourceOf("a", "Pod/a")
	binding := stocksBinding(editionOf("set", reconcile, source))
	if !recordedByStock(binding, "set", source.ref) {
		t.Fatal("stock's record is taken for tether's")
	}
	edit := []receipt{{set: "set", ref: source.ref, hash: "edited", applied: true, signed: true}}
	record(binding, edit, metav1.Unix(2, 0))
	if recordedByStock(binding, "set", source.ref) {
		t.Fatal("tether's record is taken for stock's")
	}

	again := binding.DeepCopy()
	if record(again, edit, metav1.Unix(3, 0)); !equality.Semantic.DeepEqual(again, binding) {
		t.Errorf("the same receipt changed the binding to %v", again)
	}

	recordOf(binding, "set", source.ref).LastAppliedTime = metav1.Unix(4, 0)
	if record(binding, nil, metav1.Unix(5, 0)); !recordedByStock(binding, "set", source.ref) || len(binding.Annotations) > 0 {
		t.Errorf("a rewritten record left %v", binding.Annotations)
	}
}

// Every later release must read this as it stands. See docs/stored-data.md.
const storedBinding = `
metadata:
  annotations:
    tether/cluster-uid: cluster
    tether/workload-uid: workload
    tether/server-side-applied: "0586167a403a"
spec:
  bindings:
  - clusterResourceSetName: cni
    resources:
    - {kind: ConfigMap, name: calico, hash: "sha256:0a", applied: true, lastAppliedTime: "2026-01-01T00:00:00Z"}
`

func TestAStoredBindingKeepsItsMeaning(t *testing.T) {
	var binding addonsv1.ClusterResourceSetBinding
	if err := yaml.UnmarshalStrict([]byte(storedBinding), &binding); err != nil {
		t.Fatal(err)
	}
	if identityOf(&binding) != (identity{"cluster", "workload"}) || recordedByStock(&binding, "cni", addonsv1.ResourceRef{Kind: "ConfigMap", Name: "calico"}) {
		t.Errorf("misread %v", binding.Annotations)
	}
}
