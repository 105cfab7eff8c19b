// Package source reads the ConfigMaps and Secrets that a ClusterResourceSet lists.
// A [Reader] fetches and parses one, and a [Cache] does so once per version.
package source

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/internal/manifest"
)

// The kinds of source. The CRD admits no others.
const (
	ConfigMapKind = string(addonsv1.ConfigMapClusterResourceSetResourceKind)
	SecretKind    = string(addonsv1.SecretClusterResourceSetResourceKind)
)

// A Source is one version of the content of a ConfigMap or Secret. It never changes.
type Source struct {
	Ref addonsv1.ResourceRef
	// Hash is what a binding records for this content, in stock's format.
	Hash   string
	Bundle manifest.Bundle
	// Problem is set if nothing of the source may be applied. Hash and Bundle are then empty.
	Problem problem.Problem
	// Empty is set if the problem is that the source has no data.
	Empty bool

	// content keeps the parsed form available to other sources with the same data.
	content *content
}

func (s *Source) String() string { return Describe(s.Ref) }

// IsValid reports whether the source exists and parses.
func (s *Source) IsValid() bool { return s.Problem.Cause == problem.None }

// Equal reports whether two sources have the same name and data, or the same problem.
func (s *Source) Equal(other *Source) bool {
	return s.Ref == other.Ref && s.content == other.content && s.Problem == other.Problem
}

// Describe names a source in messages and indexes.
func Describe(ref addonsv1.ResourceRef) string { return ref.Kind + " " + ref.Name }

// Refs returns a set's sources in order, each of them once.
func Refs(set *addonsv1.ClusterResourceSet) (refs []addonsv1.ResourceRef) {
	for _, ref := range set.Spec.Resources {
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// Invalid returns a source that has a problem.
func Invalid(ref addonsv1.ResourceRef, cause problem.Cause, message string) *Source {
	return &Source{Ref: ref, Problem: problem.Newf(cause, "%s: %s", Describe(ref), message)}
}

// WithObjects returns a copy whose objects are others, as after substitution.
func (s *Source) WithObjects(objects []manifest.Object) *Source {
	copied := *s
	copied.Bundle.Objects = objects
	return &copied
}

// FromConfigMap parses a ConfigMap.
func FromConfigMap(configMap *corev1.ConfigMap) *Source {
	ref := addonsv1.ResourceRef{Kind: ConfigMapKind, Name: configMap.Name}
	values := make(map[string][]byte, len(configMap.Data))
	for _, key := range slices.Sorted(maps.Keys(configMap.BinaryData)) {
		if !strings.HasSuffix(key, manifest.CompressedSuffix) {
			return Invalid(ref, problem.SourceInvalid, "key "+key+" is in binaryData, which is read only for keys that end in .gz; save the file as UTF-8 and put it in data")
		}
		values[key] = configMap.BinaryData[key]
	}
	for key, value := range configMap.Data {
		values[key] = []byte(value)
	}
	return FromValues(ref, values)
}

// FromSecret parses a Secret.
func FromSecret(secret *corev1.Secret) *Source {
	ref := addonsv1.ResourceRef{Kind: SecretKind, Name: secret.Name}
	if secret.Type != addonsv1.ClusterResourceSetSecretType {
		return Invalid(ref, problem.WrongSecretType, "its type is not "+string(addonsv1.ClusterResourceSetSecretType))
	}
	return FromValues(ref, secret.Data)
}

// FromValues parses the data of a ConfigMap or Secret.
func FromValues(ref addonsv1.ResourceRef, values map[string][]byte) *Source {
	parsed := parse(values)
	if parsed.err == nil {
		return &Source{Ref: ref, Hash: parsed.hash, Bundle: parsed.bundle, content: parsed}
	}

	message := parsed.err.Error()
	syntax, isSyntaxError := errors.AsType[*manifest.Error](parsed.err)
	if isSyntaxError && syntax.Detail != "" && ref.Kind != SecretKind {
		message += ": " + problem.Excerpt(syntax.Detail)
	}
	invalid := Invalid(ref, problem.SourceInvalid, message)
	invalid.Empty = errors.Is(parsed.err, manifest.ErrEmpty)
	invalid.content = parsed
	return invalid
}
