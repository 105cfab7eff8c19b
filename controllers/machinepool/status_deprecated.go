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

// writeDeprecated sets the part of the status that clients of v1beta1 read.
// lost is set if the InfraMachinePool has vanished after it was provisioned.
func (f findings) writeDeprecated(p *pool, lost bool, now time.Time) {
	if p.Status.Deprecated == nil || p.Status.Deprecated.V1Beta1 == nil {
		p.Status.Deprecated = &clusterv1.MachinePoolDeprecatedStatus{V1Beta1: &clusterv1.MachinePoolV1Beta1DeprecatedStatus{}}
	}
	s, replicas := p.Status.Deprecated.V1Beta1, ptr.Deref(p.Status.Replicas, 0)
	if f.census != nil {
		s.ReadyReplicas, s.AvailableReplicas = f.census.ready, f.census.available
	} else {
		listed := int32(len(p.Spec.ProviderIDList))
		s.ReadyReplicas, s.AvailableReplicas = min(s.ReadyReplicas, listed), min(s.AvailableReplicas, listed)
	}
	s.UnavailableReplicas = max(0, replicas-s.AvailableReplicas)

	s.FailureReason, s.FailureMessage = nil, nil
	if lost {
		s.FailureReason, s.FailureMessage = new(capierrors.InvalidConfigurationMachinePoolError), &f.infra.message
	}
	for _, pt := range []part{f.config, f.infra} {
		if pt.object == nil {
			continue
		}
		if reason, message := pt.object.failure(); reason != "" {
			s.FailureReason, s.FailureMessage = new(capierrors.MachinePoolStatusFailure(reason)), new(cmp.Or(message, reason))
		} else if message != "" {
			s.FailureMessage = &message
		}
	}

	initialized := p.Status.Initialization
	conditions := []clusterv1.Condition{
		f.config.mirror(clusterv1.BootstrapReadyV1Beta1Condition, ptr.Deref(initialized.BootstrapDataSecretCreated, false), clusterv1.WaitingForDataSecretFallbackV1Beta1Reason),
		f.infra.mirror(clusterv1.InfrastructureReadyV1Beta1Condition, ptr.Deref(initialized.InfrastructureProvisioned, false), clusterv1.WaitingForInfrastructureFallbackV1Beta1Reason),
	}
	if f.census != nil || status.FindDeprecated(s.Conditions, clusterv1.ReplicasReadyV1Beta1Condition) != nil {
		conditions = append(conditions, status.DeprecatedFlag(clusterv1.ReplicasReadyV1Beta1Condition,
			replicas == s.ReadyReplicas && int(replicas) == len(p.Status.NodeRefs), clusterv1.ConditionSeverityInfo, clusterv1.WaitingForReplicasReadyV1Beta1Reason, ""))
	}
	s.Conditions = status.SetDeprecated(s.Conditions, metav1.NewTime(now), append(conditions, summarize(conditions))...)
}

// mirror is the provider's Ready condition under another type, or else its flag.
func (pt part) mirror(conditionType clusterv1.ConditionType, flag bool, waiting string) clusterv1.Condition {
	if pt.reason != "" {
		return status.DeprecatedFlag(conditionType, false, clusterv1.ConditionSeverityError, clusterv1.IncorrectExternalRefV1Beta1Reason, pt.message)
	}
	if pt.object == nil || pt.object.readyCondition() == nil {
		return status.DeprecatedFlag(conditionType, flag, clusterv1.ConditionSeverityInfo, waiting, "")
	}
	mirrored := *pt.object.readyCondition()
	mirrored.Type = conditionType
	return mirrored
}

// summarize gives Ready the details of the first of the worst conditions.
func summarize(conditions []clusterv1.Condition) clusterv1.Condition {
	gravity := func(c clusterv1.Condition) int {
		if c.Status != corev1.ConditionFalse {
			return slices.Index([]corev1.ConditionStatus{corev1.ConditionUnknown, corev1.ConditionTrue}, c.Status)
		}
		return 3 + slices.Index([]clusterv1.ConditionSeverity{clusterv1.ConditionSeverityInfo, clusterv1.ConditionSeverityWarning, clusterv1.ConditionSeverityError}, c.Severity)
	}
	ready := slices.MaxFunc(conditions, func(a, b clusterv1.Condition) int { return gravity(a) - gravity(b) })
	if ready.Type = clusterv1.ReadyV1Beta1Condition; ready.Status == corev1.ConditionTrue {
		ready.Reason, ready.Message = "", ""
	}
	return ready
}
