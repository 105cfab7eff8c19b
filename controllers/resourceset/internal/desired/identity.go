package desired

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/manifest"
)

// An ObjectID names an object as a workload cluster stores it: at any version, through
// any API group that serves it, and with no namespace if its kind has none.
type ObjectID struct {
	Kind            schema.GroupKind
	Namespace, Name string
}

// LiveID is the ID of an object that a server has returned.
func LiveID(kind schema.GroupKind, namespace, name string) ObjectID {
	return ObjectID{Kind: storedKind(kind), Namespace: namespace, Name: name}
}

// storedKind resolves the one kind that Kubernetes serves in two groups.
func storedKind(kind schema.GroupKind) schema.GroupKind {
	if kind == (schema.GroupKind{Group: "events.k8s.io", Kind: "Event"}) {
		return schema.GroupKind{Kind: "Event"}
	}
	return kind
}

// builtInClusterScoped has Kubernetes' own cluster-scoped kinds that add-ons ship. One
// that is missing here is learned from the workload cluster: see [Object.ScopeInDoubt].
var builtInClusterScoped = func() map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for group, names := range map[string][]string{
		"": {"Namespace", "Node", "PersistentVolume"},
		"admissionregistration.k8s.io": {
			"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration",
			"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding",
		},
		"apiextensions.k8s.io":         {"CustomResourceDefinition"},
		"apiregistration.k8s.io":       {"APIService"},
		"flowcontrol.apiserver.k8s.io": {"FlowSchema", "PriorityLevelConfiguration"},
		"networking.k8s.io":            {"IngressClass", "ServiceCIDR"},
		"node.k8s.io":                  {"RuntimeClass"},
		"rbac.authorization.k8s.io":    {"ClusterRole", "ClusterRoleBinding"},
		"resource.k8s.io":              {"DeviceClass"},
		"scheduling.k8s.io":            {"PriorityClass"},
		"storage.k8s.io":               {"CSIDriver", "StorageClass", "VolumeAttributesClass"},
	} {
		for _, name := range names {
			kinds[schema.GroupKind{Group: group, Kind: name}] = true
		}
	}
	return kinds
}()

// scopes says of the kinds that are not built in whether they are cluster-scoped, where that is known.
type scopes map[schema.GroupKind]bool

func scopesOf(sets []*ResolvedSet, learned []schema.GroupKind) scopes {
	clusterScoped := scopes{}
	for _, kind := range learned {
		clusterScoped[kind] = true
	}
	for _, set := range sets {
		for _, src := range set.Sources {
			for i := range src.Bundle.Objects {
				if defined := src.Bundle.Objects[i].Defines; defined != nil {
					clusterScoped[defined.Kind] = !defined.Namespaced
				}
			}
		}
	}
	return clusterScoped
}

// idOf takes a kind for namespaced unless it is known not to be.
func (s scopes) idOf(m *manifest.Object) ObjectID {
	kind := m.Kind.GroupKind()
	if builtInClusterScoped[kind] || s[kind] {
		return LiveID(kind, "", m.Name)
	}
	return LiveID(kind, cmp.Or(m.Namespace, metav1.NamespaceDefault), m.Name)
}

// inNamespace puts an object that names no namespace into one, which may be empty. An API
// server ignores that namespace if the kind turns out to be cluster-scoped.
func (s scopes) inNamespace(m *manifest.Object, namespace string) *manifest.Object {
	if namespace == "" || m.Namespace != "" || s.idOf(m).Namespace == "" {
		return m
	}
	return m.WithNamespace(namespace)
}

// withGeneratedName names an object that has only generateName. The server would pick
// another name at each attempt, so a retry after a lost reply would create a second
// object. ordinal tells apart the unnamed objects of one source.
func withGeneratedName(m *manifest.Object, set *ResolvedSet, src *source.Source, ordinal int) *manifest.Object {
	// The server's own names have these limits and characters.
	const maxPrefix, suffixLength, alphabet = 58, 5, "bcdfghjklmnpqrstvwxz2456789"
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s/%d", set.Set.UID, src.Ref.Kind, src.Ref.Name, ordinal))
	name := []byte(m.GenerateName[:min(len(m.GenerateName), maxPrefix)])
	for _, b := range sum[:suffixLength] {
		name = append(name, alphabet[int(b)%len(alphabet)])
	}
	return m.WithName(string(name))
}
