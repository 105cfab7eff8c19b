package handover

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// declarativeManagers keep objects in line with files, without server-side apply.
var declarativeManagers = []string{"helm", "helm-controller", "argocd-controller", "argocd-application-controller"}

// Declarer names the program whose desired state holds obj's paused annotation,
// and which would therefore put it back. It is empty if there is none.
// obj must have its managed fields.
func Declarer(obj metav1.Object) string {
	for _, entry := range obj.GetManagedFields() {
		declarative := entry.Operation == metav1.ManagedFieldsOperationApply || slices.Contains(declarativeManagers, entry.Manager)
		if declarative && ownsPausedAnnotation(entry) {
			return entry.Manager
		}
	}
	var applied metav1.PartialObjectMetadata
	if json.Unmarshal([]byte(obj.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &applied) == nil && IsHandedOver(&applied) {
		return "kubectl apply"
	}
	return ""
}

// TakenAt is a time no earlier than when obj got its paused annotation, or the
// zero time if its managed fields do not say.
func TakenAt(obj metav1.Object) time.Time {
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && ownsPausedAnnotation(entry) {
			return entry.Time.Time
		}
	}
	return time.Time{}
}

func ownsPausedAnnotation(entry metav1.ManagedFieldsEntry) bool {
	var fields struct {
		Metadata struct {
			Annotations map[string]struct{} `json:"f:annotations"`
		} `json:"f:metadata"`
	}
	if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
		return false
	}
	_, owned := fields.Metadata.Annotations["f:"+clusterv1.PausedAnnotation]
	return owned
}
