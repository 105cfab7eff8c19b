package machinepool

import (
	"fmt"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
)

// These are the limits of the MachinePool CRD for the fields that hold what a
// provider or a kubelet has written. One value over its limit makes the server
// refuse the whole patch, which would leave the rest of the status stale.
const (
	maxFailureMessageLength = 10240
	maxReasonLength         = 256
	maxVersionLength        = 256
	maxProviderIDLength     = 512
	maxSecretNameLength     = 253
	maxProviderIDs          = 10000
	maxNodeRefs             = 10000
	maxVersions             = 100
)

// clip shortens text to at most limit characters, which is what a CRD's maxLength counts.
func clip(text string, limit int) string {
	if utf8.RuneCountInString(text) <= limit {
		return text
	}
	return string([]rune(text)[:limit-1]) + "…"
}

// sanitizeCondition makes a provider's condition valid for a pool. Its message is clipped when it is set.
func sanitizeCondition(c clusterv1.Condition) clusterv1.Condition {
	c.Reason = clip(c.Reason, maxReasonLength)
	if c.Status != corev1.ConditionTrue && c.Status != corev1.ConditionFalse {
		c.Status = corev1.ConditionUnknown
	}
	severities := []clusterv1.ConditionSeverity{clusterv1.ConditionSeverityError, clusterv1.ConditionSeverityWarning, clusterv1.ConditionSeverityInfo}
	if !slices.Contains(severities, c.Severity) {
		c.Severity = clusterv1.ConditionSeverityNone
	}
	return c
}

// invalidField describes a value of a provider's object that does not fit in a
// pool's spec, or returns "". Such a value cannot be clipped: a shortened list
// would have Nodes deleted, and a shortened name would be another Secret's.
func invalidField(object *caches.ProviderObject) string {
	if utf8.RuneCountInString(object.Status.DataSecretName) > maxSecretNameLength {
		return fmt.Sprintf("status.dataSecretName is longer than %d characters", maxSecretNameLength)
	}
	if len(object.Spec.ProviderIDList) > maxProviderIDs {
		return fmt.Sprintf("spec.providerIDList has more than %d entries", maxProviderIDs)
	}
	for i, id := range object.Spec.ProviderIDList {
		if id == "" || utf8.RuneCountInString(id) > maxProviderIDLength {
			return fmt.Sprintf("spec.providerIDList[%d] is empty or longer than %d characters", i, maxProviderIDLength)
		}
	}
	return ""
}
