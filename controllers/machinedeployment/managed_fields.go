package machinedeployment

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/applied"
)

// fieldManager is the name under which stock applies MachineSets. A label that
// is left out of an apply is removed only if no other manager owns it. Under any
// other name, tether could not remove a label that stock added, nor stock one of tether's.
const fieldManager = "capi-machinedeployment"

// needsApply reports whether applying desired would change existing, or change
// which fields fieldManager owns. Fields that only other managers own, such as a
// label added by hand, survive an apply, so they are left out of the comparison.
func needsApply(existing, desired *machineSet) bool {
	owned := existing.applied.Fields()
	if existing.repairedManagedFields != nil || !owned.Held {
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

// repairManagedFields returns what an object's managed fields must be set to
// before it is applied, or nil if they are fine.
//
// A restore can leave an object without managed fields. The first apply then
// makes the API server give every existing field to the manager
// "before-first-apply", and no later apply can remove one of those fields.
func repairManagedFields(entries []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	isPlaceholder := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "before-first-apply" }
	if len(entries) > 0 && !slices.ContainsFunc(entries, isPlaceholder) {
		return nil
	}
	repaired := slices.DeleteFunc(slices.Clone(entries), isPlaceholder)
	if len(repaired) > 0 {
		return repaired
	}
	// Any one entry keeps the API server from adding the placeholder.
	return []metav1.ManagedFieldsEntry{{
		Manager:    fieldManager,
		Operation:  metav1.ManagedFieldsOperationApply,
		APIVersion: clusterv1.GroupVersion.String(),
		FieldsType: "FieldsV1",
		FieldsV1:   metav1.NewFieldsV1(`{"f:spec":{"f:clusterName":{}}}`),
	}}
}
