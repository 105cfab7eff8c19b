package rollout

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A customResource has the fields that kstatus's conventions give a meaning.
type customResource struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	// Status may have any shape.
	Status json.RawMessage `json:"status"`
}

type conventionalStatus struct {
	ObservedGeneration int64 `json:"observedGeneration"`
	Conditions         []struct {
		Type               string `json:"type"`
		Status             string `json:"status"`
		ObservedGeneration int64  `json:"observedGeneration"`
		LastTransitionTime string `json:"lastTransitionTime"`
	} `json:"conditions"`
}

// customResourceHealth passes an object that follows none of the conventions. Its messages
// quote nothing, since the object may come from a Secret.
func customResourceHealth(resource *customResource, sent time.Time) Health {
	var status conventionalStatus
	_ = json.Unmarshal(resource.Status, &status) // A field of another type is skipped, and the rest are read.
	isStale := func(observed int64) bool { return observed != 0 && observed < resource.Metadata.Generation }
	unseen := Health{Message: "is not ready: its controller has not seen the edit"}
	switch {
	case resource.Metadata.DeletionTimestamp != nil:
		return Health{Message: "is being deleted"}
	case isStale(status.ObservedGeneration):
		return unseen
	}

	health := Health{Result: Passed}
	for _, condition := range status.Conditions {
		isTrue := condition.Status == string(metav1.ConditionTrue)
		switch {
		case condition.Type != "Stalled" && condition.Type != "Reconciling" && condition.Type != "Ready":
		case isStale(condition.ObservedGeneration):
			health = unseen
		case condition.Type == "Stalled" && isTrue:
			// As for a Deployment, the edit may be the fix that the controller has yet to notice.
			if since, err := time.Parse(time.RFC3339, condition.LastTransitionTime); err == nil && since.Before(sent.Truncate(time.Second)) {
				return Health{Message: "is not ready: it was stalled before this edit"}
			}
			return Health{Result: Failed, Message: "has the condition Stalled"}
		case condition.Type == "Reconciling" && isTrue:
			health = Health{Message: "is not ready: it has the condition Reconciling"}
		case condition.Type == "Ready" && !isTrue:
			health = Health{Message: "is not ready: its condition Ready is not True"}
		}
	}
	return health
}
