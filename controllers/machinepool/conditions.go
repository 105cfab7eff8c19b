package machinepool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

const (
	// runByTetherCondition shows that tether wrote the other conditions. A later
	// version of Cluster API may write them too, and tether must not remove those.
	runByTetherCondition = "RunByTether"

	reasonProviderFailure = "ProviderFailure"
	reasonInvalidSpec     = "InvalidSpec"
)

// ownConditions are the conditions that tether sets and stock Cluster API does not.
var ownConditions = []string{
	runByTetherCondition,
	clusterv1.AvailableCondition,
	clusterv1.BootstrapConfigReadyCondition,
	clusterv1.InfrastructureReadyCondition,
	clusterv1.MachinesReadyCondition,
	clusterv1.MachinesUpToDateCondition,
	clusterv1.ScalingUpCondition,
	clusterv1.ScalingDownCondition,
	clusterv1.RemediatingCondition,
	clusterv1.DeletingCondition,
}

// ClearStatus removes tether's conditions from a pool that is released. Stock
// Cluster API would never update them.
func ClearStatus(pool *clusterv1.MachinePool) {
	if !hasOwnStatus(pool) {
		return
	}
	pool.Status.Conditions = slices.DeleteFunc(pool.Status.Conditions, func(c metav1.Condition) bool {
		return slices.Contains(ownConditions, c.Type)
	})
}

func hasOwnStatus(pool *clusterv1.MachinePool) bool {
	return meta.FindStatusCondition(pool.Status.Conditions, runByTetherCondition) != nil
}

// conditionsOf returns the conditions to set on a pool whose counts are up to date.
func conditionsOf(pool *clusterv1.MachinePool, state observedState, now time.Time) []metav1.Condition {
	scalingUp, scalingDown := status.Scaling(ptr.Deref(pool.Status.Replicas, 0), desiredReplicas(pool))
	conditions := []metav1.Condition{
		bootstrapCondition(pool, state.config),
		providerCondition(clusterv1.InfrastructureReadyCondition, state.infra),
		scalingUp,
		scalingDown,
		status.Boolean(clusterv1.DeletingCondition, false, ""),
		status.Boolean(runByTetherCondition, true, ""),
	}
	return append(conditions, replicaConditions(pool, state, now)...)
}

func bootstrapCondition(pool *clusterv1.MachinePool, config resolvedRef) metav1.Condition {
	const conditionType = clusterv1.BootstrapConfigReadyCondition
	switch {
	case config.ref.IsDefined():
		return providerCondition(conditionType, config)
	case pool.Spec.Template.Spec.Bootstrap.DataSecretName == nil:
		return falseCondition(conditionType, reasonInvalidSpec, "spec.template.spec.bootstrap has neither a configRef nor a dataSecretName. Set one of them")
	}
	return trueCondition(conditionType, clusterv1.MachineBootstrapDataSecretProvidedReason)
}

// providerCondition describes a bootstrap config or an InfraMachinePool. A
// failure, or a Ready condition that is not True, counts even if the object's ready field is set.
func providerCondition(conditionType string, resolved resolvedRef) metav1.Condition {
	if resolved.object == nil {
		return falseCondition(conditionType, resolved.reason, resolved.message)
	}
	failureReason, failureMessage := resolved.object.Failure()
	ready := resolved.object.ReadyCondition()
	switch {
	case resolved.breaksContract():
		return falseCondition(conditionType, reasonProviderFailure, fmt.Sprintf("%s cannot be used, because %v", resolved, resolved.object.ContractError))
	case failureReason != "" || failureMessage != "":
		return falseCondition(conditionType, reasonProviderFailure, fmt.Sprintf("%s reports a failure: %s", resolved, cmp.Or(failureMessage, failureReason)))
	case !resolved.active():
		return falseCondition(conditionType, clusterv1.DeletingReason, fmt.Sprintf("%s is being deleted", resolved))
	case invalidField(resolved.object) != "":
		return falseCondition(conditionType, reasonProviderFailure,
			fmt.Sprintf("%s is invalid: %s. The pool keeps its last value until the provider corrects it", resolved, invalidField(resolved.object)))
	case ready != nil && ready.Status != corev1.ConditionTrue:
		return falseCondition(conditionType, clusterv1.NotReadyReason, fmt.Sprintf("%s is not ready: %s", resolved, cmp.Or(ready.Message, ready.Reason, "its provider gives no reason")))
	case !resolved.ready():
		return falseCondition(conditionType, clusterv1.NotReadyReason, fmt.Sprintf("Waiting for %s to be ready", resolved))
	}
	return trueCondition(conditionType, clusterv1.ReadyReason)
}

