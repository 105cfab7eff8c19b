package source

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/kube"
)

// maxConcurrentReads bounds the bodies, of up to 1 MiB each, that are in memory and not yet parsed.
const maxConcurrentReads = 8

// A Reader reads sources from the management cluster.
type Reader struct {
	clients map[string]client
	slots   chan struct{}
}

// NewReader returns a Reader that caches nothing.
func NewReader(api *kube.API) *Reader {
	return &Reader{
		clients: map[string]client{
			ConfigMapKind: typedClient[*corev1.ConfigMap]{kube.ConfigMaps, kube.NewClient(api, kube.ConfigMaps), FromConfigMap},
			SecretKind:    typedClient[*corev1.Secret]{kube.Secrets, kube.NewClient(api, kube.Secrets), FromSecret},
		},
		slots: make(chan struct{}, maxConcurrentReads),
	}
}

// Read fetches and parses a source. It returns one even with an error, which is then its problem.
func (r *Reader) Read(ctx context.Context, namespace string, ref addonsv1.ResourceRef) (*Source, error) {
	source, _, err := r.read(ctx, namespace, ref)
	return source, err
}

// read also returns the source's metadata, which is nil if there is no such object.
func (r *Reader) read(ctx context.Context, namespace string, ref addonsv1.ResourceRef) (*Source, *metav1.ObjectMeta, error) {
	kind, known := r.clients[ref.Kind]
	if !known { // The CRD admits no other, but a file for "tether diff" has not been through it.
		return Invalid(ref, problem.SourceInvalid, "its kind must be ConfigMap or Secret"), nil, nil
	}
	r.slots <- struct{}{}
	defer func() { <-r.slots }()
	source, metadata, err := kind.get(ctx, kube.Key{Namespace: namespace, Name: ref.Name})
	switch {
	case err != nil:
		return Invalid(ref, problem.SourceUnreadable, "cannot be read: "+problem.Explain(err, false)), nil, err
	case source == nil:
		return Invalid(ref, problem.SourceMissing, "does not exist"), nil, nil
	}
	return source, metadata, nil
}

// patch sets a source's owners and labels. It fails with a conflict unless the server still holds before.
func (r *Reader) patch(ctx context.Context, kind string, before, after *metav1.ObjectMeta) (*metav1.ObjectMeta, error) {
	// The reply has the whole body.
	r.slots <- struct{}{}
	defer func() { <-r.slots }()
	return r.clients[kind].patch(ctx, before, after)
}

// A client hides whether a source is a ConfigMap or a Secret.
type client interface {
	// get returns nil if there is no such object.
	get(ctx context.Context, key kube.Key) (*Source, *metav1.ObjectMeta, error)
	patch(ctx context.Context, before, after *metav1.ObjectMeta) (*metav1.ObjectMeta, error)
}

type typedClient[T kube.Object] struct {
	resource kube.Resource[T]
	client   *kube.Client[T]
	parse    func(T) *Source
}

func (c typedClient[T]) get(ctx context.Context, key kube.Key) (*Source, *metav1.ObjectMeta, error) {
	var none T
	obj, err := c.client.Get(ctx, key)
	if obj == none {
		return nil, nil, err
	}
	return c.parse(obj), metadataOf(obj), nil
}

func (c typedClient[T]) patch(ctx context.Context, before, after *metav1.ObjectMeta) (*metav1.ObjectMeta, error) {
	typed := func(metadata *metav1.ObjectMeta) T {
		obj := kube.Copy(c.resource.Empty)
		obj.SetNamespace(metadata.Namespace)
		obj.SetName(metadata.Name)
		obj.SetResourceVersion(metadata.ResourceVersion)
		obj.SetLabels(metadata.Labels)
		obj.SetOwnerReferences(metadata.OwnerReferences)
		return obj
	}
	patched, err := c.client.Patch(ctx, typed(before), typed(after))
	if err != nil {
		return nil, err
	}
	return metadataOf(patched), nil
}

// metadataOf leaves the body behind, and kubectl's copy of it.
func metadataOf(obj metav1.Object) *metav1.ObjectMeta {
	delete(obj.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	return &metav1.ObjectMeta{
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
		CreationTimestamp: obj.GetCreationTimestamp(), DeletionTimestamp: obj.GetDeletionTimestamp(), Finalizers: obj.GetFinalizers(),
		Labels: obj.GetLabels(), Annotations: obj.GetAnnotations(), OwnerReferences: obj.GetOwnerReferences(), ManagedFields: obj.GetManagedFields(),
	}
}
