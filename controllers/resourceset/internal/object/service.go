package object

import (
	"context"
	"encoding/json"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The dry run of a Service's create is wrong in both directions. It does not
// check that a cluster IP is free, and it finds the old Service's node ports taken.

var serviceKind = schema.GroupKind{Kind: "Service"}

const noteNodePorts = "The server checked the new Service without the node ports that the old one holds."

// isClusterIPTaken reports whether another Service has an address that the manifest names.
func (a applier) isClusterIPTaken(ctx context.Context) (taken bool, err error) {
	var desired corev1.Service
	// A manifest that does not decode fails the dry run that follows.
	_ = json.Unmarshal(a.body, &desired)
	wanted := clusterIPsOf(&desired)
	if len(wanted) == 0 {
		return false, nil
	}
	// Older servers can neither select Services by address nor serve IPAddresses.
	self := a.client.key()
	query := listQuery{endpoint: a.client.endpoint, accept: runtime.ContentTypeJSON}
	err = eachPage(ctx, a.client.connection, query, func(services []corev1.Service) {
		for i := range services {
			other := &services[i]
			isSelf := other.Namespace == self.Namespace && other.Name == self.Name
			taken = taken || !isSelf && clusterIPsOf(other).Intersection(wanted).Len() > 0
		}
	})
	return taken, err
}

func clusterIPsOf(service *corev1.Service) sets.Set[netip.Addr] {
	addresses := sets.New[netip.Addr]()
	for _, text := range slices.Concat(service.Spec.ClusterIPs, []string{service.Spec.ClusterIP}) {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses.Insert(address)
		}
	}
	return addresses
}

// withoutHeldNodePorts returns a manifest for the dry run, without the node
// ports that deleting the live Service will free. The note is empty if it has none.
func withoutHeldNodePorts(body, live []byte) (_ []byte, note string) {
	var desired, old corev1.Service
	// The edit is made on the manifest itself, so that the server still sees any unknown field.
	content, err := decode(body)
	if err != nil || json.Unmarshal(body, &desired) != nil || json.Unmarshal(live, &old) != nil {
		return body, ""
	}
	held := sets.New(old.Spec.HealthCheckNodePort)
	for _, port := range old.Spec.Ports {
		held.Insert(port.NodePort)
	}
	held.Delete(0)

	// Where the type allows no such port, the server has to see it to refuse it.
	isLoadBalancer := desired.Spec.Type == corev1.ServiceTypeLoadBalancer
	allowsNodePorts := isLoadBalancer || desired.Spec.Type == corev1.ServiceTypeNodePort
	allowsHealthCheck := isLoadBalancer && desired.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal

	removed := false
	spec, _ := content["spec"].(map[string]any)
	ports, _ := spec["ports"].([]any)
	for _, item := range ports {
		port, _ := item.(map[string]any)
		number, _ := port["nodePort"].(int64)
		if allowsNodePorts && held.Has(int32(number)) {
			delete(port, "nodePort")
			removed = true
		}
	}
	if allowsHealthCheck && held.Has(desired.Spec.HealthCheckNodePort) {
		unstructured.RemoveNestedField(content, "spec", "healthCheckNodePort")
		removed = true
	}
	edited, err := json.Marshal(content)
	if err != nil || !removed {
		return body, ""
	}
	return edited, noteNodePorts
}