// replicaConditions returns Available, MachinesReady, MachinesUpToDate and
// Remediating. If the provider does not support Machines, they describe the Nodes.
func replicaConditions(pool *clusterv1.MachinePool, state observedState, now time.Time) []metav1.Condition {
	conditions := status.AggregateMachines(state.machines.items, now)
	meta.SetStatusCondition(&conditions, availableCondition(pool, state.infra))
	if !state.machines.supported && ptr.Deref(pool.Status.Replicas, 0) > 0 {
		meta.SetStatusCondition(&conditions, nodesReadyCondition(pool))
		meta.SetStatusCondition(&conditions, nodesUpToDateCondition(pool))
	}

	wasUnknown := meta.IsStatusConditionPresentAndEqual(pool.Status.Conditions, clusterv1.AvailableCondition, metav1.ConditionUnknown)
	switch {
	case state.machines.reason != "":
		for i := range conditions {
			conditions[i] = status.Unknown(conditions[i].Type, state.machines.reason, state.machines.message)
		}
	case state.nodesFailure != "":
		for i, c := range conditions {
			if needsNodeWatch(c, state) {
				conditions[i] = status.Unknown(c.Type, clusterv1.ConnectionDownReason, state.nodesFailure)
			}
		}
	case state.connecting && wasUnknown:
		// A new attempt to connect has no result yet, so the last failure stays.
		conditions = slices.DeleteFunc(conditions, func(c metav1.Condition) bool { return needsNodeWatch(c, state) })
	}
	return conditions
}

// needsNodeWatch reports whether a condition may be wrong while the Nodes cannot be watched.
func needsNodeWatch(c metav1.Condition, state observedState) bool {
	switch c.Type {
	case clusterv1.AvailableCondition:
		// This holds with Machines too: a new Node keeps its taint until tether can remove it.
		return true
	case clusterv1.MachinesReadyCondition:
		// The Machine controller has its own view of the Nodes.
		return !state.machines.supported
	case clusterv1.MachinesUpToDateCondition:
		// Nodes that were outdated when they were last seen are still worth reporting.
		return c.Status == metav1.ConditionTrue
	}
	return false
}

func availableCondition(pool *clusterv1.MachinePool, infra resolvedRef) metav1.Condition {
	available := ptr.Deref(pool.Status.AvailableReplicas, 0)
	switch {
	case !infra.ready():
		return status.Boolean(clusterv1.AvailableCondition, false, fmt.Sprintf("%s is not ready. See the InfrastructureReady condition", infra))
	case available < desiredReplicas(pool):
		return status.Boolean(clusterv1.AvailableCondition, false, fmt.Sprintf("%d of %d replicas are available", available, desiredReplicas(pool)))
	}
	return status.Boolean(clusterv1.AvailableCondition, true, "")
}

func nodesReadyCondition(pool *clusterv1.MachinePool) metav1.Condition {
	ready := ptr.Deref(pool.Status.ReadyReplicas, 0)
	replicas := ptr.Deref(pool.Status.Replicas, 0)
	if ready < replicas {
		return falseCondition(clusterv1.MachinesReadyCondition, clusterv1.NotReadyReason, fmt.Sprintf("%d of %d Nodes are ready", ready, replicas))
	}
	return trueCondition(clusterv1.MachinesReadyCondition, clusterv1.ReadyReason)
}

func nodesUpToDateCondition(pool *clusterv1.MachinePool) metav1.Condition {
	upToDate, outdated := replicasByVersion(pool)
	if outdated > 0 {
		return falseCondition(clusterv1.MachinesUpToDateCondition, clusterv1.NotUpToDateReason,
			fmt.Sprintf("%d of %d Nodes do not run %s yet. It is up to the provider to replace or upgrade them", outdated, upToDate+outdated, pool.Spec.Template.Spec.Version))
	}
	return trueCondition(clusterv1.MachinesUpToDateCondition, clusterv1.UpToDateReason)
}

func trueCondition(conditionType, reason string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason}
}

func falseCondition(conditionType, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, Message: message}
}
