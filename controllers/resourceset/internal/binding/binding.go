// Package binding reads and edits, in memory, what a ClusterResourceSetBinding stores.
// The format is described in docs/stored-data.md.
//
// A binding has an entry for each set, and in it a record for each source. Those are
// stock's, and stock can take them back. tether adds a [Note] for each set, signatures
// for the records that it wrote itself, and the [Identity] of the cluster.
//
// The entries of sets from other namespaces are in a second object: see [FleetKey].
package binding

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// MaxEntries is the CRD's limit on the sets in one binding, and on the records of each.
const MaxEntries = 100

const clusterScopedAnnotation = handover.Prefix + "cluster-scoped-kinds"

// A Binding is what is stored about one Cluster, with tether's annotations decoded.
type Binding struct {
	local, fleet *part
}

// A part is one ClusterResourceSetBinding.
type part struct {
	// object is nil if there is none.
	object     *addonsv1.ClusterResourceSetBinding
	notes      map[string]Note
	signatures sets.Set[string]
	// edited is set once the annotations no longer match the notes, signatures or records.
	edited bool
}

// Read decodes a Cluster's binding and its fleet binding, either of which may be nil or
// left out. The result shares the objects, so edit only a Copy.
func Read(objects ...*addonsv1.ClusterResourceSetBinding) *Binding {
	b := &Binding{local: &part{}, fleet: &part{}}
	for _, object := range objects {
		switch {
		case object == nil:
		case IsFleetKey(kube.KeyOf(object)):
			b.fleet = readPart(object)
		default:
			b.local = readPart(object)
		}
	}
	return b
}

func readPart(object *addonsv1.ClusterResourceSetBinding) *part {
	p := &part{object: object}
	p.signatures = sets.New(strings.Fields(p.annotation(signaturesAnnotation))...)
	p.decodeNotes()
	return p
}

// partOf returns the part that has a set's entry, or would have it.
func (b *Binding) partOf(set string) *part {
	if desired.IsForeign(set) {
		return b.fleet
	}
	return b.local
}

func (b *Binding) existingParts() []*part {
	return slices.DeleteFunc([]*part{b.local, b.fleet}, func(p *part) bool { return p.object == nil })
}

// Exists reports whether the Cluster has either object.
func (b *Binding) Exists() bool { return b.local.object != nil || b.fleet.object != nil }

// Copy returns a Binding that may be edited.
func (b *Binding) Copy() *Binding { return &Binding{local: b.local.copy(), fleet: b.fleet.copy()} }

func (p *part) copy() *part {
	if p.object == nil {
		return &part{}
	}
	return &part{object: kube.Copy(p.object), notes: maps.Clone(p.notes), signatures: p.signatures.Clone(), edited: p.edited}
}

// Object returns the Cluster's own binding with all edits, or nil if there is none.
func (b *Binding) Object() *addonsv1.ClusterResourceSetBinding { return b.local.encoded() }

// FleetObject is Object for the fleet binding.
func (b *Binding) FleetObject() *addonsv1.ClusterResourceSetBinding { return b.fleet.encoded() }

func (p *part) encoded() *addonsv1.ClusterResourceSetBinding {
	if p.edited {
		p.encodeNotes()
		p.encodeSignatures()
		p.edited = false
	}
	return p.object
}

// SetNames lists the sets that have an entry in a binding, which may be nil.
func SetNames(object *addonsv1.ClusterResourceSetBinding) (names []string) {
	if object == nil {
		return nil
	}
	isFleet := IsFleetKey(kube.KeyOf(object))
	for _, entry := range object.Spec.Bindings {
		// An entry in the wrong object is not tether's, and would never be removed.
		if desired.IsForeign(entry.ClusterResourceSetName) == isFleet {
			names = append(names, entry.ClusterResourceSetName)
		}
	}
	return names
}

// SetNames lists the sets that have an entry.
func (b *Binding) SetNames() []string {
	return append(SetNames(b.local.object), SetNames(b.fleet.object)...)
}

// HasEntry reports whether a set has an entry.
func (b *Binding) HasEntry(set string) bool { return b.partOf(set).entry(set) != nil }

func (p *part) entry(set string) *addonsv1.ResourceSetBinding {
	if p.object == nil {
		return nil
	}
	for i, entry := range p.object.Spec.Bindings {
		if entry.ClusterResourceSetName == set {
			return &p.object.Spec.Bindings[i]
		}
	}
	return nil
}

// ClusterScopedKinds are those that the workload cluster serves without namespaces, as
// far as that has ever decided whether two manifests are one object.
func (b *Binding) ClusterScopedKinds() (kinds []schema.GroupKind) {
	for name := range strings.FieldsSeq(b.local.annotation(clusterScopedAnnotation) + " " + b.fleet.annotation(clusterScopedAnnotation)) {
		kinds = append(kinds, schema.ParseGroupKind(name))
	}
	return kinds
}

// AddClusterScopedKind adds to ClusterScopedKinds.
func (b *Binding) AddClusterScopedKind(kind schema.GroupKind) {
	for _, p := range b.existingParts() {
		names := append(strings.Fields(p.annotation(clusterScopedAnnotation)), kind.String())
		slices.Sort(names)
		p.setAnnotation(clusterScopedAnnotation, strings.Join(slices.Compact(names), " "))
	}
}

func (p *part) annotation(key string) string {
	if p.object == nil {
		return ""
	}
	return p.object.Annotations[key]
}

// setAnnotation removes the annotation if value is empty.
func (p *part) setAnnotation(key, value string) {
	if value == "" {
		delete(p.object.Annotations, key)
		return
	}
	metav1.SetMetaDataAnnotation(&p.object.ObjectMeta, key, value)
}
