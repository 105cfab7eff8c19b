package e2e

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
)

const (
	deploymentQueue = "machinedeployment"
	// workers is the name of a test's MachineDeployment or MachinePool, if it has but one.
	workers = "workers"
	// The templates. The Machines of the held one wait for provisionOneMachine.
	firstTemplate, secondTemplate, heldTemplate = "first", "second", "held"
)

type deployment = clusterv1.MachineDeployment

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

func handOverDeployment(md *deployment) {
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

// provisionOneMachine lets the provider work on one Machine of the held template.
func (w *world) provisionOneMachine() {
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

// scale does what kubectl scale does.
func (w *world) scale(resource string, count int) {
	w.Helper()
	w.must(w.client.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath("/apis", clusterv1.GroupVersion.String()).
		Namespace(w.namespace).Resource(resource).Name(workers).SubResource("scale").Body(fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, count)).Do(w.ctx).Error())
}

func templateLabel(key, value string) func(*deployment) {
	return func(md *deployment) {
		if md.Spec.Template.Labels[key] = value; value == "" {
			delete(md.Spec.Template.Labels, key)
		}
	}
}

// named gives a MachineDeployment a name, and a selector that matches all of its Cluster's sets.
func named(name string) func(*deployment) {
	return func(md *deployment) {
		md.Name, md.Spec.Selector.MatchLabels = name, data{clusterv1.ClusterNameLabel: realName}
	}
}

func (w *world) editAllMachineSets(edit func(*clusterv1.MachineSet)) {
	w.Helper()
	sets, err := w.client.MachineSets(w.namespace).List(w.ctx)
	w.must(err)
	for _, set := range sets.Items {
		w.editMachineSet(set.Name, edit)
	}
}

// withPendingRollout leaves a changed MachineDeployment for the next tether to find.
func (w *world) withPendingRollout() *world {
	w.Helper()
	w.withWorkers().start("--manage=all")
	w.addDeployment(1)
	w.awaitSizes("1/0/0")
	w.stop()
	w.editDeployment(replicas(3), template(secondTemplate))
	return w
}
