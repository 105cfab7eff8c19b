package e2e

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestTetherPausedStopsARolloutWithoutStockTakingOver(t *testing.T) {
	const tetherPaused = "tether/paused"
	w := besideStock(t).withWorkers()
	w.start()
	// A ClusterClass topology also puts a MachineDeployment's annotations in its template.
	w.addDeployment(1, handOverDeployment, func(md *deployment) { md.Spec.Template.Annotations = data{tetherPaused: "true"} })
	w.awaitRolledOut(workers)
	w.machineCounter.Reset()
	w.editDeployment(template(heldTemplate))
	w.awaitSizes("1/1/1", "1/1/0")

	// Each manager writes one of these conditions, so both have then seen the latest spec.
	awaitPausedByBoth := func() {
		w.Helper()
		w.eventually(func() error {
			md := w.getDeployment(workers)
			for _, conditionType := range []string{"PausedByTether", clusterv1.PausedCondition} {
				c := meta.FindStatusCondition(md.Status.Conditions, conditionType)
				if c == nil || c.Status != metav1.ConditionTrue || c.ObservedGeneration != md.Generation {
					return fmt.Errorf("%s is %v, want True at generation %d", conditionType, c, md.Generation)
				}
			}
			return nil
		})
	}
	w.editDeployment(func(md *deployment) { md.Annotations[tetherPaused] = "true" })
	awaitPausedByBoth()

	// Either manager would now scale the old MachineSet down, and then the new one up.
	w.provisionOneMachine()
	w.awaitSizes("1/1/1", "1/1/1")
	w.editDeployment(replicas(2))
	awaitPausedByBoth()
	w.awaitSizes("1/1/1", "1/1/1")
	w.expectCreatedAndDeleted(1, 1, 0)

	w.editDeployment(func(md *deployment) { delete(md.Annotations, tetherPaused) })
	w.provisionOneMachine()
	w.awaitRolledOut(workers)
	w.expectCreatedAndDeleted(1, 2, 1)

	md := w.getDeployment(workers)
	if md.Annotations[clusterv1.PausedAnnotation] != "tether" || meta.FindStatusCondition(md.Status.Conditions, "PausedByTether") != nil {
		t.Errorf("after resuming, the annotations are %v and the conditions %v", md.Annotations, md.Status.Conditions)
	}
	for _, set := range w.machineSets() {
		if metav1.HasAnnotation(set.ObjectMeta, tetherPaused) {
			t.Errorf("MachineSet %s has %s", set.Name, tetherPaused)
		}
	}
	for _, machine := range w.machines() {
		if metav1.HasAnnotation(machine.ObjectMeta, tetherPaused) {
			t.Errorf("Machine %s has %s", machine.Name, tetherPaused)
		}
	}
}
