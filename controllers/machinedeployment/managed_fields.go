package machinedeployment

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/applied"
)

// fieldManager is stock's. A key that is left out of an apply goes only if no
// other manager holds it, so any other name would strand labels at a hand-over.
const fieldManager = "capi-machinedeployment"

// differs reports whether applying after would change before, or who holds its fields.
func differs(before, after *machineSet) bool {
	fields := before.applied.Fields()
	if before.mendedFields != nil || !fields.Held {
		return true
	}
	held := before.Spec.DeepCopy()
	spec := fields.At("spec")
	applied.Keep(spec.At("deletion", "order"), &held.Deletion.Order)
	applied.Keep(spec.At("machineNaming", "template"), &held.MachineNaming.Template)
	held.Template.Labels = spec.At("template", "metadata", "labels").Of(held.Template.Labels)
	held.Template.Annotations = spec.At("template", "metadata", "annotations").Of(held.Template.Annotations)
	keepHeld(spec.At("template", "spec"), &held.Template.Spec)

	same := equality.Semantic.DeepEqual
	return !same(*held, after.Spec) ||
		!same(fields.At("metadata", "labels").Of(before.Labels), after.Labels) ||
		!same(fields.At("metadata", "annotations").Of(before.Annotations), after.Annotations) ||
		!same(metav1.GetControllerOf(before), metav1.GetControllerOf(after))
}

// keepHeld clears the changeable fields that someone else has set.
func keepHeld(fields applied.Fields, machine *clusterv1.MachineSpec) {
	applied.Keep(fields.At("minReadySeconds"), &machine.MinReadySeconds)
	applied.Keep(fields.At("deletion", "nodeDrainTimeoutSeconds"), &machine.Deletion.NodeDrainTimeoutSeconds)
	applied.Keep(fields.At("deletion", "nodeVolumeDetachTimeoutSeconds"), &machine.Deletion.NodeVolumeDetachTimeoutSeconds)
	applied.Keep(fields.At("deletion", "nodeDeletionTimeoutSeconds"), &machine.Deletion.NodeDeletionTimeoutSeconds)
	machine.ReadinessGates = slices.DeleteFunc(machine.ReadinessGates, func(gate clusterv1.MachineReadinessGate) bool {
		return !fields.At("readinessGates").Item("conditionType", gate.ConditionType).Held
	})
	machine.Taints = slices.DeleteFunc(machine.Taints, func(taint clusterv1.MachineTaint) bool {
		return !fields.At("taints").Item("effect", string(taint.Effect), "key", taint.Key).Held
	})
}

// mendManagedFields returns nil for sound ones. When an object that has none is
// applied, the server gives all of its fields to a placeholder for good.
func mendManagedFields(entries []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	isPlaceholder := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "before-first-apply" }
	if len(entries) > 0 && !slices.ContainsFunc(entries, isPlaceholder) {
		return nil
	}
	mended := slices.DeleteFunc(slices.Clone(entries), isPlaceholder)
	if len(mended) > 0 {
		return mended
	}
	return []metav1.ManagedFieldsEntry{{
		Manager: fieldManager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: clusterv1.GroupVersion.String(),
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:clusterName":{}}}`),
	}}
}
