package manifest

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An Object is one manifest, ready to send. It is shared, so it is never
// modified: [Merge] and the methods that change something return copies.
type Object struct {
	Kind schema.GroupVersionKind
	// Namespace is empty if the manifest names none.
	Namespace string
	// Exactly one of Name and GenerateName is set.
	Name, GenerateName string
	// Defines is set for a CustomResourceDefinition.
	Defines *Definition
	// RemovedWhenFinished is set for a Job with spec.ttlSecondsAfterFinished.
	RemovedWhenFinished bool
	// StrayHook names the event if the object is a Helm hook only for tests, deletion or
	// rollback. "helm template" prints those too, though Helm does not install them.
	StrayHook string
	// Template is nil unless the manifest has references or escapes: see [Object.Substitute].
	Template *Template
	// Confidential is set if a value from a Secret has been substituted.
	Confidential bool
	// JSON is canonical: it does not depend on how the manifest was written,
	// and the API server reads it the same way in a create and in an apply.
	JSON []byte
	// Digest is the SHA-256 of JSON. It is the same in every release.
	Digest [sha256.Size]byte
}

// Definition is the kind that a CustomResourceDefinition adds.
type Definition struct {
	Kind       schema.GroupKind
	Namespaced bool
}

const (
	admissionGroup = "admissionregistration.k8s.io"
	rbacGroup      = "rbac.authorization.k8s.io"
)

var (
	namespaceKind  = schema.GroupKind{Kind: "Namespace"}
	secretKind     = schema.GroupKind{Kind: "Secret"}
	jobKind        = schema.GroupKind{Group: "batch", Kind: "Job"}
	definitionKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

	// earlyKinds are what other objects need in place when they are admitted or start.
	earlyKinds = []schema.GroupKind{
		namespaceKind, definitionKind,
		{Group: "storage.k8s.io", Kind: "StorageClass"}, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"},
		{Kind: "ServiceAccount"}, secretKind, {Kind: "ConfigMap"}, {Kind: "LimitRange"},
	}

	interceptorKinds = []schema.GroupKind{
		{Group: admissionGroup, Kind: "MutatingWebhookConfiguration"},
		{Group: admissionGroup, Kind: "ValidatingWebhookConfiguration"},
		{Group: admissionGroup, Kind: "MutatingAdmissionPolicyBinding"},
		{Group: admissionGroup, Kind: "ValidatingAdmissionPolicyBinding"},
		{Group: "apiregistration.k8s.io", Kind: "APIService"},
	}
)

func newObject(kind schema.GroupVersionKind, body *node) Object {
	metadata := body.get("metadata")
	spec := body.get("spec")
	object := Object{
		Kind:      kind,
		Namespace: metadata.getString("namespace"),
		Name:      metadata.getString("name"),
		StrayHook: strayHookIn(metadata),
		// The clone drops the spare capacity, which would be kept as long as the source.
		JSON: bytes.Clone(appendNode(nil, body)),
	}
	object.Digest = sha256.Sum256(object.JSON)
	if object.Name == "" {
		object.GenerateName = metadata.getString("generateName")
	}
	switch kind.GroupKind() {
	case jobKind:
		object.RemovedWhenFinished = !spec.get("ttlSecondsAfterFinished").isNull()
	case definitionKind:
		if spec.isMapping() {
			object.Defines = &Definition{
				Kind:       schema.GroupKind{Group: spec.getString("group"), Kind: spec.get("names").getString("kind")},
				Namespaced: spec.getString("scope") == "Namespaced",
			}
		}
	}
	return object
}

// String gives the kind and the name. A name that is yet to be generated ends in *.
func (o Object) String() string {
	name := o.Name
	if o.GenerateName != "" {
		name = o.GenerateName + "*"
	}
	if o.Namespace == "" {
		return o.Kind.Kind + " " + name
	}
	return o.Kind.Kind + " " + o.Namespace + "/" + name
}

// Foundation reports whether the object makes room for others: a Namespace or a CRD.
func (o Object) Foundation() bool {
	return o.Kind.GroupKind() == namespaceKind || o.Kind.GroupKind() == definitionKind
}

// Interceptor reports whether the object must be applied last, because it makes
// other requests depend on something that may not exist yet. A webhook
// configuration or an APIService needs its server, and the binding of an
// admission policy needs its parameters.
func (o Object) Interceptor() bool { return slices.Contains(interceptorKinds, o.Kind.GroupKind()) }

// IsPrerequisite reports whether the object is of a kind that Pods need in order to run and to shut down.
func (o Object) IsPrerequisite() bool {
	return slices.Contains(earlyKinds, o.Kind.GroupKind()) || o.Kind.Group == rbacGroup
}

// IsSecret reports whether the object's values must not be shown.
func (o Object) IsSecret() bool { return o.Kind.GroupKind() == secretKind }

func (o Object) rank() int {
	if at := slices.Index(earlyKinds, o.Kind.GroupKind()); at >= 0 {
		return at
	}
	return len(earlyKinds)
}
