package e2e

import (
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
)

// ownedBy checks the results of a Get for exactly the references that stock would set.
func ownedBy(sets ...*addonsv1.ClusterResourceSet) func(metav1.Object, error) error {
	return func(obj metav1.Object, err error) error {
		if err != nil {
			return err
		}
		refs := obj.GetOwnerReferences()
		for _, set := range sets {
			want := metav1.OwnerReference{APIVersion: "addons.cluster.x-k8s.io/v1beta2", Kind: "ClusterResourceSet", Name: set.Name, UID: set.UID}
			if !slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return reflect.DeepEqual(ref, want) }) {
				return fmt.Errorf("%s has the owners %v, without %s", obj.GetName(), refs, set.Name)
			}
		}
		if len(refs) != len(sets) {
			return fmt.Errorf("%s has the owners %v, want %d", obj.GetName(), refs, len(sets))
		}
		return nil
	}
}

const oldVersion = "cluster.x-k8s.io/v1alpha3"

// checkOwners takes the results of a Get, and wants "Kind/name", with "!" for a blocking
// controller, "?" for any other use of those two fields, and "@VERSION" for another API version.
func checkOwners(want ...string) func(metav1.Object, error) error {
	return func(obj metav1.Object, err error) error {
		if err != nil {
			return err
		}
		var got []string
		for _, ref := range obj.GetOwnerReferences() {
			text := ref.Kind + "/" + ref.Name
			switch {
			case ptr.Deref(ref.Controller, false) && ptr.Deref(ref.BlockOwnerDeletion, false):
				text += "!"
			case ref.Controller != nil || ref.BlockOwnerDeletion != nil:
				text += "?"
			}
			if ref.APIVersion != clusterv1.GroupVersion.String() {
				text += "@" + ref.APIVersion
			}
			got = append(got, text)
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("%s has the owners %v, want %v", obj.GetName(), got, want)
		}
		return nil
	}
}

// awaitGarbageCollector has it finish a foreground deletion that begins now.
func (w *world) awaitGarbageCollector() {
	w.Helper()
	w.writeSource("garbage", "")
	w.must(w.client.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "garbage", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	w.eventually(func() error { return gone(w.source("garbage")) })
}

// withFleetBuiltByStock has stock alone build a ClusterClass Cluster with workers and add-ons, and pauses it.
func (w *world) withFleetBuiltByStock() *world {
	w.Helper()
	w.withProvider().addClassDeployment(nil)
	w.editCluster(realName, func(cluster *clusterv1.Cluster) {
		cluster.Labels["fleet"] = fleetLabels["fleet"]
		cluster.Spec.Topology.Workers.MachinePools = []clusterv1.MachinePoolTopology{{Class: lab.ClassName, Name: workers, Replicas: new(int32(1))}}
	})
	w.addPool(poolKind{provider.MachinePool, provider.Config, provider.Spec{WithMachines: true}}, 1)
	w.writeSource("addon", setting(w.namespace, "1"))
	w.addPlainSet("set", applyOnce, "addon")
	w.awaitRunning(workers)
	w.awaitNodes(3)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.awaitNoFindings()
	w.pauseCluster(realName, true)
	w.awaitPoolCondition(clusterv1.PausedCondition, metav1.ConditionTrue)
	return w
}
