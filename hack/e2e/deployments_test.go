package e2e

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

const (
	deploymentQueue = "machinedeployment"
	// workers is the name of a test's MachineDeployment or MachinePool, if it has but one.
	workers = "workers"
	// The templates. The Machines of the held one wait for launchOne.
	firstTemplate, secondTemplate, heldTemplate = "first", "second", "held"
)

type deployment = clusterv1.MachineDeployment

// withProvider starts the provider and a census.
func (w *world) withProvider() *world {
	w.Helper()
	stop, err := provider.Start(w.ctx, w.Config(plane.Admin), w.namespace, workload.client.CoreV1().Nodes())
	w.must(err)
	w.Cleanup(stop)
	w.stopProvider = stop
	w.census, err = lab.StartCensus(w.ctx, w.Config(plane.Admin), w.namespace)
	w.must(err)
	return w
}

// withWorkers adds to withProvider the real Cluster and the templates.
func (w *world) withWorkers() *world {
	w.Helper()
	w.withProvider().addRealCluster()
	w.done(w.client.CreateTemplate(w.ctx, provider.Config, w.namespace, firstTemplate, provider.Spec{}))
	for _, name := range []string{firstTemplate, secondTemplate, heldTemplate} {
		w.done(w.client.CreateTemplate(w.ctx, provider.Machine, w.namespace, name, provider.Spec{Held: name == heldTemplate}))
	}
	return w
}

func (w *world) key(name string) kube.Key { return kube.Key{Namespace: w.namespace, Name: name} }

func (w *world) deployments() lab.Resource[*deployment, *clusterv1.MachineDeploymentList] {
	return w.client.Deployments(w.namespace)
}

func (w *world) addDeployment(replicas int32, edits ...func(*deployment)) {
	w.Helper()
	md := lab.NewDeployment(workers, realName, firstTemplate, replicas)
	for _, edit := range edits {
		edit(md)
	}
	w.done(w.deployments().Create(w.ctx, md))
}

func (w *world) editDeployment(edits ...func(*deployment)) {
	w.Helper()
	w.done(w.deployments().Update(w.ctx, workers, func(md *deployment) {
		for _, edit := range edits {
			edit(md)
		}
	}))
}

func tethers(md *deployment) {
	metav1.SetMetaDataAnnotation(&md.ObjectMeta, clusterv1.PausedAnnotation, "tether")
}

func replicas(count int32) func(*deployment) {
	return func(md *deployment) { md.Spec.Replicas = &count }
}

func template(name string) func(*deployment) {
	return func(md *deployment) { md.Spec.Template.Spec.InfrastructureRef.Name = name }
}

func limits(surge, unavailable string) func(*deployment) {
	return func(md *deployment) {
		md.Spec.Rollout.Strategy = clusterv1.MachineDeploymentRolloutStrategy{
			Type:          clusterv1.RollingUpdateMachineDeploymentStrategyType,
			RollingUpdate: clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{MaxSurge: new(intstr.Parse(surge)), MaxUnavailable: new(intstr.Parse(unavailable))},
		}
	}
}

func (w *world) getDeployment(name string) *deployment {
	w.Helper()
	md, err := w.deployments().Get(w.ctx, name)
	w.must(err)
	return md
}

func (w *world) machineSets() []clusterv1.MachineSet {
	w.Helper()
	sets, err := w.client.SetsOf(w.ctx, w.getDeployment(workers))
	w.must(err)
	return sets
}

func (w *world) editMachineSet(name string, edit func(*clusterv1.MachineSet)) {
	w.Helper()
	w.done(w.client.MachineSets(w.namespace).Update(w.ctx, name, edit))
}

func (w *world) machines() []clusterv1.Machine {
	w.Helper()
	machines, err := w.client.Machines(w.namespace).List(w.ctx)
	w.must(err)
	return machines.Items
}

func (w *world) awaitRolledOut(name string) {
	w.Helper()
	w.eventually(func() error { return w.client.CheckRolledOut(w.ctx, w.namespace, name) })
	w.eventually(func() error {
		if tally, want := w.census.Tally(), len(w.machines()); tally.Machines != want || tally.Available != want {
			return fmt.Errorf("the census has %+v, want %d Machines, all available", tally, want)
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

// launchOne lets the provider work on one Machine of the held template.
func (w *world) launchOne() {
	w.Helper()
	client := w.client.Provided(provider.Machine)
	w.eventually(func() error {
		machines, err := client.List(w.ctx, w.namespace, metav1.ListOptions{})
		w.must(err)
		for _, machine := range machines {
			if machine.Spec.Held && machine.DeletionTimestamp == nil {
				w.done(client.Edit(w.ctx, machine, func(machine *provider.Object) { machine.Spec.Held = false }))
				return nil
			}
		}
		return fmt.Errorf("none of %d machines is held", len(machines))
	})
}

func checkCondition(conditions []metav1.Condition, conditionType string, status metav1.ConditionStatus, parts ...string) error {
	c := meta.FindStatusCondition(conditions, conditionType)
	if c == nil || c.Status != status {
		return fmt.Errorf("%s is %v, want %s", conditionType, c, status)
	}
	return mentions(c.Reason+": "+c.Message, parts...)
}

func (w *world) awaitStalled(name string, parts ...string) {
	w.Helper()
	w.eventually(func() error {
		return checkCondition(w.getDeployment(name).Status.Conditions, "Stalled", metav1.ConditionTrue, parts...)
	})
}

// expectChurn checks how much was made and deleted since the census was reset.
func (w *world) expectChurn(sets, made, deleted int) {
	w.Helper()
	// The census may be a little behind. It never counts down.
	w.eventually(func() error {
		if tally := w.census.Tally(); tally.SetsMade < sets || tally.MachinesMade < made || tally.MachinesDeleted < deleted {
			return fmt.Errorf("the census has %+v", tally)
		}
		return nil
	})
	if tally := w.census.Tally(); tally.SetsMade != sets || tally.MachinesMade != made || tally.MachinesDeleted != deleted || tally.EverPaused {
		w.Errorf("the census has %+v, want %d sets and %d Machines made, %d deleted and none paused", tally, sets, made, deleted)
	}
}

func (w *world) expectBounds(mostMachines, fewestAvailable int) {
	w.Helper()
	if tally := w.census.Tally(); tally.MostMachines > mostMachines || tally.FewestAvailable < fewestAvailable {
		w.Errorf("the census has %+v, want at most %d Machines and at least %d available", tally, mostMachines, fewestAvailable)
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
