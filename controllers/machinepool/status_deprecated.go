package machinepool

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capierrors "sigs.k8s.io/cluster-api/api/deprecated/errors"

	"github.com/tether/tether/internal/status"
)

// setDeprecatedStatus sets status.deprecated.v1beta1, which clients of the v1beta1 API read.
func setDeprecatedStatus(pool *clusterv1.MachinePool, state observedState, now time.Time) {
	if pool.Status.Deprecated == nil || pool.Status.Deprecated.V1Beta1 == nil {
		pool.Status.Deprecated = &clusterv1.MachinePoolDeprecatedStatus{V1Beta1: &clusterv1.MachinePoolV1Beta1DeprecatedStatus{}}
	}
	setDeprecatedCounts(pool, state.nodes)
	setDeprecatedFailure(pool, state)
	setDeprecatedConditions(pool, state, now)
}

func setDeprecatedCounts(pool *clusterv1.MachinePool, nodes *poolNodes) {
	deprecated := pool.Status.Deprecated.V1Beta1
	if nodes != nil {
		deprecated.ReadyReplicas = nodes.ready
		deprecated.AvailableReplicas = nodes.available
	} else {
		// The last counts stay, but an instance that has left the pool is certainly not ready.
		listed := int32(len(pool.Spec.ProviderIDList))
		deprecated.ReadyReplicas = min(deprecated.ReadyReplicas, listed)
		deprecated.AvailableReplicas = min(deprecated.AvailableReplicas, listed)
	}
	deprecated.UnavailableReplicas = max(0, ptr.Deref(pool.Status.Replicas, 0)-deprecated.AvailableReplicas)
}

// setDeprecatedFailure copies a provider's failure, and clears one that has ended.
func setDeprecatedFailure(pool *clusterv1.MachinePool, state observedState) {
	var reason, message string
	wasProvisioned := ptr.Deref(pool.Status.Initialization.InfrastructureProvisioned, false)
	if wasProvisioned && state.infra.reason == reasonDoesNotExist {
		reason = string(capierrors.InvalidConfigurationMachinePoolError)
		message = state.infra.message
	}
	for _, resolved := range []resolvedRef{state.config, state.infra} {
		if resolved.object != nil {
			providerReason, providerMessage := resolved.object.Failure()
			reason = cmp.Or(providerReason, reason)
			message = cmp.Or(providerMessage, providerReason, message)
		}
	}

	deprecated := pool.Status.Deprecated.V1Beta1
	deprecated.FailureReason = nil
	if reason != "" {
		deprecated.FailureReason = new(capierrors.MachinePoolStatusFailure(clip(reason, maxReasonLength)))
	}
	deprecated.FailureMessage = nil
	if message != "" {
		deprecated.FailureMessage = new(clip(message, maxFailureMessageLength))
	}
}

func setDeprecatedConditions(pool *clusterv1.MachinePool, state observedState, now time.Time) {
	deprecated := pool.Status.Deprecated.V1Beta1
	bootstrapped := ptr.Deref(pool.Status.Initialization.BootstrapDataSecretCreated, false)
	provisioned := ptr.Deref(pool.Status.Initialization.InfrastructureProvisioned, false)
	conditions := []clusterv1.Condition{
		mirrorReady(state.config, clusterv1.BootstrapReadyV1Beta1Condition, bootstrapped, clusterv1.WaitingForDataSecretFallbackV1Beta1Reason),
		mirrorReady(state.infra, clusterv1.InfrastructureReadyV1Beta1Condition, provisioned, clusterv1.WaitingForInfrastructureFallbackV1Beta1Reason),
	}

	// As under stock Cluster API, ReplicasReady appears once the Nodes have been counted.
	countedBefore := status.FindDeprecated(deprecated.Conditions, clusterv1.ReplicasReadyV1Beta1Condition) != nil
	if state.nodes != nil || countedBefore {
		replicas := ptr.Deref(pool.Status.Replicas, 0)
		allReady := replicas == deprecated.ReadyReplicas && int(replicas) == len(pool.Status.NodeRefs)
		conditions = append(conditions, status.DeprecatedBoolean(clusterv1.ReplicasReadyV1Beta1Condition, allReady,
			clusterv1.ConditionSeverityInfo, clusterv1.WaitingForReplicasReadyV1Beta1Reason, ""))
	}

	conditions = append(conditions, summarize(conditions))
	deprecated.Conditions = status.SetDeprecated(deprecated.Conditions, metav1.NewTime(now), conditions...)
}

// mirrorReady returns the provider's Ready condition under another type. If the
// provider sets none, the condition follows ready, and is False with waitingReason.
func mirrorReady(resolved resolvedRef, conditionType clusterv1.ConditionType, ready bool, waitingReason string) clusterv1.Condition {
	if resolved.reason != "" {
		return status.DeprecatedBoolean(conditionType, false, clusterv1.ConditionSeverityError, clusterv1.IncorrectExternalRefV1Beta1Reason, resolved.message)
	}
	if resolved.object == nil || resolved.object.ReadyCondition() == nil {
		return status.DeprecatedBoolean(conditionType, ready, clusterv1.ConditionSeverityInfo, waitingReason, "")
	}
	mirrored := sanitizeCondition(*resolved.object.ReadyCondition())
	mirrored.Type = conditionType
	return mirrored
}

// summarize returns the Ready condition, which repeats the most severe of the others, or the first of several.
func summarize(conditions []clusterv1.Condition) clusterv1.Condition {
	ready := slices.MaxFunc(conditions, func(a, b clusterv1.Condition) int { return cmp.Compare(summaryRank(a), summaryRank(b)) })
	ready.Type = clusterv1.ReadyV1Beta1Condition
	if ready.Status == corev1.ConditionTrue {
		ready.Reason = ""
		ready.Message = ""
	}
	return ready
}

// summaryRank is Cluster API's order for v1beta1 summaries, in which True outranks Unknown.
func summaryRank(c clusterv1.Condition) int {
	switch {
	case c.Status == corev1.ConditionTrue:
		return 1
	case c.Status != corev1.ConditionFalse:
		return 0
	case c.Severity == clusterv1.ConditionSeverityError:
		return 5
	case c.Severity == clusterv1.ConditionSeverityWarning:
		return 4
	case c.Severity == clusterv1.ConditionSeverityInfo:
		return 3
	}
	return 2
}
