package machinedeployment

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

// setDeprecatedStatus sets status.deprecated.v1beta1, which clients of the v1beta1 API read.
func setDeprecatedStatus(md *deployment, s strategy, sets []*machineSet, now time.Time) {
	var result clusterv1.MachineDeploymentV1Beta1DeprecatedStatus
	var wanted int32
	for _, set := range sets {
		wanted += int32(specReplicas(set))
		if set.Status.Deprecated != nil && set.Status.Deprecated.V1Beta1 != nil {
			result.ReadyReplicas += set.Status.Deprecated.V1Beta1.ReadyReplicas
			result.AvailableReplicas += set.Status.Deprecated.V1Beta1.AvailableReplicas
		}
	}
	result.UnavailableReplicas = max(0, wanted-result.AvailableReplicas)

	// MachineSetReady mirrors the current MachineSet's Ready condition, once there is one.
	machineSetReady := status.DeprecatedBoolean(clusterv1.MachineSetReadyV1Beta1Condition, false,
		clusterv1.ConditionSeverityInfo, clusterv1.WaitingForMachineSetFallbackV1Beta1Reason, "")
	if current := currentMachineSet(md, sets, now); current != nil {
		result.UpdatedReplicas = ptr.Deref(current.Status.Replicas, 0)
		if ready := status.FindDeprecated(current.GetV1Beta1Conditions(), clusterv1.ReadyV1Beta1Condition); ready != nil {
			machineSetReady = *ready
			machineSetReady.Type = clusterv1.MachineSetReadyV1Beta1Condition
		}
	}

	enoughAvailable := int(result.AvailableReplicas) >= s.minAvailable()
	available := status.DeprecatedBoolean(clusterv1.MachineDeploymentAvailableV1Beta1Condition, enoughAvailable,
		clusterv1.ConditionSeverityWarning, clusterv1.WaitingForAvailableMachinesV1Beta1Reason, tooFewAvailableMessage(result.AvailableReplicas, s))
	ready := available
	ready.Type = clusterv1.ReadyV1Beta1Condition

	result.Conditions = status.SetDeprecated(md.GetV1Beta1Conditions(), metav1.NewTime(now), ready, available, machineSetReady)
	md.Status.Deprecated = &clusterv1.MachineDeploymentDeprecatedStatus{V1Beta1: &result}
}
