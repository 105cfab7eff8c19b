package machinepool

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// A nodeReader is the part of remote.ClusterNodes that matching needs.
type nodeReader interface {
	Get(name string) *corev1.Node
	ByProviderID(id string) []*corev1.Node
}

// poolNodes are the Nodes of a workload cluster that belong to one pool.
type poolNodes struct {
	// current are the Nodes of the instances in spec.providerIDList, in its order.
	current []*corev1.Node
	// obsolete are the Nodes in status.nodeRefs whose instances no pool lists any more. They are to be deleted.
	obsolete []*corev1.Node
	// ready and available count the current Nodes.
	ready, available int32
	// nextAvailable is when the next Node will have been ready for minReadySeconds, or zero.
	nextAvailable time.Time
}

// matchNodes finds a pool's Nodes among those of its cluster. clusterPools are all the pools of that Cluster.
func matchNodes(pool *clusterv1.MachinePool, nodes nodeReader, clusterPools []*clusterv1.MachinePool, now time.Time) *poolNodes {
	matched := &poolNodes{
		current:  currentNodes(pool, nodes),
		obsolete: obsoleteNodes(pool, nodes, clusterPools),
	}
	minReady := time.Duration(ptr.Deref(pool.Spec.Template.Spec.MinReadySeconds, 0)) * time.Second
	for _, node := range matched.current {
		since, ready := readySince(node)
		if !ready {
			continue
		}
		matched.ready++
		availableAt := since.Add(minReady)
		switch {
		case minReady == 0 || !availableAt.After(now):
			matched.available++
		case matched.nextAvailable.IsZero() || availableAt.Before(matched.nextAvailable):
			matched.nextAvailable = availableAt
		}
	}
	return matched
}

// currentNodes returns the Node of each listed instance that has one.
//
// A Node joins a pool only by an exact match, as under stock Cluster API. Once
// it is in status.nodeRefs, it stays if the provider changes the letter case of
// its ID, as Azure does with the names of resource groups. A Node's own
// providerID is immutable, so it could never match exactly again.
func currentNodes(pool *clusterv1.MachinePool, nodes nodeReader) []*corev1.Node {
	listed := sets.New(pool.Spec.ProviderIDList...)
	recased := map[string]*corev1.Node{}
	for _, node := range referencedNodes(pool, nodes) {
		if node.Spec.ProviderID != "" && !listed.Has(node.Spec.ProviderID) {
			recased[foldCase(node.Spec.ProviderID)] = node
		}
	}

	var current []*corev1.Node
	for _, id := range pool.Spec.ProviderIDList {
		if !listed.Has(id) {
			continue
		}
		listed.Delete(id) // An ID that is listed twice counts once.
		node := preferredNode(nodes.ByProviderID(id))
		if node == nil {
			node = recased[foldCase(id)]
			delete(recased, foldCase(id))
		}
		if node != nil {
			current = append(current, node)
		}
	}
	return current
}

// obsoleteNodes returns the Nodes in status.nodeRefs whose providerID no pool lists, in any
// letter case, and that are not being deleted already.
func obsoleteNodes(pool *clusterv1.MachinePool, nodes nodeReader, clusterPools []*clusterv1.MachinePool) []*corev1.Node {
	listed := sets.New(foldedProviderIDs(pool)...)
	for _, other := range clusterPools {
		if other.UID != pool.UID {
			listed.Insert(foldedProviderIDs(other)...)
		}
	}
	var obsolete []*corev1.Node
	for _, node := range referencedNodes(pool, nodes) {
		hasLeft := node.Spec.ProviderID != "" && !listed.Has(foldCase(node.Spec.ProviderID))
		if hasLeft && node.DeletionTimestamp == nil {
			obsolete = append(obsolete, node)
		}
	}
	return obsolete
}

// foldCase gives the same result for providerIDs that differ only in letter case.
func foldCase(providerID string) string {
	return strings.ToLower(providerID)
}

func foldedProviderIDs(pool *clusterv1.MachinePool) []string {
	folded := make([]string, len(pool.Spec.ProviderIDList))
	for i, id := range pool.Spec.ProviderIDList {
		folded[i] = foldCase(id)
	}
	return folded
}

// referencedNodes returns the Nodes in status.nodeRefs that still exist. A Node
// with another UID is a different machine that has reused the name.
func referencedNodes(pool *clusterv1.MachinePool, nodes nodeReader) []*corev1.Node {
	var referenced []*corev1.Node
	for _, ref := range pool.Status.NodeRefs {
		if node := nodes.Get(ref.Name); node != nil && node.UID == ref.UID {
			referenced = append(referenced, node)
		}
	}
	return referenced
}

// preferredNode picks one of the Nodes that share a providerID: the first that is ready, or else the first.
func preferredNode(nodes []*corev1.Node) *corev1.Node {
	if len(nodes) == 0 {
		return nil
	}
	return nodes[max(0, slices.IndexFunc(nodes, isReady))]
}

func isReady(node *corev1.Node) bool {
	_, ready := readySince(node)
	return ready
}

func readySince(node *corev1.Node) (since time.Time, ready bool) {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// refs returns the value of status.nodeRefs. An obsolete Node stays in it until
// it is deleted, because nothing else records that the Node was this pool's.
func (n *poolNodes) refs() []corev1.ObjectReference {
	var refs []corev1.ObjectReference
	for _, node := range slices.Concat(n.current, n.obsolete) {
		refs = append(refs, corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID})
	}
	return refs[:min(len(refs), maxNodeRefs)]
}
