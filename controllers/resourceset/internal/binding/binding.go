// Package binding reads and edits, in memory, what a ClusterResourceSetBinding stores.
// The format is described in docs/stored-data.md.
//
// A binding has an entry for each set, and in it a record for each source. Those are
// stock's, and stock can take them back. tether adds a [Note] for each set, signatures
// for the records that it wrote itself, and the [Identity] of the cluster.
package binding

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// MaxEntries is the CRD's limit on the sets in one binding, and on the records of each.
const MaxEntries = 100

const clusterScopedAnnotation = handover.Prefix + "cluster-scoped-kinds"

// A Binding is a ClusterResourceSetBinding with tether's annotations decoded.
type Binding struct {
	// object is nil if the Cluster has no binding.
	object     *addonsv1.ClusterResourceSetBinding
	notes      map[string]Note
	signatures sets.Set[string]
	// edited is set once the annotations no longer match the notes, signatures or records.
	edited bool
}

// Read decodes a binding, which may be nil. The result shares object, so edit only a Copy.
func Read(object *addonsv1.ClusterResourceSetBinding) *Binding {
	b := &Binding{object: object}
	b.signatures = sets.New(strings.Fields(b.annotation(signaturesAnnotation))...)
	b.decodeNotes()
	return b
}

// Exists reports whether the Cluster has a binding.
func (b *Binding) Exists() bool { return b.object != nil }

// Copy returns a Binding that may be edited. The binding must exist.
func (b *Binding) Copy() *Binding {
	return &Binding{object: kube.Copy(b.object), notes: maps.Clone(b.notes), signatures: b.signatures.Clone(), edited: b.edited}
}

// Object returns the binding with all edits, or nil if there is none.
func (b *Binding) Object() *addonsv1.ClusterResourceSetBinding {
	if b.edited {
		b.encodeNotes()
		b.encodeSignatures()
		b.edited = false
	}
	return b.object
}

// SetNames lists the sets that have an entry in a binding, which may be nil.
func SetNames(object *addonsv1.ClusterResourceSetBinding) (names []string) {
	if object == nil {
		return nil
	}
	for _, entry := range object.Spec.Bindings {
		names = append(names, entry.ClusterResourceSetName)
	}
	return names
}

// SetNames lists the sets that have an entry.
func (b *Binding) SetNames() []string { return SetNames(b.object) }

// HasEntry reports whether a set has an entry.
func (b *Binding) HasEntry(set string) bool { return b.entry(set) != nil }

func (b *Binding) entry(set string) *addonsv1.ResourceSetBinding {
	if b.object == nil {
		return nil
	}
	for i, entry := range b.object.Spec.Bindings {
		if entry.ClusterResourceSetName == set {
			return &b.object.Spec.Bindings[i]
		}
	}
	return nil
}

// ClusterScopedKinds are those that the workload cluster serves without namespaces, as
// far as that has ever decided whether two manifests are one object.
func (b *Binding) ClusterScopedKinds() (kinds []schema.GroupKind) {
	for name := range strings.FieldsSeq(b.annotation(clusterScopedAnnotation)) {
		kinds = append(kinds, schema.ParseGroupKind(name))
	}
	return kinds
}

// AddClusterScopedKind adds to ClusterScopedKinds.
func (b *Binding) AddClusterScopedKind(kind schema.GroupKind) {
	names := append(strings.Fields(b.annotation(clusterScopedAnnotation)), kind.String())
	slices.Sort(names)
	b.setAnnotation(clusterScopedAnnotation, strings.Join(slices.Compact(names), " "))
}

func (b *Binding) annotation(key string) string {
	if b.object == nil {
		return ""
	}
	return b.object.Annotations[key]
}

// setAnnotation removes the annotation if value is empty.
func (b *Binding) setAnnotation(key, value string) {
	if value == "" {
		delete(b.object.Annotations, key)
		return
	}
	metav1.SetMetaDataAnnotation(&b.object.ObjectMeta, key, value)
}
