package resourceset

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

const (
	configMapKind = string(addonsv1.ConfigMapClusterResourceSetResourceKind)
	secretKind    = string(addonsv1.SecretClusterResourceSetResourceKind)
)

// A source is the content of a ConfigMap or Secret. It never changes.
type source struct {
	ref    addonsv1.ResourceRef
	hash   string
	bundle manifest.Bundle
	// blankKey is one whose value is empty, as a failed template leaves it.
	blankKey string
	// fault is set if there is nothing that may be applied.
	fault fault
}

func describe(ref addonsv1.ResourceRef) string { return ref.Kind + " " + ref.Name }

func distinctSources(set *addonsv1.ClusterResourceSet) (refs []addonsv1.ResourceRef) {
	for _, ref := range set.Spec.Resources {
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs
}

func faultySource(ref addonsv1.ResourceRef, cause cause, problem string) *source {
	return &source{ref: ref, fault: faultf(cause, "%s: %s", describe(ref), problem)}
}

func readConfigMap(configMap *corev1.ConfigMap) *source {
	ref := addonsv1.ResourceRef{Kind: configMapKind, Name: configMap.Name}
	if len(configMap.BinaryData) > 0 {
		key := slices.Min(slices.Collect(maps.Keys(configMap.BinaryData)))
		return faultySource(ref, sourceInvalid, "key "+key+" is in binaryData, which is not read; save the file as UTF-8 and put it in data")
	}
	values := make(map[string][]byte, len(configMap.Data))
	for key, value := range configMap.Data {
		values[key] = []byte(value)
	}
	return readValues(ref, values)
}

func readSecret(secret *corev1.Secret) *source {
	ref := addonsv1.ResourceRef{Kind: secretKind, Name: secret.Name}
	if secret.Type != addonsv1.ClusterResourceSetSecretType {
		return faultySource(ref, wrongSecretType, "its type is not "+string(addonsv1.ClusterResourceSetSecretType))
	}
	return readValues(ref, secret.Data)
}

func readValues(ref addonsv1.ResourceRef, values map[string][]byte) *source {
	bundle, err := manifest.Parse(values)
	for _, object := range bundle.Objects {
		if object.Name == "" {
			return faultySource(ref, sourceInvalid, excerpt(object.String())+": metadata.name is missing")
		}
	}
	if err == nil {
		s := &source{ref: ref, hash: manifest.Hash(values), bundle: bundle}
		for key, value := range values {
			if len(bytes.TrimSpace(value)) == 0 {
				s.blankKey = max(s.blankKey, key)
			}
		}
		return s
	}
	problem := err.Error()
	if syntax, ok := errors.AsType[*manifest.Error](err); ok && syntax.Detail != "" && ref.Kind != secretKind {
		problem += ": " + excerpt(syntax.Detail)
	}
	return faultySource(ref, sourceInvalid, problem)
}

// A sourceClient reads and writes the sources of one kind on the server.
type sourceClient interface {
	// fetch returns nil metadata if there is no such object.
	fetch(ctx context.Context, key kube.Key) (*source, *metav1.ObjectMeta, error)
	// patch sets owners and labels. It fails with a conflict unless the server still holds before.
	patch(ctx context.Context, before, after *metav1.ObjectMeta) (*metav1.ObjectMeta, error)
}

func newSourceClients(api *kube.API) map[string]sourceClient {
	return map[string]sourceClient{
		configMapKind: typedSourceClient[*corev1.ConfigMap]{kube.ConfigMaps, kube.NewClient(api, kube.ConfigMaps), readConfigMap},
		secretKind:    typedSourceClient[*corev1.Secret]{kube.Secrets, kube.NewClient(api, kube.Secrets), readSecret},
	}
}

type typedSourceClient[T kube.Object] struct {
	resource kube.Resource[T]
	client   *kube.Client[T]
	read     func(T) *source
}

func (c typedSourceClient[T]) fetch(ctx context.Context, key kube.Key) (*source, *metav1.ObjectMeta, error) {
	var none T
	obj, err := c.client.Get(ctx, key)
	if obj == none {
		ref := addonsv1.ResourceRef{Kind: c.resource.Kind.Kind, Name: key.Name}
		if err != nil {
			return faultySource(ref, sourceUnreadable, "cannot be read: "+explain(err, false)), nil, err
		}
		return faultySource(ref, sourceMissing, "does not exist"), nil, nil
	}
	return c.read(obj), metadataOf(obj), nil
}

func (c typedSourceClient[T]) patch(ctx context.Context, before, after *metav1.ObjectMeta) (*metav1.ObjectMeta, error) {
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
