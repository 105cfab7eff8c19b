package handover

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// This file goes once every worker uses internal/lifecycle. Add no use of it.

const (
	Stocks        = ManagedByStock
	StockPatience = StockConfirmationTimeout
)

var (
	IsHeld        = IsPausedOrMoving
	ClusterIsHeld = ClusterIsPaused
	Unmarked      = Inheritable
)

func Declarer(obj metav1.Object) string { return DeclaredBy(obj, clusterv1.PausedAnnotation) }

func (m Mode) StandingOf(obj metav1.Object) State { return StateOf(m, obj) }

func (m Mode) StockHasLetGo(conditions []metav1.Condition) bool {
	return StockHasStopped(m, conditions)
}

func StandsDifferently(old, now *clusterv1.Cluster) bool {
	return old == nil || now == nil || old.UID != now.UID || ClusterIsHeld(old) != ClusterIsHeld(now) ||
		!old.DeletionTimestamp.Equal(now.DeletionTimestamp)
}

func (m Mode) PausedCondition(obj metav1.Object, cluster *clusterv1.Cluster, kind string) (condition metav1.Condition, ours bool) {
	condition = metav1.Condition{
		Type: clusterv1.PausedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.NotPausedReason,
		ObservedGeneration: obj.GetGeneration(),
	}
	var causes []string
	if cluster != nil && ptr.Deref(cluster.Spec.Paused, false) {
		causes = append(causes, "Cluster spec.paused is set to true")
	}
	if m.StandingOf(obj) == Paused {
		causes = append(causes, fmt.Sprintf("%s has the %s annotation", kind, clusterv1.PausedAnnotation))
	}
	if len(causes) > 0 {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, clusterv1.PausedReason, strings.Join(causes, ", ")
	}
	return condition, m == All && !IsHandedOver(obj)
}
