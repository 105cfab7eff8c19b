package resourceset

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

const (
	appliedCondition = addonsv1.ClusterResourceSetResourcesAppliedCondition
	waitingReason    = "WaitingForClusters"

	// These are tether's own, and are there only while they are true.
	annotationsCondition = "InvalidAnnotations"
	pruningHeldCondition = "PruningHeld"
)

// reasons are stock's own, in the current condition and in the deprecated one.
var reasons = map[cause]struct{ current, deprecated string }{
	wrongSecretType:  {addonsv1.ClusterResourceSetResourcesAppliedWrongSecretTypeReason, addonsv1.WrongSecretTypeV1Beta1Reason},
	badSelector:      {clusterv1.InternalErrorReason, addonsv1.ClusterMatchFailedV1Beta1Reason},
	sourceUnreadable: {clusterv1.InternalErrorReason, addonsv1.RetrievingResourceFailedV1Beta1Reason},
	sourceMissing:    {clusterv1.InternalErrorReason, addonsv1.RetrievingResourceFailedV1Beta1Reason},
	sourceInvalid:    {addonsv1.ClusterResourceSetResourcesNotAppliedReason, addonsv1.ApplyFailedV1Beta1Reason},
	applyFailed:      {addonsv1.ClusterResourceSetResourcesNotAppliedReason, addonsv1.ApplyFailedV1Beta1Reason},
	notConnected:     {clusterv1.InternalErrorReason, addonsv1.RemoteClusterClientFailedV1Beta1Reason},
}

// A verdict is the ResourcesApplied condition of a set's whole fleet.
type verdict struct {
	status  metav1.ConditionStatus
	cause   cause
	message string
}

func judge(faults []fault, fleet tally) verdict {
	var lines []string
	var causes []cause
	for i, f := range faults {
		causes = append(causes, f.cause)
		if i < fewExamples {
			lines = append(lines, f.text)
		}
	}
	if more := len(faults) - fewExamples; more > 0 {
		lines = append(lines, fmt.Sprintf("%d more sources have faults", more))
	}
	for _, f := range fleet.failures {
		causes = append(causes, f.cause)
	}

	total, done, failures := fleet.total(), fleet.counts[applied], fleet.counts[failed]
	if failures > 0 {
		lines = append(lines, fmt.Sprintf("Failed on %d of %d clusters (%d applied, %d waiting)%s",
			failures, total, done, total-done-failures, examples(fleet.failures)))
	}
	switch {
	case len(causes) > 0:
		return verdict{status: metav1.ConditionFalse, cause: slices.Min(causes), message: strings.Join(lines, "\n")}
	case done < total:
		return verdict{status: metav1.ConditionUnknown, message: fmt.Sprintf("Waiting for %d of %d clusters%s", total-done, total, examples(fleet.waits))}
	}
	return verdict{status: metav1.ConditionTrue}
}

func examples(faults []clusterFault) string {
	var text strings.Builder
	for _, f := range faults {
		fmt.Fprintf(&text, "\n* Cluster %s: %s", f.cluster, f.text)
	}
	return text.String()
}

// premature reports whether a verdict would replace the current condition only
// because some clusters have not been tried yet, as is so after every restart.
func (v verdict) premature(current *metav1.Condition, fleet tally) bool {
	if current != nil && current.Status == metav1.ConditionFalse {
		return fleet.counts[unchecked]+fleet.counts[delivering] > 0
	}
	return v.status == metav1.ConditionUnknown && fleet.counts[unchecked] > 0 && fleet.counts[delivering] == 0
}

// writeTo sets the condition in both of its forms.
func (v verdict) writeTo(set *addonsv1.ClusterResourceSet, now metav1.Time) {
	current := metav1.Condition{
		Type: appliedCondition, Status: v.status, Message: v.message,
		ObservedGeneration: set.Generation, LastTransitionTime: now,
	}
	deprecated := clusterv1.Condition{
		Type: addonsv1.ResourcesAppliedV1Beta1Condition, Status: corev1.ConditionStatus(v.status), Message: v.message,
	}
	switch v.status {
	case metav1.ConditionTrue:
		current.Reason = addonsv1.ClusterResourceSetResourcesAppliedReason
		set.Status.ObservedGeneration = set.Generation
	case metav1.ConditionUnknown:
		current.Reason, deprecated.Reason = waitingReason, waitingReason
	case metav1.ConditionFalse:
		current.Reason, deprecated.Reason = reasons[v.cause].current, reasons[v.cause].deprecated
		deprecated.Severity = clusterv1.ConditionSeverityWarning
		if v.cause == notConnected {
			deprecated.Severity = clusterv1.ConditionSeverityError
		}
	}
	meta.SetStatusCondition(&set.Status.Conditions, current)
	set.SetV1Beta1Conditions(status.SetDeprecated(set.GetV1Beta1Conditions(), now, deprecated))
}

func writeOverlap(set *addonsv1.ClusterResourceSet, fleet tally) {
	switch {
	case fleet.counts[unchecked] > 0:
	case len(fleet.overlaps) == 0:
		meta.RemoveStatusCondition(&set.Status.Conditions, overlappingCondition)
	default:
		meta.SetStatusCondition(&set.Status.Conditions, metav1.Condition{
			Type: overlappingCondition, Status: metav1.ConditionTrue, Reason: "SharedObjects", ObservedGeneration: set.Generation,
			Message: "Sets that ship one object have their manifests merged, and the oldest set wins a disagreement" + examples(fleet.overlaps),
		})
	}
}

// writeCondition removes the condition if it is nil.
func writeCondition(set *addonsv1.ClusterResourceSet, conditionType string, condition *metav1.Condition) {
	if condition == nil {
		meta.RemoveStatusCondition(&set.Status.Conditions, conditionType)
		return
	}
	condition.Type, condition.ObservedGeneration = conditionType, set.Generation
	meta.SetStatusCondition(&set.Status.Conditions, *condition)
}

func describeAnnotations(set *addonsv1.ClusterResourceSet, find directory) *metav1.Condition {
	const mostProblems = 10
	ignored, order := behavioursOf(set).problems, orderProblems(set, find)
	problems, reason := slices.Concat(ignored, order), "Ignored"
	if len(problems) == 0 {
		return nil
	} else if len(ignored) == 0 {
		reason = "OrderCannotBeMet"
	}
	return &metav1.Condition{Status: metav1.ConditionTrue, Reason: reason, Message: strings.Join(problems[:min(len(problems), mostProblems)], "\n")}
}

func describePruning(e *edition) *metav1.Condition {
	if !e.prune || e.prunes() {
		return nil
	}
	return &metav1.Condition{Status: metav1.ConditionTrue, Reason: "SourcesIncomplete", Message: "Nothing is pruned: " + e.whyNotPruning()}
}

// worthAnEvent leaves out the progress counts of a delivery.
func worthAnEvent(before, after *metav1.Condition) bool {
	return before == nil || before.Status != after.Status ||
		after.Status == metav1.ConditionFalse && before.Message != after.Message
}
