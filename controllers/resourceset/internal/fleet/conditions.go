package fleet

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
)

// These conditions are tether's own. Each is there only while it has something to say.
const (
	OverlappingCondition        = "Overlapping"
	RollingOutCondition         = "RollingOut"
	InvalidAnnotationsCondition = "InvalidAnnotations"
	PruningHeldCondition        = "PruningHeld"
	SourceWarningsCondition     = "SourceWarnings"
	OtherNamespacesCondition    = "ServesOtherNamespaces"
	RevisionNotKeptCondition    = "RevisionNotKept"
)

var ownConditions = []string{
	OverlappingCondition, RollingOutCondition, InvalidAnnotationsCondition, PruningHeldCondition,
	SourceWarningsCondition, OtherNamespacesCondition, RevisionNotKeptCondition, UninstallingCondition,
}

// RemoveOwnConditions is for a set that goes back to stock, which would leave them stale.
func RemoveOwnConditions(set *addonsv1.ClusterResourceSet) {
	for _, own := range ownConditions {
		meta.RemoveStatusCondition(&set.Status.Conditions, own)
	}
}

// setCondition removes the condition if it is nil.
func setCondition(set *addonsv1.ClusterResourceSet, conditionType string, condition *metav1.Condition) {
	if condition == nil {
		meta.RemoveStatusCondition(&set.Status.Conditions, conditionType)
		return
	}
	condition.Type = conditionType
	condition.ObservedGeneration = set.Generation
	meta.SetStatusCondition(&set.Status.Conditions, *condition)
}

// SetOverlapping leaves the condition as it is until every cluster has been checked.
func SetOverlapping(set *addonsv1.ClusterResourceSet, summary Summary) {
	if summary.Counts[Unchecked] > 0 {
		return
	}
	var condition *metav1.Condition
	if len(summary.Overlaps) > 0 {
		condition = &metav1.Condition{
			Status: metav1.ConditionTrue, Reason: "SharedObjects",
			Message: "Sets that ship one object have their manifests merged, and the oldest set wins a disagreement" + listExamples(summary.Overlaps),
		}
	}
	setCondition(set, OverlappingCondition, condition)
}

// SetInvalidAnnotations names the annotations that have no effect, or that no cluster can meet.
func SetInvalidAnnotations(set *addonsv1.ClusterResourceSet, lookup desired.Lookup) {
	const maxProblems = 10
	options := desired.OptionsOf(set)
	problems := slices.Concat(options.Invalid, options.Ignored, desired.OrderProblems(set, lookup))
	var condition *metav1.Condition
	if len(problems) > 0 {
		condition = &metav1.Condition{Status: metav1.ConditionTrue, Reason: "Ignored", Message: strings.Join(problems[:min(len(problems), maxProblems)], "\n")}
		if len(options.Invalid) > 0 {
			condition.Reason = "NothingIsSent"
		} else if len(options.Ignored) == 0 {
			condition.Reason = "OrderCannotBeMet"
		}
	}
	setCondition(set, InvalidAnnotationsCondition, condition)
}

// PruningHeldMessage is empty unless a set's own sources hold back its pruning.
func PruningHeldMessage(resolved *desired.ResolvedSet) string {
	if reason := resolved.PruningHeldReason(); reason != "" {
		return "Nothing is pruned: " + reason
	}
	return ""
}

// SetPruningHeld reports PruningHeldMessage.
func SetPruningHeld(set *addonsv1.ClusterResourceSet, resolved *desired.ResolvedSet) {
	var condition *metav1.Condition
	if message := PruningHeldMessage(resolved); message != "" {
		condition = &metav1.Condition{Status: metav1.ConditionTrue, Reason: "SourcesIncomplete", Message: message}
	}
	setCondition(set, PruningHeldCondition, condition)
}

// SetSourceWarnings reports [desired.ResolvedSet.Warnings].
func SetSourceWarnings(set *addonsv1.ClusterResourceSet, resolved *desired.ResolvedSet) {
	var condition *metav1.Condition
	if warnings := resolved.Warnings(); len(warnings) > 0 {
		message := strings.Join(warnings[:min(len(warnings), problem.MaxExamples)], "\n")
		condition = &metav1.Condition{Status: metav1.ConditionTrue, Reason: "SentAsWritten", Message: message}
	}
	setCondition(set, SourceWarningsCondition, condition)
}
