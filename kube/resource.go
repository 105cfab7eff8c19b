package kube

import (
	"slices"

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
	Kind          schema.GroupVersionKind
	Plural        string
	ClusterScoped bool
	// Empty and EmptyList are copied to make new values. EmptyList is nil for a
	// resource that cannot be listed.
	Empty     T
	EmptyList runtime.Object
}

// GroupVersionResource is the resource's name in URLs and RBAC rules.
func (r Resource[T]) GroupVersionResource() schema.GroupVersionResource {
	return r.Kind.GroupVersion().WithResource(r.Plural)
}

// Metadata is the same resource without its objects' bodies, which the server
// then never sends.
func (r Resource[T]) Metadata() Resource[*metav1.PartialObjectMetadata] {
	return Resource[*metav1.PartialObjectMetadata]{
		Kind: r.Kind, Plural: r.Plural, ClusterScoped: r.ClusterScoped,
		Empty: &metav1.PartialObjectMetadata{}, EmptyList: &metav1.PartialObjectMetadataList{},
	}
}

// ResourceOf describes a namespaced kind whose objects are read into empty's
// type. That type needs only the fields that its user reads or patches.
func ResourceOf[T Object](kind schema.GroupVersionKind, plural string, empty T) Resource[T] {
	r := Resource[T]{Kind: kind, Plural: plural, Empty: empty, EmptyList: &list[T]{}}
	if r.isMetadata() {
		r.EmptyList = &metav1.PartialObjectMetadataList{}
	}
	return r
}

func (r Resource[T]) isMetadata() bool {
	_, is := runtime.Object(r.Empty).(*metav1.PartialObjectMetadata)
	return is
}

// The resources that tether's workers share.
var (
	ConfigMaps = Resource[*corev1.ConfigMap]{
		Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Plural: "configmaps",
		Empty: &corev1.ConfigMap{}, EmptyList: &corev1.ConfigMapList{},
	}
	Secrets = Resource[*corev1.Secret]{
		Kind: corev1.SchemeGroupVersion.WithKind("Secret"), Plural: "secrets",
		Empty: &corev1.Secret{}, EmptyList: &corev1.SecretList{},
	}
	Clusters           = ResourceOf(clusterv1.GroupVersion.WithKind("Cluster"), "clusters", &clusterv1.Cluster{})
	MachineDeployments = ResourceOf(clusterv1.GroupVersion.WithKind("MachineDeployment"), "machinedeployments", &clusterv1.MachineDeployment{})
	MachineSets        = ResourceOf(clusterv1.GroupVersion.WithKind("MachineSet"), "machinesets", &clusterv1.MachineSet{})
	MachinePools       = ResourceOf(clusterv1.GroupVersion.WithKind("MachinePool"), "machinepools", &clusterv1.MachinePool{})
	Machines           = ResourceOf(clusterv1.GroupVersion.WithKind("Machine"), "machines", &clusterv1.Machine{})
	ResourceSets       = ResourceOf(addonsv1.GroupVersion.WithKind("ClusterResourceSet"), "clusterresourcesets", &addonsv1.ClusterResourceSet{})
	Bindings           = ResourceOf(addonsv1.GroupVersion.WithKind("ClusterResourceSetBinding"), "clusterresourcesetbindings", &addonsv1.ClusterResourceSetBinding{})
)

type list[T Object] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

func (l *list[T]) DeepCopyObject() runtime.Object {
	copied := &list[T]{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		copied.Items = append(copied.Items, Copy(item))
	}
	return copied
}

// Copy returns a deep copy of obj, which is what to edit when obj is cached.
func Copy[T Object](obj T) T { return obj.DeepCopyObject().(T) }

// PropagationOf tells how the deletion of obj was asked for, for as long as the
// garbage collector has not done its part.
func PropagationOf(obj metav1.Object) metav1.DeletionPropagation {
	switch {
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	return metav1.DeletePropagationBackground
}

func absent[T Object](obj T) bool {
	var none T
	return obj == none
}
