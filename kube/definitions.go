package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// contractLabelPrefix and a contract's name make the label that lists the
// versions of a provider's kind that follow that contract.
const contractLabelPrefix = "cluster.x-k8s.io/"

// A Definition is a CustomResourceDefinition without its schemas.
type Definition struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Group string `json:"group"`
		Scope string `json:"scope"`
		Names struct {
			Kind   string `json:"kind"`
			Plural string `json:"plural"`
		} `json:"names"`
		Versions []struct {
			Name   string `json:"name"`
			Served bool   `json:"served"`
		} `json:"versions"`
	} `json:"spec"`
}

// Definitions is the resource of CustomResourceDefinitions.
var Definitions = Resource[*Definition]{
	Kind:   schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"},
	Plural: "customresourcedefinitions", ClusterScoped: true, Empty: &Definition{}, EmptyList: &list[*Definition]{},
}

// DeepCopyObject implements runtime.Object.
func (d *Definition) DeepCopyObject() runtime.Object {
	copied := *d
	d.DeepCopyInto(&copied.ObjectMeta)
	copied.Spec.Versions = slices.Clone(d.Spec.Versions)
	return &copied
}

// GroupKind is the kind that d defines.
func (d *Definition) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: d.Spec.Group, Kind: d.Spec.Names.Kind}
}

// Served lists the served versions, the most mature last.
func (d *Definition) Served() (versions []string) {
	for _, v := range d.Spec.Versions {
		if v.Served {
			versions = append(versions, v.Name)
		}
	}
	slices.SortFunc(versions, version.CompareKubeAwareVersionStrings)
	return versions
}

// A Contract says where a provider's kind is read, and by which rules.
type Contract struct {
	// Name is "v1beta2" or "v1beta1".
	Name   string
	Kind   schema.GroupVersionKind
	Plural string
}

// Contract picks the most mature served version of the newest contract that d is labelled with.
func (d *Definition) Contract() (Contract, error) { return d.ContractAmong("v1beta2", "v1beta1") }

// HasContract reports whether d is a provider's.
func (d *Definition) HasContract() bool {
	return d.Labels[contractLabelPrefix+"v1beta2"]+d.Labels[contractLabelPrefix+"v1beta1"] != ""
}

// ContractAmong is Contract for the named contracts, in order of preference.
func (d *Definition) ContractAmong(names ...string) (Contract, error) {
	for _, name := range names {
		label := contractLabelPrefix + name
		if d.Labels[label] == "" {
			continue
		}
		named := strings.Split(d.Labels[label], "_")
		for _, served := range slices.Backward(d.Served()) {
			if slices.Contains(named, served) {
				return Contract{Name: name, Kind: d.GroupKind().WithVersion(served), Plural: d.Spec.Names.Plural}, nil
			}
		}
		return Contract{}, fmt.Errorf("the CRD %s serves no version that its label %s names", d.Name, label)
	}
	return Contract{}, fmt.Errorf("the CRD %s has neither the label %sv1beta2 nor %[2]sv1beta1", d.Name, contractLabelPrefix)
}

// A DefinitionCache holds every CustomResourceDefinition.
type DefinitionCache struct {
	*Cache[*Definition]
	byKind, byContract Index[*Definition]
}

// NewDefinitionCache returns the API's one cache of CRDs, which the workers share.
func NewDefinitionCache(api *API) *DefinitionCache {
	return once(api, Definitions.Plural, func() *DefinitionCache { return newDefinitionCache(api) })
}

func newDefinitionCache(api *API) *DefinitionCache {
	c := NewCache(api, Definitions, CacheOptions[*Definition]{Trim: func(d *Definition) {
		delete(d.Annotations, corev1.LastAppliedConfigAnnotation)
	}})
	return &DefinitionCache{
		Cache:  c,
		byKind: c.Index("kind", func(d *Definition) []string { return []string{d.GroupKind().String()} }),
		byContract: c.Index("contract", func(d *Definition) []string {
			return []string{strconv.FormatBool(d.HasContract() && d.Spec.Scope == "Namespaced")}
		}),
	}
}

// Contracted lists the namespaced kinds whose CRD has a contract label, in no order.
func (c *DefinitionCache) Contracted() (kinds []schema.GroupKind) {
	for _, d := range c.byContract(metav1.NamespaceNone, "true") {
		kinds = append(kinds, d.GroupKind())
	}
	return kinds
}

// Find returns the definition of a kind, or nil.
func (c *DefinitionCache) Find(kind schema.GroupKind) *Definition {
	if found := c.byKind(metav1.NamespaceNone, kind.String()); len(found) > 0 {
		return found[0]
	}
	return nil
}
