package binding

import (
	"strings"

	"github.com/tether/tether/kube"
)

// fleetSuffix is longer than any Cluster's name may be, so no Cluster's own binding can have
// the name of another's fleet binding.
const fleetSuffix = ".cluster-resource-sets-from-other-namespaces.delivered-by-tether"

// FleetKey names a Cluster's fleet binding, which has the entries of sets from other namespaces.
//
// A set cannot own an object in another namespace. In the Cluster's own binding its entry
// would be lost as soon as the garbage collector deleted that for the sake of a local set.
// The fleet binding has no owner. clusterctl moves it with the Cluster that its spec names,
// and stock never looks at it, because it always has the hand-over annotation.
func FleetKey(cluster kube.Key) kube.Key {
	return kube.Key{Namespace: cluster.Namespace, Name: cluster.Name + fleetSuffix}
}

// IsFleetKey reports whether a key is a result of FleetKey.
func IsFleetKey(binding kube.Key) bool { return strings.HasSuffix(binding.Name, fleetSuffix) }

// ClusterKey returns the Cluster of either kind of binding.
func ClusterKey(binding kube.Key) kube.Key {
	return kube.Key{Namespace: binding.Namespace, Name: strings.TrimSuffix(binding.Name, fleetSuffix)}
}
