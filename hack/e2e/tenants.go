package e2e

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// addTenant returns a world for another namespace on the same server, with the label
// tenant-of that names this world.
func (w *world) addTenant(suffix string) *world {
	w.Helper()
	tenant := newWorldIn(w.T, w.server, w.namespace+"-"+suffix)
	tenant.labelNamespace(w.namespace)
	return tenant
}

// labelNamespace sets the label tenant-of.
func (w *world) labelNamespace(value string) {
	w.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {"tenant-of": %q}}}`, value)
	w.done(w.client.CoreV1().Namespaces().Patch(w.ctx, w.namespace, types.MergePatchType, patch, metav1.PatchOptions{}))
}

// selectsTenants is the annotation of a set that serves the world's tenants.
func (w *world) selectsTenants() string { return "namespace-selector=tenant-of=" + w.namespace }

// asFleetOf returns the arguments that make the world's namespace a fleet namespace, and have tether watch some tenants.
func (w *world) asFleetOf(tenants ...*world) []string {
	args := []string{"--fleet-namespace", w.namespace}
	for _, tenant := range tenants {
		args = append(args, "--namespace", tenant.namespace)
	}
	return args
}

// fleetBindingOf names the binding that has a Cluster's sets from other namespaces.
func fleetBindingOf(cluster string) string {
	return cluster + ".cluster-resource-sets-from-other-namespaces.delivered-by-tether"
}
