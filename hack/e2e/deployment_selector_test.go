package e2e

import (
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// selecting sets both the selector and the template's labels.
func selecting(key, value string) func(*deployment) {
	return func(md *deployment) {
		md.Spec.Selector.MatchLabels = data{key: value}
		md.Spec.Template.Labels = data{key: value}
	}
}

// Stock's webhook accepts this selector, which is what copying a MachineDeployment's YAML gives.
func TestASelectorCopiedFromAnotherDeploymentCreatesNoMachines(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	w.addDeployment(1, handOverDeployment, selecting(clusterv1.MachineDeploymentNameLabel, "original"))
	w.awaitStalled(workers, "InvalidSpec", "spec.selector", "original")
	w.expectCreatedAndDeleted(0, 0, 0)

	w.editDeployment(selecting(clusterv1.MachineDeploymentNameLabel, workers))
	w.awaitRolledOut(workers)
	w.expectCreatedAndDeleted(1, 1, 0)
}

func TestChangingTheSelectorKeepsTheMachines(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	w.addDeployment(1, handOverDeployment, selecting("tier", "a"))
	w.awaitRolledOut(workers)

	w.editDeployment(selecting("tier", "b"))
	w.awaitMachineLabel("tier", "b")
	w.awaitRolledOut(workers)
	w.expectCreatedAndDeleted(1, 1, 0)
}
