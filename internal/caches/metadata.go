package caches

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// ConfigMaps returns the shared store of every ConfigMap's metadata. The server
// never sends their bodies. See keepSourceMetadata for what is kept.
func ConfigMaps(api *kube.API) *kube.Store[*metav1.PartialObjectMetadata] {
	return kube.Shared(api, kube.ConfigMaps.Metadata(), keepSourceMetadata)
}

// Secrets is ConfigMaps for Secrets.
func Secrets(api *kube.API) *kube.Store[*metav1.PartialObjectMetadata] {
	return kube.Shared(api, kube.Secrets.Metadata(), keepSourceMetadata)
}

// keepSourceMetadata keeps the owners, the cluster-name label, and the annotations
// that say whether it may be written. Any other annotation might quote the object's body.
func keepSourceMetadata(kept, whole *metav1.PartialObjectMetadata) {
	kept.OwnerReferences = whole.OwnerReferences
	if name, labelled := whole.Labels[clusterv1.ClusterNameLabel]; labelled {
		metav1.SetMetaDataLabel(&kept.ObjectMeta, clusterv1.ClusterNameLabel, name)
	}
	for _, key := range handover.StateAnnotations {
		if value, annotated := whole.Annotations[key]; annotated {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
}
