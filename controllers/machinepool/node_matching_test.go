package machinepool

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func randomProviderIDs(random *rand.Rand) []string {
	var ids []string
	for range random.IntN(4) {
		ids = append(ids, fmt.Sprint("id-", random.IntN(6)))
	}
	return ids
}

// randomNodes returns Nodes in every state, and refers to some of them from the pool, by the right UID or a wrong one.
func randomNodes(random *rand.Rand, pool *clusterv1.MachinePool) map[string]*corev1.Node {
	nodes := map[string]*corev1.Node{}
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
			listed := slices.Contains(slices.Concat(pool.Spec.ProviderIDList, other.Spec.ProviderIDList), node.Spec.ProviderID)
			referenced := slices.Contains(pool.Status.NodeRefs, corev1.ObjectReference{Name: node.Name, UID: node.UID})
			if listed || !referenced || node.Spec.ProviderID == "" {
				t.Fatalf("seed %d: %s would be deleted", seed, node.Name)
			}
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
