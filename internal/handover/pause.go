package handover

import (
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	// TetherPausedAnnotation stops tether's work on an object without giving it back to stock.
	TetherPausedAnnotation = Prefix + "paused"
	// PausedByTetherCondition confirms TetherPausedAnnotation. It is True once the work
	// in flight has ended, and absent otherwise. The Paused condition cannot say
	// this, because stock keeps it True on every object that is handed over.
	PausedByTetherCondition = "PausedByTether"
)

// IsPausedByTether reports whether obj has tether/paused. Every value but a false
// one pauses, because ignoring a typo would continue the work that it was meant to stop.
func IsPausedByTether(obj metav1.Object) bool {
	value, annotated := obj.GetAnnotations()[TetherPausedAnnotation]
	if !annotated {
		return false
	}
	paused, err := strconv.ParseBool(strings.TrimSpace(value))
	return paused || err != nil
}

// Pause sets tether/paused, and cancels a pending release.
func Pause(obj metav1.Object) {
	annotate(obj, TetherPausedAnnotation, "true")
	delete(obj.GetAnnotations(), ReleasingAnnotation)
}

// Resume removes tether/paused.
func Resume(obj metav1.Object) { delete(obj.GetAnnotations(), TetherPausedAnnotation) }

// IsPausedOrMoving reports whether every manager must leave obj alone. Neither
// the hand-over nor tether/paused counts.
func IsPausedOrMoving(obj metav1.Object) bool { return hasClusterAPIPause(obj) || IsMoving(obj) }

func hasClusterAPIPause(obj metav1.Object) bool {
	value, annotated := obj.GetAnnotations()[clusterv1.PausedAnnotation]
	return annotated && value != Value
}

// ClusterIsPaused reports whether writes on behalf of a Cluster must wait: it has
// spec.paused, or clusterctl move is about to delete it.
func ClusterIsPaused(cluster *clusterv1.Cluster) bool {
	return ptr.Deref(cluster.Spec.Paused, false) || IsMoving(cluster)
}

// StateAnnotations are all the annotations that StateOf reads. A cache that drops
// annotations must keep these.
var StateAnnotations = []string{clusterv1.PausedAnnotation, TetherPausedAnnotation, ReleasingAnnotation, deleteForMoveAnnotation}
