// Package handover decides whose an object is: stock Cluster API's or tether's.
//
// Stock leaves alone any object with the paused annotation, whatever its
// value. tether takes the value "tether", so an object never has two managers.
package handover

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	// Value is the value of the paused annotation that hands an object over.
	Value = "tether"
	// Prefix starts each of tether's own annotations.
	Prefix = "tether/"
	// ReleasingAnnotation asks tether to end its work on an object, and then to
	// hand it back by removing this annotation and the paused one.
	ReleasingAnnotation = Prefix + "releasing"

	// StockPatience is far longer than a running stock manager takes to let go of an object.
	StockPatience = 30 * time.Second
	// WaitingForStock is the warning that follows.
	WaitingForStock = "Stock Cluster API has not confirmed the hand-over in the Paused condition. Start it or, if no stock manager runs this controller, use --manage=all"

	deleteForMoveAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"
)

// Mode says whose an object is when it has no paused annotation.
type Mode string

// The values of the --manage flag.
const (
	OnlyHandedOver Mode = "handed-over"
	All            Mode = "all"
)

// ParseMode checks the value of the --manage flag.
func ParseMode(value string) (Mode, error) {
	if mode := Mode(value); mode == OnlyHandedOver || mode == All {
		return mode, nil
	}
	return "", fmt.Errorf("--manage is %q; use %q or %q", value, OnlyHandedOver, All)
}

// Standing is what tether may do with an object.
type Standing int

// The standings.
const (
	// Stocks objects are not tether's to write.
	Stocks Standing = iota
	// Managed objects are tether's.
	Managed
	// Releasing objects are tether's until its work in flight has ended.
	Releasing
	// Paused objects were paused by a person or another program.
	Paused
	// Moving objects are about to be deleted by clusterctl move.
	Moving
)

// StandingOf applies the mode to an object.
func (m Mode) StandingOf(obj metav1.Object) Standing {
	annotations := obj.GetAnnotations()
	value, annotated := annotations[clusterv1.PausedAnnotation]
	_, releasing := annotations[ReleasingAnnotation]
	switch {
	case IsMoving(obj):
		return Moving
	case annotated && value != Value:
		return Paused
	case annotated && releasing:
		return Releasing
	case annotated || m == All:
		return Managed
	}
	return Stocks
}

// IsHandedOver reports whether obj carries tether's value of the paused annotation.
func IsHandedOver(obj metav1.Object) bool {
	return obj.GetAnnotations()[clusterv1.PausedAnnotation] == Value
}

// IsMoving reports whether clusterctl move is about to delete obj.
func IsMoving(obj metav1.Object) bool {
	_, moving := obj.GetAnnotations()[deleteForMoveAnnotation]
	return moving
}

// IsHeld reports whether obj is really paused, or moving.
func IsHeld(obj metav1.Object) bool {
	standing := All.StandingOf(obj)
	return standing == Paused || standing == Moving
}

// PausedCondition returns obj's Paused condition, in stock's words, and whether
// it is tether's to write. Stock writes it wherever stock runs. cluster may be nil.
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

// StockHasLetGo reports whether stock's last pass over an object with these
// conditions has ended: its next one found the annotation, and said so.
func (m Mode) StockHasLetGo(conditions []metav1.Condition) bool {
	paused := meta.FindStatusCondition(conditions, clusterv1.PausedCondition)
	return m == All || paused != nil && paused.Status == metav1.ConditionTrue && strings.Contains(paused.Message, clusterv1.PausedAnnotation)
}

// Unmarked returns a copy of annotations that is fit to pass on to a child,
// which the hand-over annotation would pause.
func Unmarked(annotations map[string]string) map[string]string {
	unmarked := maps.Clone(annotations)
	maps.DeleteFunc(unmarked, func(key, value string) bool {
		return key == clusterv1.PausedAnnotation && value == Value || key == ReleasingAnnotation
	})
	return unmarked
}

// AutoscalerWarning is empty unless cluster-autoscaler is meant to scale obj.
func AutoscalerWarning(obj metav1.Object) string {
	_, hasMin := obj.GetAnnotations()[clusterv1.AutoscalerMinSizeAnnotation]
	_, hasMax := obj.GetAnnotations()[clusterv1.AutoscalerMaxSizeAnnotation]
	if !hasMin && !hasMax {
		return ""
	}
	return "it has cluster-autoscaler's size annotations, and cluster-autoscaler ignores an object that is handed over"
}

// ClusterIsHeld reports whether writes on behalf of a Cluster must wait.
func ClusterIsHeld(cluster *clusterv1.Cluster) bool {
	return ptr.Deref(cluster.Spec.Paused, false) || IsMoving(cluster)
}

// StandsDifferently reports whether a change to a Cluster matters to the objects
// that it owns. Either may be nil.
func StandsDifferently(old, now *clusterv1.Cluster) bool {
	return old == nil || now == nil || old.UID != now.UID || ClusterIsHeld(old) != ClusterIsHeld(now) ||
		!old.DeletionTimestamp.Equal(now.DeletionTimestamp)
}

// Take marks obj as tether's, and cancels a release that is under way.
func Take(obj metav1.Object) {
	annotate(obj, clusterv1.PausedAnnotation, Value)
	delete(obj.GetAnnotations(), ReleasingAnnotation)
}

// RequestRelease asks the running tether to hand obj back.
func RequestRelease(obj metav1.Object) { annotate(obj, ReleasingAnnotation, "true") }

// Release removes the marks of a hand-over.
func Release(obj metav1.Object) {
	delete(obj.GetAnnotations(), clusterv1.PausedAnnotation)
	delete(obj.GetAnnotations(), ReleasingAnnotation)
}

func annotate(obj metav1.Object, key, value string) {
	if obj.GetAnnotations() == nil {
		obj.SetAnnotations(map[string]string{})
	}
	obj.GetAnnotations()[key] = value
}

// KeepSourcesAnnotation has a ClusterResourceSet leave its sources unowned.
const KeepSourcesAnnotation = Prefix + "keep-sources"

// KeepsSources reports whether a set has asked for that.
func KeepsSources(set metav1.Object) bool {
	keeps, _ := strconv.ParseBool(strings.TrimSpace(set.GetAnnotations()[KeepSourcesAnnotation]))
	return keeps
}
