package kube

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Object is a pointer to an API type. A nil Object is one that does not exist.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Resource ties a Go type to its place in the API. It is all that a client or
// a cache needs: there is no scheme to register with.
type Resource[T Object] struct {
	Kind   schema.GroupVersionKind
	Plural string
	// Empty and EmptyList are copied to make new values. EmptyList is nil for a
	// resource that cannot be listed.
	Empty     T
	EmptyList runtime.Object
}

// GroupVersionResource is the resource's name in URLs and RBAC rules.
func (r Resource[T]) GroupVersionResource() schema.GroupVersionResource {
	return r.Kind.GroupVersion().WithResource(r.Plural)
}

// The resources that tether's workers share.
var (
	ConfigMaps = Resource[*corev1.ConfigMap]{
		corev1.SchemeGroupVersion.WithKind("ConfigMap"), "configmaps",
		&corev1.ConfigMap{}, &corev1.ConfigMapList{},
	}
	Secrets = Resource[*corev1.Secret]{
		corev1.SchemeGroupVersion.WithKind("Secret"), "secrets",
		&corev1.Secret{}, &corev1.SecretList{},
	}
	Clusters = Resource[*clusterv1.Cluster]{
		clusterv1.GroupVersion.WithKind("Cluster"), "clusters",
		&clusterv1.Cluster{}, &clusterv1.ClusterList{},
	}
	ResourceSets = Resource[*addonsv1.ClusterResourceSet]{
		addonsv1.GroupVersion.WithKind("ClusterResourceSet"), "clusterresourcesets",
		&addonsv1.ClusterResourceSet{}, &addonsv1.ClusterResourceSetList{},
	}
	Bindings = Resource[*addonsv1.ClusterResourceSetBinding]{
		addonsv1.GroupVersion.WithKind("ClusterResourceSetBinding"), "clusterresourcesetbindings",
		&addonsv1.ClusterResourceSetBinding{}, &addonsv1.ClusterResourceSetBindingList{},
	}
)

// Copy returns a deep copy of obj, which is what to edit when obj is cached.
func Copy[T Object](obj T) T { return obj.DeepCopyObject().(T) }

func absent[T Object](obj T) bool {
	var none T
	return obj == none
}
