package kube

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// A Keep copies the fields that one worker reads from a whole object to the one
// that is cached. It must not undo another worker's Keep, so it assigns single
// fields, and takes part of a list only if kept has none of it yet. A worker that
// patches a list must keep all of it.
type Keep[T Object] func(kept, whole T)

// Shared returns the API's one Store of a resource, which every caller shares. Call
// it before the API runs.
//
// The Store holds each object's name, UID, resourceVersion, generation and
// timestamps, and the fields that any caller's keep copies. If any caller's keep is
// nil, it holds whole objects. All callers must read the resource into the same type.
func Shared[T Object](api *API, resource Resource[T], keep Keep[T]) *Store[T] {
	shared := once(api, resource.GroupVersionResource().String(), func() *sharedStore[T] {
		s := &sharedStore[T]{store: NewStore(api, resource, CacheOptions[T]{}), empty: resource.Empty}
		s.store.trim = s.trim
		return s
	})
	if keep == nil {
		shared.keepWhole = true
	} else {
		shared.keeps = append(shared.keeps, keep)
	}
	return shared.store
}

type sharedStore[T Object] struct {
	store     *Store[T]
	empty     T
	keeps     []Keep[T]
	keepWhole bool
}

func (s *sharedStore[T]) trim(whole T) T {
	if s.keepWhole {
		whole.SetManagedFields(nil)
		return whole
	}
	kept := Copy(s.empty)
	kept.SetNamespace(whole.GetNamespace())
	kept.SetName(whole.GetName())
	kept.SetUID(whole.GetUID())
	kept.SetResourceVersion(whole.GetResourceVersion())
	kept.SetGeneration(whole.GetGeneration())
	kept.SetCreationTimestamp(whole.GetCreationTimestamp())
	kept.SetDeletionTimestamp(whole.GetDeletionTimestamp())
	for _, keep := range s.keeps {
		keep(kept, whole)
	}
	return kept
}

// KeepMetadata is for use in a [Keep]. It keeps the labels, owners, finalizers and
// annotations, but not kubectl's copy of the whole object, which may be a Secret.
func KeepMetadata(kept, whole metav1.Object) {
	delete(whole.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	kept.SetLabels(whole.GetLabels())
	kept.SetAnnotations(whole.GetAnnotations())
	kept.SetOwnerReferences(whole.GetOwnerReferences())
	kept.SetFinalizers(whole.GetFinalizers())
}

// NewClusterCache returns the shared cache of Clusters. It keeps at least the
// metadata, spec.paused, the topology's class and status.initialization.
func NewClusterCache(api *API) *Cache[*clusterv1.Cluster] {
	return Shared(api, Clusters, func(kept, whole *clusterv1.Cluster) {
		KeepMetadata(kept, whole)
		kept.Spec.Paused = whole.Spec.Paused
		kept.Spec.Topology.ClassRef = whole.Spec.Topology.ClassRef
		kept.Status.Initialization = whole.Status.Initialization
	}).Cache
}

// once returns what an API shares under a name, and calls create for the first to ask.
func once[V any](api *API, name string, create func() V) V {
	existing, exists := api.shared[name]
	if !exists {
		created := create()
		if api.shared == nil {
			api.shared = map[string]any{}
		}
		api.shared[name] = created
		return created
	}
	value, sameType := existing.(V)
	if !sameType {
		panic(fmt.Sprintf("kube: %s is shared as %T, and cannot also be shared as %T", name, existing, value))
	}
	return value
}
