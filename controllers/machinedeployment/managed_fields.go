package machinedeployment

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/applied"
	"github.com/tether/tether/internal/caches"
)

// fieldManager is the name under which both stock and tether apply MachineSets.
const fieldManager = caches.MachineDeploymentFieldManager

// needsApply reports whether applying desired would change existing, or change
// which fields fieldManager owns. Fields that only other managers own, such as a
// label added by hand, survive an apply, so they are left out of the comparison.
func needsApply(existing, desired *machineSet) bool {
	owned := existing.Applied.Fields()
	if existing.RepairedManagedFields != nil || !owned.Held {
		return true
	}
	equal := equality.Semantic.DeepEqual
	upToDate := equal(ownedSpec(owned.At("spec"), &existing.Spec), desired.Spec) &&
		equal(owned.At("metadata", "labels").Of(existing.Labels), desired.Labels) &&
		equal(owned.At("metadata", "annotations").Of(existing.Annotations), desired.Annotations) &&
		equal(metav1.GetControllerOf(existing), metav1.GetControllerOf(desired))
	return !upToDate
}

// ownedSpec returns a copy of spec without the optional fields that fieldManager does not own.
func ownedSpec(owned applied.Fields, spec *clusterv1.MachineSetSpec) clusterv1.MachineSetSpec {
	spec = spec.DeepCopy()
	applied.Keep(owned.At("deletion", "order"), &spec.Deletion.Order)
	applied.Keep(owned.At("machineNaming", "template"), &spec.MachineNaming.Template)
	spec.Template.Labels = owned.At("template", "metadata", "labels").Of(spec.Template.Labels)
	spec.Template.Annotations = owned.At("template", "metadata", "annotations").Of(spec.Template.Annotations)

	machine := &spec.Template.Spec
	owned = owned.At("template", "spec")
	applied.Keep(owned.At("minReadySeconds"), &machine.MinReadySeconds)
	applied.Keep(owned.At("deletion", "nodeDrainTimeoutSeconds"), &machine.Deletion.NodeDrainTimeoutSeconds)
	applied.Keep(owned.At("deletion", "nodeVolumeDetachTimeoutSeconds"), &machine.Deletion.NodeVolumeDetachTimeoutSeconds)
	applied.Keep(owned.At("deletion", "nodeDeletionTimeoutSeconds"), &machine.Deletion.NodeDeletionTimeoutSeconds)
	machine.ReadinessGates = slices.DeleteFunc(machine.ReadinessGates, func(gate clusterv1.MachineReadinessGate) bool {
		return !owned.At("readinessGates").Item("conditionType", gate.ConditionType).Held
	})
	machine.Taints = slices.DeleteFunc(machine.Taints, func(taint clusterv1.MachineTaint) bool {
		return !owned.At("taints").Item("effect", string(taint.Effect), "key", taint.Key).Held
	})
	return *spec
}
