package rollout

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhenAWorkloadIsReady(t *testing.T) {
	sent, edited := time.Unix(100, 0), metav1.ObjectMeta{Generation: 2}
	deployment := func(status appsv1.DeploymentStatus) Health {
		return deploymentHealth(&appsv1.Deployment{ObjectMeta: edited, Spec: appsv1.DeploymentSpec{Replicas: new(int32(2))}, Status: status}, sent)
	}
	daemonSet := func(strategy appsv1.DaemonSetUpdateStrategyType, updated, available int32) Health {
		return daemonSetHealth(&appsv1.DaemonSet{
			ObjectMeta: edited, Spec: appsv1.DaemonSetSpec{UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: strategy}},
			Status: appsv1.DaemonSetStatus{ObservedGeneration: 2, DesiredNumberScheduled: 3, UpdatedNumberScheduled: updated, NumberAvailable: available},
		}, sent)
	}
	statefulSet := func(partition, updated, available int32) Health {
		strategy := appsv1.StatefulSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: &partition}}
		return statefulSetHealth(&appsv1.StatefulSet{
			ObjectMeta: edited, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3)), UpdateStrategy: strategy},
			Status: appsv1.StatefulSetStatus{ObservedGeneration: 2, UpdatedReplicas: updated, AvailableReplicas: available},
		}, sent)
	}
	stuckAt := func(second int64) []appsv1.DeploymentCondition {
		return []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Reason: "ProgressDeadlineExceeded", LastUpdateTime: metav1.Unix(second, 0)}}
	}
	for _, test := range []struct {
		name string
		got  Health
		want HealthResult
	}{
		{name: "a ready Deployment", got: deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Replicas: 2, UpdatedReplicas: 2, AvailableReplicas: 2}), want: Passed},
		{name: "ready before the edit", got: deployment(appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 2, UpdatedReplicas: 2, AvailableReplicas: 2}), want: Pending},
		{name: "an old Pod remains", got: deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Replicas: 3, UpdatedReplicas: 2, AvailableReplicas: 2}), want: Pending},
		{name: "stuck on an earlier generation", got: deployment(appsv1.DeploymentStatus{ObservedGeneration: 1, Conditions: stuckAt(101)}), want: Pending},
		{name: "stuck since before the edit", got: deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Conditions: stuckAt(99)}), want: Pending},
		{name: "stuck on the edit", got: deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Conditions: stuckAt(101)}), want: Failed},
		{name: "a ready DaemonSet", got: daemonSet("", 3, 3), want: Passed},
		{name: "a DaemonSet that waits for deletions", got: daemonSet(appsv1.OnDeleteDaemonSetStrategyType, 0, 3), want: Passed},
		{name: "a DaemonSet that is not updated", got: daemonSet("", 2, 3), want: Pending},
		{name: "a DaemonSet that is not available", got: daemonSet("", 3, 2), want: Pending},
		{name: "a ready StatefulSet", got: statefulSet(0, 3, 3), want: Passed},
		{name: "a ready partition", got: statefulSet(2, 1, 3), want: Passed},
		{name: "a StatefulSet that is not updated", got: statefulSet(0, 2, 3), want: Pending},
		{name: "a partition that is not available", got: statefulSet(2, 1, 2), want: Pending},
	} {
		if test.got.Result != test.want {
			t.Errorf("%s: got %+v, want %d", test.name, test.got, test.want)
		}
	}
}
