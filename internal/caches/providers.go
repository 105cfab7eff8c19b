package caches

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	strictjson "sigs.k8s.io/json"

	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
)

// ProviderHandlers are one worker's handlers for the shared provider watches. They
// get the events of every watched kind, whichever worker asked for it.
type ProviderHandlers struct {
	OnChange     func(schema.GroupKind, kube.Change[*ProviderObject])
	OnKindChange func(schema.GroupKind)
}

// Providers returns the shared watches of providers' kinds. They end with the API, so
// a worker must not stop them. ProviderKind.Lookup finds objects by the value of their
// label cluster.x-k8s.io/cluster-name.
func Providers(api *kube.API, definitions *kube.DefinitionCache, handlers ProviderHandlers) *kube.Providers[*ProviderObject] {
	return kube.SharedProviders(api, definitions, kube.ProviderOptions[*ProviderObject]{
		Empty: &ProviderObject{},
		CacheOptions: kube.CacheOptions[*ProviderObject]{
			Trim: func(obj *ProviderObject) { delete(obj.Annotations, corev1.LastAppliedConfigAnnotation) },
		},
		IndexBy:      func(obj *ProviderObject) []string { return []string{obj.Labels[clusterv1.ClusterNameLabel]} },
		OnChange:     handlers.OnChange,
		OnKindChange: handlers.OnKindChange,
	})
}

// A ProviderObject is an object of any provider's kind, with the fields that the
// v1beta1 and v1beta2 contracts define. A template has only the metadata.
type ProviderObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              ProviderSpec   `json:"spec"`
	Status            ProviderStatus `json:"status"`
	// ContractError is set if a field has another type than the contract gives it.
	// Spec and Status are then empty, and nothing may be concluded from that.
	ContractError error `json:"-"`
}

// ProviderSpec has the contract's fields of a spec.
type ProviderSpec struct {
	ProviderID     string   `json:"providerID,omitempty"`
	ProviderIDList []string `json:"providerIDList,omitempty"`
}

// ProviderStatus has the contract's fields of a status.
type ProviderStatus struct {
	ProviderHealth
	Ready          bool `json:"ready,omitempty"`
	Initialization struct {
		Provisioned       bool `json:"provisioned,omitempty"`
		DataSecretCreated bool `json:"dataSecretCreated,omitempty"`
	} `json:"initialization"`
	DataSecretName            string `json:"dataSecretName,omitempty"`
	Replicas                  *int32 `json:"replicas,omitempty"`
	InfrastructureMachineKind string `json:"infrastructureMachineKind,omitempty"`
	Deprecated                struct {
		V1Beta1 ProviderHealth `json:"v1beta1"`
	} `json:"deprecated"`
}

// ProviderHealth is in the status itself under v1beta1. Under v1beta2 it may be
// there, in status.deprecated.v1beta1, or in both.
type ProviderHealth struct {
	Conditions     clusterv1.Conditions `json:"conditions,omitempty"`
	FailureReason  string               `json:"failureReason,omitempty"`
	FailureMessage string               `json:"failureMessage,omitempty"`
}

// UnmarshalJSON fails only on bad metadata. One object that breaks the contract
// would otherwise end the watch of its whole kind, for every worker.
func (o *ProviderObject) UnmarshalJSON(data []byte) error {
	type withoutMethods ProviderObject
	contractErr := strictjson.UnmarshalCaseSensitivePreserveInts(data, (*withoutMethods)(o))
	if contractErr == nil {
		return nil
	}
	var metadata metav1.PartialObjectMetadata
	if err := strictjson.UnmarshalCaseSensitivePreserveInts(data, &metadata); err != nil {
		return err
	}
	*o = ProviderObject{
		TypeMeta:      metadata.TypeMeta,
		ObjectMeta:    metadata.ObjectMeta,
		ContractError: fmt.Errorf("it does not follow the provider contract: %w", contractErr),
	}
	return nil
}

// DeepCopyObject implements runtime.Object. It shares the status, which tether never edits.
func (o *ProviderObject) DeepCopyObject() runtime.Object {
	copied := *o
	o.DeepCopyInto(&copied.ObjectMeta)
	copied.Spec.ProviderIDList = slices.Clone(o.Spec.ProviderIDList)
	return &copied
}

// IsReady accepts the field of either contract, since providers mix them.
func (o *ProviderObject) IsReady() bool {
	return o.Status.Ready || o.Status.Initialization.Provisioned || o.Status.Initialization.DataSecretCreated
}

// ReadyCondition may be nil. It prefers the deprecated list, which has severities.
func (o *ProviderObject) ReadyCondition() *clusterv1.Condition {
	if ready := status.FindDeprecated(o.Status.Deprecated.V1Beta1.Conditions, clusterv1.ReadyV1Beta1Condition); ready != nil {
		return ready
	}
	return status.FindDeprecated(o.Status.Conditions, clusterv1.ReadyV1Beta1Condition)
}

// Failure returns the terminal failure that the provider reports, if any.
func (o *ProviderObject) Failure() (reason, message string) {
	deprecated := o.Status.Deprecated.V1Beta1
	return cmp.Or(o.Status.FailureReason, deprecated.FailureReason), cmp.Or(o.Status.FailureMessage, deprecated.FailureMessage)
}
