package main

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// editTopology returns the names of the Machines before the edit, and once it has settled.
func (s *suite) editTopology(ctx context.Context, edit func(*clusterv1.Topology)) (before, after sets.Set[string], err error) {
	before, err = s.awaitSettled(ctx)
	if err != nil {
		return nil, nil, err
	}
	_, err = s.client.Clusters(namespace).Update(ctx, clusterName, func(cluster *clusterv1.Cluster) { edit(&cluster.Spec.Topology) })
	if err != nil {
		return nil, nil, err
	}
	after, err = s.awaitSettled(ctx)
	return before, after, err
}

// awaitSettled waits until the Machines are what the Cluster's topology asks
// for and every status says so. It returns the names of the Machines.
func (s *suite) awaitSettled(ctx context.Context) (machines sets.Set[string], err error) {
	err = s.await(ctx, func(ctx context.Context) error {
		cluster, err := s.client.Clusters(namespace).Get(ctx, clusterName)
		if err != nil {
			return err
		}
		machines, err = s.checkMachines(ctx, cluster.Spec.Topology)
		if err != nil {
			return err
		}
		if err := s.checkMachineDeployment(ctx, cluster.Spec.Topology); err != nil {
			return err
		}
		return checkConditions("the Cluster", cluster, cluster.Status.Conditions, map[string]metav1.ConditionStatus{
			clusterv1.ClusterAvailableCondition:              metav1.ConditionTrue,
			clusterv1.ClusterTopologyReconciledCondition:     metav1.ConditionTrue,
			clusterv1.ClusterWorkersAvailableCondition:       metav1.ConditionTrue,
			clusterv1.ClusterWorkerMachinesUpToDateCondition: metav1.ConditionTrue,
			clusterv1.ClusterRollingOutCondition:             metav1.ConditionFalse,
			clusterv1.ClusterScalingUpCondition:              metav1.ConditionFalse,
			clusterv1.ClusterScalingDownCondition:            metav1.ConditionFalse,
			clusterv1.ClusterRemediatingCondition:            metav1.ConditionFalse,
		})
	})
	return machines, err
}

func (s *suite) checkMachines(ctx context.Context, topology clusterv1.Topology) (sets.Set[string], error) {
	machines, err := s.client.Machines(namespace).List(ctx)
	if err != nil {
		return nil, err
	}
	want := int(*topology.ControlPlane.Replicas + *topology.Workers.MachineDeployments[0].Replicas)
	if len(machines.Items) != want {
		return nil, fmt.Errorf("there are %d Machines, want %d", len(machines.Items), want)
	}
	names := sets.New[string]()
	for _, machine := range machines.Items {
		if err := checkMachine(&machine, topology.Version); err != nil {
			return nil, err
		}
		names.Insert(machine.Name)
	}
	return names, nil
}

func checkMachine(machine *clusterv1.Machine, version string) error {
	switch {
	case machine.DeletionTimestamp != nil:
		return fmt.Errorf("the Machine %s is being deleted", machine.Name)
	case machine.Spec.Version != version:
		return fmt.Errorf("the Machine %s has version %s, want %s", machine.Name, machine.Spec.Version, version)
	}
	return checkConditions("the Machine "+machine.Name, machine, machine.Status.Conditions, map[string]metav1.ConditionStatus{
		clusterv1.MachineAvailableCondition: metav1.ConditionTrue,
		clusterv1.MachineUpToDateCondition:  metav1.ConditionTrue,
	})
}

func (s *suite) checkMachineDeployment(ctx context.Context, topology clusterv1.Topology) error {
	deployments, err := s.client.Deployments(namespace).List(ctx)
	if err != nil {
		return err
	}
	machineSets, err := s.client.MachineSets(namespace).List(ctx)
	if err != nil {
		return err
	}
	if len(deployments.Items) != 1 || len(machineSets.Items) != 1 {
		return fmt.Errorf("there are %d MachineDeployments and %d MachineSets, want one of each", len(deployments.Items), len(machineSets.Items))
	}

	deployment := &deployments.Items[0]
	want := *topology.Workers.MachineDeployments[0].Replicas
	for field, count := range map[string]*int32{
		"replicas":          deployment.Status.Replicas,
		"readyReplicas":     deployment.Status.ReadyReplicas,
		"availableReplicas": deployment.Status.AvailableReplicas,
		"upToDateReplicas":  deployment.Status.UpToDateReplicas,
	} {
		if got := ptr.Deref(count, 0); got != want {
			return fmt.Errorf("the MachineDeployment has status.%s %d, want %d", field, got, want)
		}
	}
	return checkConditions("the MachineDeployment", deployment, deployment.Status.Conditions, map[string]metav1.ConditionStatus{
		clusterv1.MachineDeploymentAvailableCondition:        metav1.ConditionTrue,
		clusterv1.MachineDeploymentMachinesReadyCondition:    metav1.ConditionTrue,
		clusterv1.MachineDeploymentMachinesUpToDateCondition: metav1.ConditionTrue,
		clusterv1.MachineDeploymentRollingOutCondition:       metav1.ConditionFalse,
	})
}

// checkConditions also requires that each condition is about the object's present generation.
func checkConditions(label string, object metav1.Object, conditions []metav1.Condition, want map[string]metav1.ConditionStatus) error {
	for conditionType, status := range want {
		condition := meta.FindStatusCondition(conditions, conditionType)
		switch {
		case condition == nil:
			return fmt.Errorf("%s has no %s condition", label, conditionType)
		case condition.Status != status:
			return fmt.Errorf("%s has %s=%s (%s: %s)", label, conditionType, condition.Status, condition.Reason, condition.Message)
		case condition.ObservedGeneration != object.GetGeneration():
			return fmt.Errorf("%s is at generation %d, but its %s condition is of generation %d", label, object.GetGeneration(), conditionType, condition.ObservedGeneration)
		}
	}
	return nil
}

func (s *suite) anyWorker(ctx context.Context) (*clusterv1.Machine, error) {
	machines, err := s.client.Machines(namespace).List(ctx)
	if err != nil {
		return nil, err
	}
	for _, machine := range machines.Items {
		if metav1.HasLabel(machine.ObjectMeta, clusterv1.MachineDeploymentNameLabel) {
			return &machine, nil
		}
	}
	return nil, errors.New("no Machine belongs to a MachineDeployment")
}

func replacedError(before, after sets.Set[string]) error {
	return fmt.Errorf("healthy Machines were replaced: %v went, and %v came", sets.List(before.Difference(after)), sets.List(after.Difference(before)))
}
