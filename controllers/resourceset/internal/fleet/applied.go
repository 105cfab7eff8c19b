package fleet

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/internal/status"
)

// AppliedCondition is stock's. Under tether it speaks for the set's whole fleet.
const AppliedCondition = addonsv1.ClusterResourceSetResourcesAppliedCondition

const waitingReason = "WaitingForClusters"

// reasons are stock's own, in the current condition and in the deprecated one.
var reasons = map[problem.Cause]struct{ current, deprecated string }{
	problem.WrongSecretType:   {addonsv1.ClusterResourceSetResourcesAppliedWrongSecretTypeReason, addonsv1.WrongSecretTypeV1Beta1Reason},
	problem.InvalidSelector:   {clusterv1.InternalErrorReason, addonsv1.ClusterMatchFailedV1Beta1Reason},
	problem.SourceUnreadable:  {clusterv1.InternalErrorReason, addonsv1.RetrievingResourceFailedV1Beta1Reason},
	problem.SourceMissing:     {clusterv1.InternalErrorReason, addonsv1.RetrievingResourceFailedV1Beta1Reason},
	problem.SourceInvalid:     {addonsv1.ClusterResourceSetResourcesNotAppliedReason, addonsv1.ApplyFailedV1Beta1Reason},
	problem.InvalidAnnotation: {addonsv1.ClusterResourceSetResourcesNotAppliedReason, addonsv1.ApplyFailedV1Beta1Reason},
	problem.ValueMissing:      {addonsv1.ClusterResourceSetResourcesNotAppliedReason, addonsv1.ApplyFailedV1Beta1Reason},
	problem.SetNotWritable:    {clusterv1.InternalErrorReason, addonsv1.ApplyFailedV1Beta1Reason},
	problem.ApplyFailed:       {addonsv1.ClusterResourceSetResourcesNotAppliedReason, addonsv1.ApplyFailedV1Beta1Reason},
	problem.NotConnected:      {clusterv1.InternalErrorReason, addonsv1.RemoteClusterClientFailedV1Beta1Reason},
}

// SetApplied brings AppliedCondition up to date, in both of its forms. problems are the set's own.
func SetApplied(set *addonsv1.ClusterResourceSet, problems []problem.Problem, summary Summary, now metav1.Time) {
	next := appliedConditionOf(problems, summary)
	if !next.isPremature(meta.FindStatusCondition(set.Status.Conditions, AppliedCondition), summary) {
		next.writeTo(set, now)
	}
}

type appliedCondition struct {
	status  metav1.ConditionStatus
	cause   problem.Cause
	message string
}

func appliedConditionOf(problems []problem.Problem, summary Summary) appliedCondition {
	var lines []string
	var causes []problem.Cause
	for i, p := range problems {
		causes = append(causes, p.Cause)
		if i < problem.MaxExamples {
			lines = append(lines, p.Message)
		}
	}
	if more := len(problems) - problem.MaxExamples; more > 0 {
		lines = append(lines, fmt.Sprintf("%d more sources have faults", more))
	}
	for _, example := range summary.Failures {
		causes = append(causes, example.Problem.Cause)
	}

	total, applied, failed := summary.Total(), summary.Counts[Applied], summary.Counts[Failed]
	if failed > 0 {
		lines = append(lines, fmt.Sprintf("Failed on %d of %d clusters (%d applied, %d waiting)%s",
			failed, total, applied, total-applied-failed, listExamples(summary.Failures)))
	}
	switch {
	case len(causes) > 0:
		return appliedCondition{status: metav1.ConditionFalse, cause: slices.Min(causes), message: strings.Join(lines, "\n")}
	case applied < total:
		message := fmt.Sprintf("Waiting for %d of %d clusters%s", total-applied, total, listExamples(summary.Waits))
		return appliedCondition{status: metav1.ConditionUnknown, message: message}
	}
	return appliedCondition{status: metav1.ConditionTrue}
}

func listExamples(examples []Example) string {
	var text strings.Builder
	for _, example := range examples {
		fmt.Fprintf(&text, "\n* Cluster %s: %s", example.Cluster, example.Problem.Message)
	}
	return text.String()
}

// isPremature reports whether the condition would replace the current one only because
// some clusters have not been tried yet, as is so after every restart.
func (c appliedCondition) isPremature(current *metav1.Condition, summary Summary) bool {
	if current != nil && current.Status == metav1.ConditionFalse {
		return summary.Counts[Unchecked]+summary.Counts[Delivering] > 0
	}
	isKnownToLack := summary.Counts[Delivering] > 0 || summary.Counts[Waiting] > 0 && current != nil && current.Status == metav1.ConditionTrue
	return c.status == metav1.ConditionUnknown && summary.Counts[Unchecked] > 0 && !isKnownToLack
}

func (c appliedCondition) writeTo(set *addonsv1.ClusterResourceSet, now metav1.Time) {
	current := metav1.Condition{
		Type: AppliedCondition, Status: c.status, Message: c.message,
		ObservedGeneration: set.Generation, LastTransitionTime: now,
	}
	deprecated := clusterv1.Condition{
		Type: addonsv1.ResourcesAppliedV1Beta1Condition, Status: corev1.ConditionStatus(c.status), Message: c.message,
	}
	switch c.status {
	case metav1.ConditionTrue:
		current.Reason = addonsv1.ClusterResourceSetResourcesAppliedReason
		set.Status.ObservedGeneration = set.Generation
	case metav1.ConditionUnknown:
		current.Reason = waitingReason
		deprecated.Reason = waitingReason
	case metav1.ConditionFalse:
		current.Reason = reasons[c.cause].current
		deprecated.Reason = reasons[c.cause].deprecated
		deprecated.Severity = clusterv1.ConditionSeverityWarning
		if c.cause == problem.NotConnected {
			deprecated.Severity = clusterv1.ConditionSeverityError
		}
	}
	meta.SetStatusCondition(&set.Status.Conditions, current)
	set.SetV1Beta1Conditions(status.SetDeprecated(set.GetV1Beta1Conditions(), now, deprecated))
}
