package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// runMachineSetsOnce stands in for stock's MachineSet controller, whose Machines
// take seconds each. These are available at once, and go at once.
func (w *world) runMachineSetsOnce() {
	w.Helper()
	client := w.client.Machines(w.namespace)
	for _, set := range w.machineSets() {
		want := *set.Spec.Replicas
		have := ptr.Deref(set.Status.Replicas, 0)
		if set.Status.ObservedGeneration == set.Generation {
			continue
		}
		for i := have; i < want; i++ {
			name := fmt.Sprint(set.Name, "-", i)
			w.done(client.Create(w.ctx, &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set.Labels}, Spec: set.Spec.Template.Spec}))
			w.done(client.UpdateStatus(w.ctx, name, func(machine *clusterv1.Machine) {
				machine.Status.Conditions = []metav1.Condition{{
					Type: clusterv1.MachineAvailableCondition, Status: metav1.ConditionTrue, Reason: "Available", LastTransitionTime: metav1.Now(),
				}}
			}))
		}
		for i := want; i < have; i++ {
			w.must(client.Delete(w.ctx, fmt.Sprint(set.Name, "-", i), metav1.DeleteOptions{}))
		}
		w.done(w.client.MachineSets(w.namespace).UpdateStatus(w.ctx, set.Name, func(latest *clusterv1.MachineSet) {
			latest.Status = clusterv1.MachineSetStatus{ObservedGeneration: set.Generation, Replicas: &want, AvailableReplicas: &want, UpToDateReplicas: &want}
		}))
	}
}

// By default, client-go merges an object's Events after 10 with one reason, and drops them after 25.
func TestEachStepOfALongRolloutHasItsEvent(t *testing.T) {
	const size = 14
	w := withoutStock(t).withWorkers()
	w.start("--manage=all", "--controllers=machinedeployment")
	w.addDeployment(size)
	w.awaitSizes(fmt.Sprintf("%d/0/0", size))
	old := w.machineSets()[0].Name
	w.editDeployment(template(secondTemplate))
	w.awaitRevision("2")
	current := w.machineSets()[1].Name

	for left := int32(size - 1); left >= 0; left-- {
		w.eventually(func() error {
			w.runMachineSetsOnce()
			if set := w.machineSets()[0]; set.Name == old && *set.Spec.Replicas > left {
				return fmt.Errorf("%s has %d replicas, want at most %d", old, *set.Spec.Replicas, left)
			}
			return nil
		})
	}

	for i := range size {
		w.awaitEvent(corev1.EventTypeNormal, "SuccessfulScale", fmt.Sprintf("%s from %d to %d:", old, i+1, i))
		w.awaitEvent(corev1.EventTypeNormal, "SuccessfulScale", fmt.Sprintf("%s from %d to %d:", current, i, i+1))
	}
	for _, event := range w.events() {
		if strings.Contains(event.Message, "combined from similar events") {
			t.Errorf("Events were merged: %s", event.Message)
		}
	}
}
