package e2e

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// maxRolloutSteps is far more than any test's rollout has. It ends the wait for one that never finishes.
const maxRolloutSteps = 40

// awaitRolledOut gives each step of a rollout the whole timeout. A rollout replaces
// its Machines one after another, so no single limit suits rollouts of every size.
func (w *world) awaitRolledOut(name string) {
	w.Helper()
	machineNames := func() (names []string) {
		for _, machine := range w.machines() {
			names = append(names, machine.Name)
		}
		return names
	}
	unfinished := errors.New("the rollout has not been checked")
	for step := 0; unfinished != nil && step < maxRolloutSteps; step++ {
		before := machineNames()
		w.eventually(func() error {
			unfinished = w.client.CheckRolledOut(w.ctx, w.namespace, name)
			if unfinished != nil && slices.Equal(before, machineNames()) {
				return unfinished
			}
			return nil
		})
	}
	w.must(unfinished)
	w.eventually(func() error {
		if seen, want := w.machineCounter.Counts(), len(w.machines()); seen.Machines != want || seen.Available != want {
			return fmt.Errorf("the Machine counts are %+v, want %d Machines, all available", seen, want)
		}
		return nil
	})
}

// awaitSizes waits for the sets, by revision, to read "target/machines/available".
func (w *world) awaitSizes(want ...string) {
	w.Helper()
	w.eventually(func() error {
		var got []string
		for _, set := range w.machineSets() {
			got = append(got, fmt.Sprintf("%d/%d/%d", *set.Spec.Replicas, ptr.Deref(set.Status.Replicas, 0), ptr.Deref(set.Status.AvailableReplicas, 0)))
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the sets are %v, want %v: %v", got, want, w.getDeployment(workers).Status.Conditions)
		}
		return nil
	})
}

func (w *world) awaitStalled(name string, parts ...string) {
	w.Helper()
	w.eventually(func() error {
		return checkCondition(w.getDeployment(name).Status.Conditions, "Stalled", metav1.ConditionTrue, parts...)
	})
}

// expectCreatedAndDeleted checks how much was made and deleted since the Machine counter was reset.
func (w *world) expectCreatedAndDeleted(sets, made, deleted int) {
	w.Helper()
	// The counter may be a little behind. It never counts down.
	w.eventually(func() error {
		if seen := w.machineCounter.Counts(); seen.SetsMade < sets || seen.MachinesMade < made || seen.MachinesDeleted < deleted {
			return fmt.Errorf("the Machine counts are %+v", seen)
		}
		return nil
	})
	if seen := w.machineCounter.Counts(); seen.SetsMade != sets || seen.MachinesMade != made || seen.MachinesDeleted != deleted || seen.EverPaused {
		w.Errorf("the Machine counts are %+v, want %d sets and %d Machines made, %d deleted and none paused", seen, sets, made, deleted)
	}
}

func (w *world) expectMachineBounds(mostMachines, fewestAvailable int) {
	w.Helper()
	if seen := w.machineCounter.Counts(); seen.MostMachines > mostMachines || seen.FewestAvailable < fewestAvailable {
		w.Errorf("the Machine counts are %+v, want at most %d Machines and at least %d available", seen, mostMachines, fewestAvailable)
	}
}

// awaitNoWorkers waits until no deployment, set or Machine is left.
func (w *world) awaitNoWorkers() {
	w.Helper()
	w.eventually(func() error {
		deployments, err := w.deployments().List(w.ctx)
		w.must(err)
		sets, err := w.client.MachineSets(w.namespace).List(w.ctx)
		w.must(err)
		if machines := w.machines(); len(deployments.Items)+len(sets.Items)+len(machines) > 0 {
			return fmt.Errorf("%d deployments, %d sets and %d Machines are left", len(deployments.Items), len(sets.Items), len(machines))
		}
		return nil
	})
}

func (w *world) awaitMachineLabel(key, want string) {
	w.Helper()
	w.eventually(func() error {
		for _, machine := range w.machines() {
			if got := machine.Labels[key]; got != want {
				return fmt.Errorf("%s has %s=%q, want %q", machine.Name, key, got, want)
			}
		}
		return nil
	})
}

func (w *world) awaitRevision(want string) {
	w.Helper()
	w.eventually(func() error {
		return mentions(w.getDeployment(workers).Annotations[clusterv1.RevisionAnnotation], want)
	})
}

func (w *world) expectUntouched(cause string) {
	w.Helper()
	written := len(w.writesSince(w.server, 0))
	// The ownership worker would still give the template the owner that stock gives it.
	w.start("--manage=all", "--controllers=machinedeployment", resyncOften)
	w.awaitEvent(corev1.EventTypeWarning, "NotSupported", cause)
	w.awaitSyncs(deploymentQueue, 2)
	w.must(mentions(w.handOver(1, data{workers: "refused"}, "take", "--all", "--force"), cause))
	w.expectNoWritesButEvents(written)
}
