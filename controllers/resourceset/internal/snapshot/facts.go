package snapshot

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// FactsOf works out from a stored set what the worker knows from its flags and its memory.
func FactsOf(set *desired.ResolvedSet) plan.SetFacts {
	mode := handover.OnlyHandedOver
	if lastReportedByTether(set.Set) {
		mode = handover.All
	}
	facts := plan.SetFacts{Role: binding.MemberOf(mode, set.Set).Role}
	if isRolloutEnforced(set.Set) {
		facts.Rollout = set.StoredRollout(set.Set)
	}
	return facts
}

// lastReportedByTether is the sign that tether runs a set under --manage=all, where none is handed over.
func lastReportedByTether(set *addonsv1.ClusterResourceSet) bool {
	var byTether, byOthers metav1.Time
	for _, entry := range set.ManagedFields {
		switch {
		case entry.Subresource != "status" || entry.Time == nil:
		case entry.Manager == kube.FieldManager:
			byTether = *entry.Time
		case byOthers.Before(entry.Time):
			byOthers = *entry.Time
		}
	}
	return byOthers.Before(&byTether)
}

// isRolloutEnforced is false for a set that has gone back to stock. Its stored rollout
// stays, but stock sends an edit to every cluster, halted or not. Under --manage=all no
// set is handed over, so there the condition shows that tether runs the rollout.
func isRolloutEnforced(set *addonsv1.ClusterResourceSet) bool {
	return metav1.HasAnnotation(set.ObjectMeta, clusterv1.PausedAnnotation) || meta.FindStatusCondition(set.Status.Conditions, fleet.RollingOutCondition) != nil
}
