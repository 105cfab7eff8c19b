package handover

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	// StockConfirmationTimeout is far longer than a running stock manager takes to
	// confirm a hand-over.
	StockConfirmationTimeout = 30 * time.Second
	// WaitingForStock is the warning to give once that time has passed.
	WaitingForStock = "Stock Cluster API has not confirmed the hand-over in the Paused condition. Start it or, if no stock manager runs this controller, use --manage=all"
)

// StockHasStopped reports whether stock's last reconcile of an object with these
// conditions has ended. Stock reconciles an object one call at a time, so once it
// reports the annotation in the Paused condition, no earlier call is still writing.
func StockHasStopped(mode Mode, conditions []metav1.Condition) bool {
	if mode == All {
		return true
	}
	paused := meta.FindStatusCondition(conditions, clusterv1.PausedCondition)
	return paused != nil && paused.Status == metav1.ConditionTrue && strings.Contains(paused.Message, clusterv1.PausedAnnotation)
}

// AutoscalerWarning is empty unless cluster-autoscaler is meant to scale obj.
func AutoscalerWarning(obj metav1.Object) string {
	_, hasMin := obj.GetAnnotations()[clusterv1.AutoscalerMinSizeAnnotation]
	_, hasMax := obj.GetAnnotations()[clusterv1.AutoscalerMaxSizeAnnotation]
	if !hasMin && !hasMax {
		return ""
	}
	return "cluster-autoscaler ignores an object that is handed over, and this one has its size annotations"
}
