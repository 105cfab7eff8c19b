package machinepool

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

// provided is a provider's object, as far as either contract describes it.
type provided struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ProviderID     string   `json:"providerID,omitempty"`
		ProviderIDList []string `json:"providerIDList,omitempty"`
	} `json:"spec"`
	Status struct {
		health
		Ready          bool `json:"ready,omitempty"`
		Initialization struct {
			Provisioned       bool `json:"provisioned,omitempty"`
			DataSecretCreated bool `json:"dataSecretCreated,omitempty"`
		} `json:"initialization"`
		DataSecretName            string `json:"dataSecretName,omitempty"`
		Replicas                  *int32 `json:"replicas,omitempty"`
		InfrastructureMachineKind string `json:"infrastructureMachineKind,omitempty"`
		Deprecated                struct {
			V1Beta1 health `json:"v1beta1"`
		} `json:"deprecated"`
	} `json:"status"`
}

// health is in the status itself under v1beta1, and may be in both places under v1beta2.
type health struct {
	Conditions     clusterv1.Conditions `json:"conditions,omitempty"`
	FailureReason  string               `json:"failureReason,omitempty"`
	FailureMessage string               `json:"failureMessage,omitempty"`
}

// DeepCopyObject shares the status, which tether never edits.
func (o *provided) DeepCopyObject() runtime.Object {
	copied := *o
	o.DeepCopyInto(&copied.ObjectMeta)
	copied.Spec.ProviderIDList = slices.Clone(o.Spec.ProviderIDList)
	return &copied
}

// isReady takes either field under either contract, since providers mix them.
func (o *provided) isReady() bool {
	return o.Status.Ready || o.Status.Initialization.Provisioned || o.Status.Initialization.DataSecretCreated
}

// readyCondition may be nil. It prefers the deprecated list, which has severities.
func (o *provided) readyCondition() *clusterv1.Condition {
	return cmp.Or(status.FindDeprecated(o.Status.Deprecated.V1Beta1.Conditions, clusterv1.ReadyV1Beta1Condition),
		status.FindDeprecated(o.Status.Conditions, clusterv1.ReadyV1Beta1Condition))
}

func (o *provided) failure() (reason, message string) {
	old := o.Status.Deprecated.V1Beta1
	return cmp.Or(o.Status.FailureReason, old.FailureReason), cmp.Or(o.Status.FailureMessage, old.FailureMessage)
}
