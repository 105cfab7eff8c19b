package cli

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// A result is what take, release, pause or resume did with one object. The
// values are part of the JSON output.
type result string

const (
	taken     result = "taken"
	released  result = "released"
	paused    result = "paused"
	resumed   result = "resumed"
	unchanged result = "unchanged"
	refused   result = "refused"
	// pending means that the request is stored on the object, and that no running
	// tether has confirmed it yet.
	pending result = "pending"
)

// A reason identifies why a result came about, like the reason of a condition.
// Only its message is printed.
type reason string

const (
	reasonDeleted          reason = "Deleted"
	reasonMoving           reason = "Moving"
	reasonClusterAPIPause  reason = "ClusterAPIPause"
	reasonAlreadyDone      reason = "AlreadyDone"
	reasonNotConfirmed     reason = "NotConfirmed"
	reasonChangedMeanwhile reason = "ChangedMeanwhile"
	reasonPausedByTether   reason = "PausedByTether"
	reasonUnsupported      reason = "Unsupported"
	reasonPreflightFailed  reason = "PreflightFailed"
	reasonNotTried         reason = "NotTried"
	reasonProviderAccess   reason = "ProviderAccess"
	reasonAutoscaler       reason = "Autoscaler"
	reasonStockObstacles   reason = "StockObstacles"
	reasonManagedByStock   reason = "ManagedByStock"
	reasonDeclared         reason = "DeclaredInManifest"
	reasonReleasePending   reason = "ReleasePending"
)

// A decision is what a command does with one object, and why.
type decision struct {
	result result
	// reason and message are empty if there is nothing to explain.
	reason  reason
	message string
	// edit changes the object's annotations. It is nil if nothing is to be written.
	edit func(metav1.Object)
}

var objectDeleted = decision{result: unchanged, reason: reasonDeleted, message: "it has been deleted"}

func refuse(why reason, message string) decision {
	return decision{result: refused, reason: why, message: message}
}

// refusePausedOrMoving is for an object of which handover.IsPausedOrMoving is true.
// No flag overrides it, because another person or program relies on that pause.
func refusePausedOrMoving(obj metav1.Object) decision {
	if handover.IsMoving(obj) {
		return refuse(reasonMoving, "clusterctl move is about to delete it; run this command on the target cluster after the move")
	}
	return refuse(reasonClusterAPIPause, describeClusterAPIPause(obj)+"; run this command again once that pause has ended")
}

func describeClusterAPIPause(obj metav1.Object) string {
	return fmt.Sprintf("someone has paused it by setting %s to %q", clusterv1.PausedAnnotation, obj.GetAnnotations()[clusterv1.PausedAnnotation])
}

func releaseIsRequested(obj metav1.Object) bool {
	_, annotated := obj.GetAnnotations()[handover.ReleasingAnnotation]
	return annotated && handover.IsHandedOver(obj)
}
