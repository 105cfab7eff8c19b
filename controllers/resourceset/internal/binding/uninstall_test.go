package binding_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
)

func TestWhenASetIsToBeUninstalled(t *testing.T) {
	type scene struct {
		set     *addonsv1.ClusterResourceSet
		cluster *clusterv1.Cluster
		note    binding.Note
		selects bool
	}
	deleted := func(s *scene) { s.set.DeletionTimestamp, s.selects = new(metav1.Now()), true }
	for name, test := range map[string]struct {
		change func(*scene)
		want   bool
	}{
		"the Cluster stops matching":      {change: func(*scene) {}, want: true},
		"the Cluster matches":             {change: func(s *scene) { s.selects = true }},
		"the set has not opted in":        {change: func(s *scene) { delete(s.set.Annotations, desired.UninstallAnnotation) }},
		"it left before the set opted in": {change: func(s *scene) { s.note.Matched = "" }},
		"the Cluster was restored":        {change: func(s *scene) { s.cluster.UID = "new" }},
		"the set was restored":            {change: func(s *scene) { s.set.UID = "new" }},
		"a restored uninstall had begun":  {change: func(s *scene) { s.cluster.UID, s.note = "new", binding.Note{Uninstalling: true} }, want: true},
		"the Cluster is being deleted":    {change: func(s *scene) { s.cluster.DeletionTimestamp = new(metav1.Now()) }},
		"the Cluster is gone":             {change: func(s *scene) { s.cluster = nil }},
		"someone has given up on it":      {change: func(s *scene) { s.set.Annotations[desired.UninstallSkipAnnotation] = "other, prod" }},
		"the set is deleted":              {change: deleted, want: true},
		"the set is deleted, and sent nothing": {change: func(s *scene) {
			deleted(s)
			s.note.Revision = ""
		}},
		"the set is orphaned": {change: func(s *scene) {
			deleted(s)
			propagation.Record(s.set, metav1.DeletePropagationOrphan)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			set := fixture.Annotated(fixture.Reconcile("set", fixture.Source("s", "ConfigMap/a")), "prune=true", "uninstall=true")
			s := scene{set: set.Set, cluster: fixture.Cluster.DeepCopy(), note: binding.Note{Revision: set.Revision, Matched: binding.MatchOf(set.Set, fixture.Cluster)}}
			b := fixture.WithEntries(nil, set)
			test.change(&s)
			b.SetNote("set", s.note)
			if got := b.IsToBeUninstalled(desired.NewResolvedSet(s.set, nil), s.cluster, s.selects); got != test.want {
				t.Errorf("got %t", got)
			}
		})
	}
}

func TestEachAttemptToUninstallMarksTheSetsThatDoNotSelectTheCluster(t *testing.T) {
	leaving, other := fixture.Reconcile("leaving"), fixture.Reconcile("other")
	b := fixture.WithEntries(nil, leaving, other)
	for attempt := range 2 {
		b.SetNote("other", binding.Note{External: "delivered"})
		b.MarkUninstalling("leaving", "match", nil)
		if !b.Note("other").Stale || b.Note("leaving") != (binding.Note{Uninstalling: true, Matched: "match"}) {
			t.Errorf("after attempt %d, the notes are %+v and %+v", attempt, b.Note("leaving"), b.Note("other"))
		}
	}
}

func TestASetOfAnotherNamespaceIsRecordedInTheFleetBinding(t *testing.T) {
	local := fixture.Reconcile("set", fixture.Source("s", "ConfigMap/a"))
	elsewhere := local.Set.DeepCopy()
	elsewhere.Namespace = "platform"
	foreign := desired.NewResolvedSet(elsewhere, local.Sources).SeenFrom(fixture.Cluster.Namespace)
	role := binding.Running
	members := func(name string) binding.Member {
		if name == foreign.Name() {
			return binding.Member{Role: role, Set: elsewhere}
		}
		return binding.Member{Role: binding.Running, Set: local.Set}
	}
	key := kube.KeyOf(fixture.Cluster)
	b := binding.Desired(key, binding.Read(), []*desired.ResolvedSet{foreign, local}, members, metav1.Now())
	b.SetRecord(foreign.Name(), fixture.Ref("s"), binding.Record{Hash: "h", Applied: true}, true)
	b = binding.Read(b.Object(), b.FleetObject())

	fleet := b.FleetObject()
	if len(fleet.Name)-len(key.Name) <= validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(fleet.Name)) > 0 {
		t.Errorf("the name %s is not valid, or a Cluster could have it", fleet.Name)
	}
	if fleet.Spec.ClusterName != key.Name || len(fleet.OwnerReferences) > 0 || !handover.IsHandedOver(fleet) {
		t.Errorf("the fleet binding is %+v", fleet)
	}
	if !b.HasRecords("platform/set") || b.HasRecords("set") || len(b.Object().Spec.Bindings) != 1 {
		t.Errorf("the bindings have %v and %v", b.Object().Spec, fleet.Spec)
	}

	role = binding.Deleting
	if b = binding.Desired(key, b, []*desired.ResolvedSet{local}, members, metav1.Now()); b.FleetObject() != nil || !b.HasEntry("set") {
		t.Errorf("after the deletion, the sets are %v", b.SetNames())
	}
}
