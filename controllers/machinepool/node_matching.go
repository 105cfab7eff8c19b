package machinepool

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// A census is a pool's Nodes.
type census struct {
	// members are in the order of the providerIDList.
	members []*corev1.Node
	// retired Nodes were members, and their instances are no longer listed.
	retired          []*corev1.Node
	ready, available int32
	// nextAvailable is when another member will have been ready for long enough, or zero.
	nextAvailable time.Time
}

// byProviderID keeps one of the Nodes that share an ID: a ready one, else the first by name.
func byProviderID(nodes map[string]*corev1.Node) map[string]*corev1.Node {
	index := make(map[string]*corev1.Node, len(nodes))
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		if rival := index[node.Spec.ProviderID]; rival == nil || !isReady(rival) && isReady(node) {
			index[node.Spec.ProviderID] = node
		}
	}
	delete(index, "")
	return index
}

// takeCensus sorts out a cluster's Nodes. siblings are the pools of that Cluster.
func takeCensus(p *pool, nodes map[string]*corev1.Node, siblings []*pool, now time.Time) *census {
	c, index := &census{}, byProviderID(nodes)
	minReady := time.Duration(ptr.Deref(p.Spec.Template.Spec.MinReadySeconds, 0)) * time.Second
	for _, id := range p.Spec.ProviderIDList {
		node := index[id]
		if delete(index, id); node == nil {
			continue
		}
		if c.members = append(c.members, node); !isReady(node) {
			continue
		}
		c.ready++
		if due := node.Status.Conditions[0].LastTransitionTime.Add(minReady); minReady == 0 || !due.After(now) {
			c.available++
		} else if c.nextAvailable.IsZero() || due.Before(c.nextAvailable) {
			c.nextAvailable = due
		}
	}

	listed := sets.New(p.Spec.ProviderIDList...).Insert("")
	for _, sibling := range siblings {
		if sibling.UID != p.UID {
			listed.Insert(sibling.Spec.ProviderIDList...)
		}
	}
	for _, ref := range p.Status.NodeRefs {
		// With another UID, it is some other machine that has taken the name.
		if node := nodes[ref.Name]; node != nil && node.UID == ref.UID && !listed.Has(node.Spec.ProviderID) {
			c.retired = append(c.retired, node)
		}
	}
	return c
}

// isReady is for a trimmed Node, whose only condition is Ready.
func isReady(node *corev1.Node) bool {
	return len(node.Status.Conditions) > 0 && node.Status.Conditions[0].Status == corev1.ConditionTrue
}

// refs keeps a retired Node for as long as it exists: nothing else remembers that it is to go.
func (c *census) refs() (refs []corev1.ObjectReference) {
	for _, node := range slices.Concat(c.members, c.retired) {
		refs = append(refs, corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID})
	}
	return refs
}

// enlisted returns a copy of a member that names its pool and may take Pods.
func enlisted(node *corev1.Node, p *pool) *corev1.Node {
	node = node.DeepCopy()
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.ClusterNameAnnotation, p.Spec.ClusterName)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.ClusterNamespaceAnnotation, p.Namespace)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.OwnerKindAnnotation, "MachinePool")
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.OwnerNameAnnotation, p.Name)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.MatchTaint(&clusterv1.NodeUninitializedTaint) })
	return node
}
