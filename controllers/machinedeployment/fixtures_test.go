package machinedeployment

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// epoch is when the fixtures were created.
var epoch = time.Unix(1_800_000_000, 0)

// newDeployment returns a valid MachineDeployment with none of the webhook's defaults.
func newDeployment(name string, replicas int32) *deployment {
	md := &deployment{}
	md.ObjectMeta = metav1.ObjectMeta{Namespace: "fleet", Name: name, UID: types.UID(name + "-uid"), Generation: 1, Annotations: map[string]string{}}
	md.Spec.ClusterName = "prod"
	md.Spec.Replicas = &replicas
	md.Spec.Template.Spec = clusterv1.MachineSpec{
		ClusterName:       "prod",
		Version:           "v1.34.0",
		Bootstrap:         clusterv1.Bootstrap{DataSecretName: new("data")},
		InfrastructureRef: reference{APIGroup: "example.com", Kind: "MachineTemplate", Name: "a"},
	}
	return md
}

func setLimits(md *deployment, maxSurge, maxUnavailable string) {
	md.Spec.Rollout.Strategy.RollingUpdate = clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{
		MaxSurge:       new(intstr.Parse(maxSurge)),
		MaxUnavailable: new(intstr.Parse(maxUnavailable)),
	}
}

// observe returns a management cluster that has the templates, these MachineSets and no Machines.
func observe(sets []*machineSet, now time.Time) observedState {
	nameTakenBy := func(name string) types.UID {
		for _, set := range sets {
			if set.Name == name {
				return set.UID
			}
		}
		return ""
	}
	return observedState{sets: sets, now: now, templatesUsable: true, nameTakenBy: nameTakenBy}
}

func mustDesiredState(t *testing.T, md *deployment) desiredState {
	t.Helper()
	desired, err := desiredStateOf(md)
	if err != nil {
		t.Fatal(err)
	}
	return desired
}

// firstSet returns the MachineSet that md starts with, once the MachineSet controller has reported on it.
func firstSet(t *testing.T, md *deployment) *machineSet {
	t.Helper()
	set := plan(mustDesiredState(t, md), observe(nil, epoch))[0].after
	set.UID = types.UID(set.Name)
	set.CreationTimestamp = metav1.NewTime(epoch)
	set.Generation = 1
	set.Status = clusterv1.MachineSetStatus{ObservedGeneration: 1, Replicas: set.Spec.Replicas}
	return set
}

// availableMachines returns as many available Machines as a MachineSet has replicas.
func availableMachines(set *machineSet) []*clusterv1.Machine {
	var machines []*clusterv1.Machine
	for range specReplicas(set) {
		machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: set.Labels}}
		makeAvailable(machine)
		machines = append(machines, machine)
	}
	return machines
}

func makeAvailable(machine *clusterv1.Machine) {
	machine.Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineAvailableCondition, Status: metav1.ConditionTrue}}
}
