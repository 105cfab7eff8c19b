package fleet

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
)

// NotAFleetNamespaceReason means that tether/namespace-selector has no effect.
const NotAFleetNamespaceReason = "NotAFleetNamespace"

// A Reach is how far a set's namespace selector takes it.
type Reach struct {
	IsFleetNamespace bool
	// Served counts the other namespaces that match, and NotWatched has those of another shard, or of none.
	Served     int
	NotWatched []string
}

// SetReach reports on tether/namespace-selector.
func SetReach(set *addonsv1.ClusterResourceSet, options desired.Options, reach Reach) {
	var condition *metav1.Condition
	switch {
	case options.NamespaceSelector == nil:
	case !reach.IsFleetNamespace:
		condition = &metav1.Condition{Status: metav1.ConditionFalse, Reason: NotAFleetNamespaceReason, Message: fmt.Sprintf(
			"%s has no effect, because 'tether run --fleet-namespace' does not name %s", desired.NamespaceSelectorAnnotation, set.Namespace)}
	case len(reach.NotWatched) > 0:
		condition = &metav1.Condition{Status: metav1.ConditionFalse, Reason: "NamespacesNotWatched", Message: fmt.Sprintf(
			"The set does not serve %s: the tether that runs it does not watch them; add them to its --namespace, or narrow the selector",
			problem.List(reach.NotWatched))}
	default:
		condition = &metav1.Condition{Status: metav1.ConditionTrue, Reason: "Selected", Message: fmt.Sprintf("Other namespaces that match: %d", reach.Served)}
	}
	setCondition(set, OtherNamespacesCondition, condition)
}
