package machinepool

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// nodesByName is a nodeReader.
type nodesByName map[string]*corev1.Node

func (n nodesByName) Get(name string) *corev1.Node { return n[name] }

func (n nodesByName) ByProviderID(id string) []*corev1.Node {
	var found []*corev1.Node
	for _, name := range slices.Sorted(maps.Keys(n)) {
		if n[name].Spec.ProviderID == id {
			found = append(found, n[name])
		}
	}
	return found
}

func TestMatchNodes(t *testing.T) {
	tests := []struct {
		name string
		// The cluster has the Nodes a and b, with the providerIDs rg/a and rg/b.
		listed, listedByOtherPool []string
		nodeRefs                  []string
		wantCurrent, wantObsolete []string
	}{
		{name: "in the order of the list", listed: []string{"rg/b", "rg/a"}, wantCurrent: []string{"b", "a"}},
		{name: "listed twice", listed: []string{"rg/a", "rg/a"}, wantCurrent: []string{"a"}},
		{name: "an instance has left", listed: []string{"rg/a"}, nodeRefs: []string{"a", "b"}, wantCurrent: []string{"a"}, wantObsolete: []string{"b"}},
		{name: "an instance has moved to another pool", listedByOtherPool: []string{"rg/b"}, nodeRefs: []string{"b"}},
		{name: "the letter case has changed", listed: []string{"RG/a", "RG/b"}, nodeRefs: []string{"a", "b"}, wantCurrent: []string{"a", "b"}},
		{
			name:   "the letter case has changed, and an instance has left",
			listed: []string{"RG/a"}, nodeRefs: []string{"a", "b"},
			wantCurrent: []string{"a"}, wantObsolete: []string{"b"},
		},
		{name: "another pool lists it in another case", listedByOtherPool: []string{"RG/b"}, nodeRefs: []string{"b"}},
		{name: "listed in both cases", listed: []string{"RG/a", "rg/a"}, nodeRefs: []string{"a"}, wantCurrent: []string{"a"}},
		{name: "a Node joins only by an exact match", listed: []string{"RG/a"}},
	}
	names := func(nodes []*corev1.Node) []string {
		var names []string
		for _, node := range nodes {
			names = append(names, node.Name)
		}
		return names
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			nodes := nodesByName{"a": newNode("a", "rg/a"), "b": newNode("b", "rg/b")}
			pool := newPool("pool", test.listed...)
			for _, name := range test.nodeRefs {
				pool.Status.NodeRefs = append(pool.Status.NodeRefs, corev1.ObjectReference{Name: name, UID: nodes[name].UID})
			}
			got := matchNodes(pool, nodes, []*clusterv1.MachinePool{pool, newPool("other", test.listedByOtherPool...)}, now)
			if !slices.Equal(names(got.current), test.wantCurrent) || !slices.Equal(names(got.obsolete), test.wantObsolete) {
				t.Errorf("got the current Nodes %v and the obsolete %v, want %v and %v", names(got.current), names(got.obsolete), test.wantCurrent, test.wantObsolete)
			}
		})
	}
}

func randomProviderIDs(random *rand.Rand) []string {
	var ids []string
	for range random.IntN(4) {
		ids = append(ids, fmt.Sprint([]string{"id-", "ID-"}[random.IntN(2)], random.IntN(4)))
	}
	return ids
}

// randomNodes returns Nodes in every state, and refers to some of them from the pool, by the right UID or a wrong one.
func randomNodes(random *rand.Rand, pool *clusterv1.MachinePool) nodesByName {
	nodes := nodesByName{}
	for i := range 6 {
		providerID := append(randomProviderIDs(random), "")[0]
		node := newNode(fmt.Sprint("node-", i), providerID)
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(now.Add(-time.Duration(random.IntN(10)) * time.Second))
		if random.IntN(2) == 0 {
			node.Status.Conditions[0].Status = corev1.ConditionFalse
		}
		nodes[node.Name] = node

		switch random.IntN(4) {
		case 0:
			pool.Status.NodeRefs = append(pool.Status.NodeRefs, corev1.ObjectReference{Name: node.Name, UID: node.UID})
		case 1:
			pool.Status.NodeRefs = append(pool.Status.NodeRefs, corev1.ObjectReference{Name: node.Name, UID: "replaced"})
		}
	}
	return nodes
}

func TestOnlyReferencedNodesThatNoPoolListsAreObsolete(t *testing.T) {
	obsolete := 0
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		pool := newPool("pool", randomProviderIDs(random)...)
		pool.Spec.Template.Spec.MinReadySeconds = new(random.Int32N(10))
		other := newPool("other", randomProviderIDs(random)...)
		nodes := randomNodes(random, pool)

		got := matchNodes(pool, nodes, []*clusterv1.MachinePool{pool, other}, now)

		obsolete += len(got.obsolete)
		for _, node := range got.obsolete {
			listed := slices.ContainsFunc(slices.Concat(pool.Spec.ProviderIDList, other.Spec.ProviderIDList), func(id string) bool {
				return strings.EqualFold(id, node.Spec.ProviderID)
			})
			referenced := slices.Contains(pool.Status.NodeRefs, corev1.ObjectReference{Name: node.Name, UID: node.UID})
			if listed || !referenced || node.Spec.ProviderID == "" {
				t.Fatalf("seed %d: %s would be deleted", seed, node.Name)
			}
		}
		if all := slices.Concat(got.current, got.obsolete); sets.New(all...).Len() != len(all) {
			t.Fatalf("seed %d: a Node is matched twice in %v", seed, got.refs())
		}
		counts := []int{int(got.available), int(got.ready), len(got.current), sets.New(pool.Spec.ProviderIDList...).Len()}
		if !slices.IsSorted(counts) {
			t.Fatalf("seed %d: the available, ready, current and listed counts are %v", seed, counts)
		}
		if waiting := got.available < got.ready; waiting != got.nextAvailable.After(now) {
			t.Fatalf("seed %d: %d of %d ready Nodes are available, and the next will be at %v", seed, got.available, got.ready, got.nextAvailable)
		}
	}
	if obsolete == 0 {
		t.Error("no Node was ever obsolete, so the test shows nothing")
	}
}
