package handover

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// declarativeManagers keep objects in line with manifests, without server-side apply.
var declarativeManagers = []string{"helm", "helm-controller", "argocd-controller", "argocd-application-controller"}

// DeclaredBy names the program whose manifest gives obj this annotation, and which
// would therefore put it back if it were removed. It is empty if there is none.
// obj must have its managed fields, which caches drop.
func DeclaredBy(obj metav1.Object, annotation string) string {
	for _, entry := range obj.GetManagedFields() {
		declarative := entry.Operation == metav1.ManagedFieldsOperationApply || slices.Contains(declarativeManagers, entry.Manager)
		if declarative && managesAnnotation(entry, annotation) {
			return entry.Manager
		}
	}

	var lastApplied metav1.PartialObjectMetadata
	if json.Unmarshal([]byte(obj.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &lastApplied) != nil {
		return ""
	}
	value, declared := lastApplied.Annotations[annotation]
	if declared && value == obj.GetAnnotations()[annotation] {
		return "kubectl apply"
	}
	return ""
}

// TakenAt is a time no earlier than when obj was handed over, or the zero time if
// its managed fields do not say.
func TakenAt(obj metav1.Object) time.Time {
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && managesAnnotation(entry, clusterv1.PausedAnnotation) {
			return entry.Time.Time
		}
	}
	return time.Time{}
}

func managesAnnotation(entry metav1.ManagedFieldsEntry, annotation string) bool {
	var fields struct {
		Metadata struct {
			Annotations map[string]struct{} `json:"f:annotations"`
		} `json:"f:metadata"`
	}
	if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
		return false
	}
	_, managed := fields.Metadata.Annotations["f:"+annotation]
	return managed
}
