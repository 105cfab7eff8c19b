package binding_test

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
)

func TestIsDue(t *testing.T) {
	for _, test := range []struct {
		name                 string
		record               binding.Record
		applyOnce, reconcile bool
	}{
		{name: "no record", applyOnce: true, reconcile: true},
		{name: "failed", record: binding.Record{Hash: "now"}, applyOnce: true, reconcile: true},
		{name: "applied", record: binding.Record{Hash: "now", Applied: true}},
		{name: "edited", record: binding.Record{Hash: "then", Applied: true}, reconcile: true},
	} {
		if once, reconcile := test.record.IsDue("now", false), test.record.IsDue("now", true); once != test.applyOnce || reconcile != test.reconcile {
			t.Errorf("%s: got %t and %t", test.name, once, reconcile)
		}
	}
}

func TestOnlyAnotherWorkloadClusterVoidsRecords(t *testing.T) {
	ours, theirs := fixture.ApplyOnce("ours", fixture.Source("a", "Pod/a")), fixture.ApplyOnce("theirs", fixture.Source("a", "Pod/a"))
	members := fixture.Members(binding.Member{Role: binding.Running, Set: ours.Set}, binding.Member{Role: binding.RunByStock, Set: theirs.Set})
	known := binding.Identity{Cluster: "cluster", Workload: "workload"}
	const kept, voided = "ours:1 theirs:1 owners=2", "ours:0 theirs:1 owners=2"
	for _, test := range []struct {
		name        string
		before, now binding.Identity
		want        string
	}{
		{name: "from stock", now: known, want: kept},
		{name: "moved or restored", before: binding.Identity{Cluster: "old", Workload: "workload"}, now: known, want: kept},
		{name: "rebuilt", before: binding.Identity{Cluster: "old", Workload: "old"}, now: known, want: voided},
		{name: "no identity, the same Cluster", before: known, now: binding.Identity{Cluster: "cluster"}, want: kept},
		{name: "no identity, another Cluster", before: binding.Identity{Cluster: "old"}, now: binding.Identity{Cluster: "cluster"}, want: voided},
	} {
		b := binding.Read(fixture.StocksBinding(ours, theirs))
		b.Identify(test.before, members)
		b.Identify(test.now, members)
		if got := outline(b.Object()); got != test.want || b.Identity().Cluster != test.now.Cluster {
			t.Errorf("%s: got %q for %v", test.name, got, b.Identity())
		}
	}
}

func TestARecordIsTethersUntilStockRewritesIt(t *testing.T) {
	src := fixture.Source("a", "Pod/a")
	b := binding.Read(fixture.StocksBinding(fixture.Reconcile("set", src)))
	if !b.WrittenByStock("set", src.Ref) {
		t.Fatal("stock's record is taken for tether's")
	}
	b.SetRecord("set", src.Ref, binding.Record{Hash: "edited", Applied: true, Time: metav1.Unix(2, 0)}, true)
	b.SetNote("set", binding.Note{Revision: "r", Fingerprint: "f"})
	b = binding.Read(b.Object())
	if b.WrittenByStock("set", src.Ref) || b.Note("set").Fingerprint != "f" {
		t.Fatal("tether's record is taken for stock's")
	}

	again := b.Copy()
	again.SetRecord("set", src.Ref, binding.Record{Hash: "edited", Applied: true, Time: metav1.Unix(3, 0)}, true)
	if !equality.Semantic.DeepEqual(again.Object(), b.Object()) {
		t.Errorf("the same result changed the binding to %v", again.Object())
	}

	b.Object().Spec.Bindings[0].Resources[0].LastAppliedTime = metav1.Unix(4, 0)
	b = binding.Read(b.Object())
	if !b.WrittenByStock("set", src.Ref) || b.Note("set") != (binding.Note{}) {
		t.Errorf("a rewritten record left the note %+v", b.Note("set"))
	}
}

// Every later release must read these as they stand. See docs/stored-data.md.
const (
	storedEntry = `
spec:
  bindings:
  - clusterResourceSetName: cni
    resources:
    - {kind: ConfigMap, name: calico, hash: "sha256:0a", applied: true, lastAppliedTime: "2026-01-01T00:00:00Z"}
metadata:
  annotations:
    tether/cluster-uid: cluster
    tether/workload-uid: workload
    tether/server-side-applied: "0586167a403a"
`
	storedVersion1 = storedEntry + `    tether/notes: '{"cni":{"pruned":"r1","sent":{"revision":"r1","time":"2026-01-01T00:00:00Z","first":true},"shares":"a b",
      "failure":{"source":"ConfigMap calico","cause":"refused","since":"2026-01-01T00:00:00Z"}}}'
`
	storedVersion2 = storedEntry + `    tether/notes: '{"cni":{"revision":"r1","fingerprint":"f1","external":"e1","stale":true,"edit":3,"stock":"s1","group":"a","jobs":"0a0b0c0d",
      "merged":true,"createdBy":"b","besideHeldEdit":"r0","wait":"starting","records":"5a52d549bc89"}}'
`
)

func TestAStoredBindingKeepsItsMeaning(t *testing.T) {
	newYear := metav1.Unix(1767225600, 0)
	for stored, want := range map[string]binding.Note{
		storedVersion1: {
			Pruned: "r1", Sent: binding.Sent{Revision: "r1", Time: newYear, First: true}, Shares: "a b",
			Failure: binding.Failure{Source: "ConfigMap calico", Cause: "refused", Since: newYear},
		},
		storedVersion2: {
			Revision: "r1", Fingerprint: "f1", External: "e1", Stale: true, Edit: 3, Stock: "s1", Group: "a", Jobs: "0a0b0c0d",
			WasMerged: true, CreatedBy: "b", BesideHeldEdit: "r0", Wait: "starting",
		},
	} {
		var object addonsv1.ClusterResourceSetBinding
		if err := yaml.UnmarshalStrict([]byte(stored), &object); err != nil {
			t.Fatal(err)
		}
		b := binding.Read(&object)
		if b.Identity() != (binding.Identity{Cluster: "cluster", Workload: "workload"}) || b.WrittenByStock("cni", fixture.Ref("calico")) {
			t.Errorf("misread %v", object.Annotations)
		}
		if got := b.Note("cni"); !reflect.DeepEqual(got, want) {
			t.Errorf("got the note %+v, want %+v", got, want)
		}
	}
}
