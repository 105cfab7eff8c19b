package resourceset

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/ownerref"
)

// outline reads "cni:2 csi:0 owners=1 shielded", where a number counts records.
func outline(binding *addonsv1.ClusterResourceSetBinding) (text string) {
	if binding == nil {
		return "none"
	}
	for _, entry := range binding.Spec.Bindings {
		text += fmt.Sprintf("%s:%d ", entry.ClusterResourceSetName, len(entry.Resources))
	}
	if text += fmt.Sprint("owners=", len(binding.OwnerReferences)); handover.IsHandedOver(binding) {
		text += " shielded"
	}
	return text
}

func TestKeepBooks(t *testing.T) {
	a, b := sourceOf("a", "Pod/a"), sourceOf("b", "Pod/b")
	cni, shrunk, theirs := editionOf("cni", applyOnce, a, b), editionOf("cni", reconcile, a), editionOf("theirs", applyOnce, a)
	once := editionOf("cni", applyOnce, a)
	handover.Release(theirs.set)
	shielded := func(editions ...*edition) *addonsv1.ClusterResourceSetBinding {
		binding := stocksBinding(editions...)
		handover.Take(binding)
		return binding
	}
	stock := member{stocksSet, theirs.set}

	for name, test := range map[string]struct {
		before   *addonsv1.ClusterResourceSetBinding
		matching []*edition
		members  roster
		want     string
	}{
		"no set, no binding":             {nil, nil, rosterOf(), "none"},
		"a first match":                  {nil, []*edition{cni}, rosterOf(member{runningSet, cni.set}), "cni:0 owners=1 shielded"},
		"beside stock":                   {stocksBinding(theirs), []*edition{cni}, rosterOf(stock, member{runningSet, cni.set}), "theirs:1 cni:0 owners=2 shielded"},
		"records outlast a match":        {shielded(cni), nil, rosterOf(member{runningSet, cni.set}), "cni:2 owners=1 shielded"},
		"a dropped ApplyOnce source":     {shielded(cni), []*edition{once}, rosterOf(member{runningSet, once.set}), "cni:2 owners=1 shielded"},
		"a dropped source":               {shielded(cni), []*edition{shrunk}, rosterOf(member{runningSet, shrunk.set}), "cni:1 owners=1 shielded"},
		"a set that is not restored yet": {shielded(cni), nil, rosterOf(), "cni:2 owners=1 shielded"},
		"the last set is deleted":        {shielded(cni), nil, rosterOf(member{deletingSet, cni.set}), "none"},
		"tether's last set is deleted":   {shielded(cni, theirs), nil, rosterOf(stock, member{deletingSet, cni.set}), "theirs:1 owners=1"},
		"a released set":                 {shielded(theirs), nil, rosterOf(stock), "theirs:1 owners=1"},
		"stock's empty binding":          {stocksBinding(), nil, rosterOf(), "owners=0"},
	} {
		if got := outline(keepBooks(prod, test.before, test.matching, test.members)); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestABindingStaysWithinTheCRDsLimit(t *testing.T) {
	var editions []*edition
	for i := range maxEntries + 1 {
		editions = append(editions, editionOf(fmt.Sprint("set-", i), applyOnce))
	}
	if got := len(keepBooks(prod, nil, editions, rosterOf()).Spec.Bindings); got != maxEntries {
		t.Errorf("got %d entries", got)
	}
}

func TestRandomBooksTouchOnlyTethersEntries(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var listed, matching []*edition
		var members []member
		for i := range 5 {
			e := editionOf(fmt.Sprint("set-", i), applyOnce, sourceOf("a", "Pod/a"))
			m := member{role(random.IntN(int(deletingSet) + 1)), e.set}
			if m.role != absentSet {
				members = append(members, m)
			}
			if random.IntN(2) == 0 {
				listed = append(listed, e)
			}
			if m.role == runningSet && random.IntN(2) == 0 {
				matching = append(matching, e)
			}
		}
		before, roster := stocksBinding(listed...), rosterOf(members...)
		if random.IntN(2) == 0 {
			before.OwnerReferences = nil
		}
		untouched := before.DeepCopy()
		after := keepBooks(prod, before, matching, roster)

		if !equality.Semantic.DeepEqual(before, untouched) || !equality.Semantic.DeepEqual(after, keepBooks(prod, after, matching, roster)) {
			t.Fatalf("seed %d: the input was changed, or a second pass differs", seed)
		}
		for _, e := range slices.Concat(listed, matching) {
			entry, owned := entryOf(after, e.set.Name), after != nil && ownerref.Has(after, asOwner(e.set))
			kept := equality.Semantic.DeepEqual(entry, entryOf(before, e.set.Name))
			var right bool
			switch roster(e.set.Name).role {
			case deletingSet:
				right = entry == nil && !owned
			case runningSet:
				right = entry != nil && owned && kept == slices.Contains(listed, e)
			default:
				right = kept && owned == ownerref.Has(before, asOwner(e.set))
			}
			if !right {
				t.Fatalf("seed %d: %s in role %d went from %q to %q", seed, e.set.Name, roster(e.set.Name).role, outline(before), outline(after))
			}
		}
	}
}

func TestIsOver(t *testing.T) {
	deleting := metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}
	cleared := metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now()), Annotations: map[string]string{"runtime.cluster.x-k8s.io/ok-to-delete": ""}}
	classed := clusterv1.ClusterSpec{Topology: clusterv1.Topology{ClassRef: clusterv1.ClusterClassRef{Name: "class"}}}
	for name, test := range map[string]struct {
		cluster clusterv1.Cluster
		want    bool
	}{
		"alive":                {clusterv1.Cluster{}, false},
		"deleting":             {clusterv1.Cluster{ObjectMeta: deleting}, true},
		"a hook may hold it":   {clusterv1.Cluster{ObjectMeta: deleting, Spec: classed}, false},
		"its hooks have ended": {clusterv1.Cluster{ObjectMeta: cleared, Spec: classed}, true},
	} {
		if got := isOver(&test.cluster); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
