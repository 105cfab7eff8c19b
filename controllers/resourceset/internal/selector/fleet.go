package selector

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// Namespaces are read by their metadata.
var Namespaces = func() kube.Resource[*metav1.PartialObjectMetadata] {
	resource := kube.ResourceOf(corev1.SchemeGroupVersion.WithKind("Namespace"), "namespaces", &metav1.PartialObjectMetadata{})
	resource.ClusterScoped = true
	return resource
}()

// A FleetSelector is how a set selects Clusters in other namespaces.
type FleetSelector struct{ Namespaces, Clusters labels.Selector }

// A FleetIndex has the sets that serve other namespaces. There are few, so it looks at
// each. The zero FleetIndex is empty.
type FleetIndex struct {
	mu   sync.RWMutex
	sets map[kube.Key]FleetSelector
}

// Update is [SetIndex.Update]. current returns nil for a set that serves no other namespace.
func (x *FleetIndex) Update(set kube.Key, current func() *FleetSelector) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.sets, set)
	if selector := current(); selector != nil {
		if x.sets == nil {
			x.sets = map[kube.Key]FleetSelector{}
		}
		x.sets[set] = *selector
	}
}

// Keys returns the sets, in no order.
func (x *FleetIndex) Keys() []kube.Key {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Keys(x.sets))
}

// Selecting returns, as NAMESPACE/NAME and in no order, the sets of other namespaces that match a Cluster.
func (x *FleetIndex) Selecting(cluster *clusterv1.Cluster, namespace labels.Labels) (names []string) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for set, selector := range x.sets {
		if set.Namespace != cluster.Namespace && selector.Namespaces.Matches(namespace) && selector.Clusters.Matches(labels.Set(cluster.Labels)) {
			names = append(names, set.String())
		}
	}
	return names
}
