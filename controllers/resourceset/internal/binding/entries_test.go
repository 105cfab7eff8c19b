package binding_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// outline reads "cni:2 csi:0 owners=1 handed-over", where a number counts records.
func outline(object *addonsv1.ClusterResourceSetBinding) (text string) {
	if object == nil {
		return "none"
	}
	for _, entry := range object.Spec.Bindings {
		text += fmt.Sprintf("%s:%d ", entry.ClusterResourceSetName, len(entry.Resources))
	}
	text += fmt.Sprint("owners=", len(object.OwnerReferences))
	if handover.IsHandedOver(object) {
		text += " handed-over"
	}
	return text
}

func desiredBinding(before *addonsv1.ClusterResourceSetBinding, selecting []*desired.ResolvedSet, members ...binding.Member) *addonsv1.ClusterResourceSetBinding {
	return binding.Desired(kube.KeyOf(fixture.Cluster), binding.Read(before), selecting, fixture.Members(members...), metav1.Unix(1, 0)).Object()
}

func TestDesired(t *testing.T) {
	a, b := fixture.Source("a", "Pod/a"), fixture.Source("b", "Pod/b")
	cni, theirs := fixture.ApplyOnce("cni", a, b), fixture.ApplyOnce("theirs", a)
	handover.Release(theirs.Set)
	handedOver := func(sets ...*desired.ResolvedSet) *addonsv1.ClusterResourceSetBinding {
		object := fixture.StocksBinding(sets...)
		handover.Take(object)
		return object
	}
	stock, deleting := binding.Member{Role: binding.RunByStock, Set: theirs.Set}, binding.Member{Role: binding.Deleting, Set: cni.Set}

	for _, test := range []struct {
		name   string
		before *addonsv1.ClusterResourceSetBinding
		// selecting is running, and may be nil.
		selecting *desired.ResolvedSet
		others    []binding.Member
		want      string
	}{
		{name: "no set, no binding", want: "none"},
		{name: "a first match", selecting: cni, want: "cni:0 owners=1 handed-over"},
		{name: "an empty source", selecting: fixture.ApplyOnce("cni", fixture.Source("empty"), a), want: "cni:1 owners=1 handed-over"},
		{name: "beside stock", before: fixture.StocksBinding(theirs), selecting: cni, others: []binding.Member{stock}, want: "theirs:1 cni:0 owners=2 handed-over"},
		{name: "records outlast a match", before: handedOver(cni), others: []binding.Member{{Role: binding.Running, Set: cni.Set}}, want: "cni:2 owners=1 handed-over"},
		{name: "a dropped ApplyOnce source", before: handedOver(cni), selecting: fixture.ApplyOnce("cni", a), want: "cni:2 owners=1 handed-over"},
		{name: "a dropped Reconcile source", before: handedOver(cni), selecting: fixture.Reconcile("cni", a), want: "cni:1 owners=1 handed-over"},
		{name: "a set that is not restored yet", before: handedOver(cni), want: "cni:2 owners=1 handed-over"},
		{name: "the last set is deleted", before: handedOver(cni), others: []binding.Member{deleting}, want: "none"},
		{name: "tether's last set is deleted", before: handedOver(cni, theirs), others: []binding.Member{stock, deleting}, want: "theirs:1 owners=1"},
		{name: "a released set", before: handedOver(theirs), others: []binding.Member{stock}, want: "theirs:1 owners=1"},
		{name: "stock's empty binding", before: fixture.StocksBinding(), want: "owners=0"},
	} {
		var selecting []*desired.ResolvedSet
		members := test.others
		if test.selecting != nil {
			selecting = append(selecting, test.selecting)
			members = append(members, binding.Member{Role: binding.Running, Set: test.selecting.Set})
		}
		if got := outline(desiredBinding(test.before, selecting, members...)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestABindingStaysWithinTheCRDsLimit(t *testing.T) {
	var sets []*desired.ResolvedSet
	for i := range binding.MaxEntries + 1 {
		sets = append(sets, fixture.ApplyOnce(fmt.Sprint("set-", i)))
	}
	if got := len(desiredBinding(nil, sets).Spec.Bindings); got != binding.MaxEntries {
		t.Errorf("got %d entries", got)
	}
}

func TestOnlyTethersEntriesOfARandomBindingChange(t *testing.T) {
	entryOf := func(object *addonsv1.ClusterResourceSetBinding, set string) *addonsv1.ResourceSetBinding {
		if at := slices.Index(binding.SetNames(object), set); at >= 0 {
			return &object.Spec.Bindings[at]
		}
		return nil
	}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var listed, selecting []*desired.ResolvedSet
		var members []binding.Member
		for i := range 5 {
			set := fixture.ApplyOnce(fmt.Sprint("set-", i), fixture.Source("a", "Pod/a"))
			role := binding.Role(random.IntN(int(binding.Deleting) + 1))
			if role != binding.Absent {
				members = append(members, binding.Member{Role: role, Set: set.Set})
			}
			if random.IntN(2) == 0 {
				listed = append(listed, set)
			}
			if role == binding.Running && random.IntN(2) == 0 {
				selecting = append(selecting, set)
			}
		}
		before := fixture.StocksBinding(listed...)
		if random.IntN(2) == 0 {
			before.OwnerReferences = nil
		}
		untouched := before.DeepCopy()
		after := desiredBinding(before, selecting, members...)

		if !equality.Semantic.DeepEqual(before, untouched) || !equality.Semantic.DeepEqual(after, desiredBinding(after, selecting, members...)) {
			t.Fatalf("seed %d: the input was changed, or a second pass differs", seed)
		}
		for _, set := range slices.Concat(listed, selecting) {
			entry, owned := entryOf(after, set.Name()), after != nil && ownerref.Has(after, binding.AsOwner(set.Set))
			kept := equality.Semantic.DeepEqual(entry, entryOf(before, set.Name()))
			role := fixture.Members(members...)(set.Name()).Role
			var right bool
			switch role {
			case binding.Deleting:
				right = entry == nil && !owned
			case binding.Running:
				right = entry != nil && owned && kept == slices.Contains(listed, set)
			default:
				right = kept && owned == ownerref.Has(before, binding.AsOwner(set.Set))
			}
			if !right {
				t.Fatalf("seed %d: %s in role %d went from %q to %q", seed, set.Name(), role, outline(before), outline(after))
			}
		}
	}
}

func TestIsObsolete(t *testing.T) {
	deleting := metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}
	cleared := metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now()), Annotations: map[string]string{"runtime.cluster.x-k8s.io/ok-to-delete": ""}}
	withClass := clusterv1.ClusterSpec{Topology: clusterv1.Topology{ClassRef: clusterv1.ClusterClassRef{Name: "class"}}}
	for _, test := range []struct {
		name    string
		cluster clusterv1.Cluster
		want    bool
	}{
		{name: "alive"},
		{name: "deleting", cluster: clusterv1.Cluster{ObjectMeta: deleting}, want: true},
		{name: "a hook may hold it", cluster: clusterv1.Cluster{ObjectMeta: deleting, Spec: withClass}},
		{name: "its hooks have ended", cluster: clusterv1.Cluster{ObjectMeta: cleared, Spec: withClass}, want: true},
	} {
		if got := binding.IsObsolete(&test.cluster); got != test.want {
			t.Errorf("%s: got %t", test.name, got)
		}
	}
}
