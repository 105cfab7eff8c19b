package machinedeployment

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

// writeDeprecated sets the part of the status that clients of v1beta1 read.
func (f findings) writeDeprecated(in intent, now time.Time) {
	var s clusterv1.MachineDeploymentV1Beta1DeprecatedStatus
	var wanted int32
	for _, set := range f.owned {
		wanted += int32(replicasOf(set))
		if set.Status.Deprecated != nil && set.Status.Deprecated.V1Beta1 != nil {
			s.ReadyReplicas += set.Status.Deprecated.V1Beta1.ReadyReplicas
			s.AvailableReplicas += set.Status.Deprecated.V1Beta1.AvailableReplicas
		}
	}
	s.UnavailableReplicas = max(0, wanted-s.AvailableReplicas)

	setReady := status.DeprecatedFlag(clusterv1.MachineSetReadyV1Beta1Condition, false,
		clusterv1.ConditionSeverityInfo, clusterv1.WaitingForMachineSetFallbackV1Beta1Reason, "")
	if current := currentSet(in.deployment, f.owned, now); current != nil {
		s.UpdatedReplicas = ptr.Deref(current.Status.Replicas, 0)
		if ready := status.FindDeprecated(current.GetV1Beta1Conditions(), clusterv1.ReadyV1Beta1Condition); ready != nil {
			setReady = *ready
			setReady.Type = clusterv1.MachineSetReadyV1Beta1Condition
		}
	}
	available := status.DeprecatedFlag(clusterv1.MachineDeploymentAvailableV1Beta1Condition, int(s.AvailableReplicas) >= in.floor(),
		clusterv1.ConditionSeverityWarning, clusterv1.WaitingForAvailableMachinesV1Beta1Reason, shortfall(s.AvailableReplicas, in.floor()))
	ready := available
	ready.Type = clusterv1.ReadyV1Beta1Condition

	s.Conditions = status.SetDeprecated(in.GetV1Beta1Conditions(), metav1.NewTime(now), ready, available, setReady)
	in.Status.Deprecated = &clusterv1.MachineDeploymentDeprecatedStatus{V1Beta1: &s}
}
