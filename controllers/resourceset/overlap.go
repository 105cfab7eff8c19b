package resourceset

import (
	"cmp"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/manifest"
)

// overlappingCondition is there only while a set ships an object to a cluster that another does too.
const overlappingCondition = "Overlapping"

// An objectID names an object in a workload cluster, at any version.
type objectID struct {
	kind            schema.GroupKind
	namespace, name string
}

func idOf(object *manifest.Object) objectID {
	return objectID{object.Kind.GroupKind(), cmp.Or(object.Namespace, metav1.NamespaceDefault), object.Name}
}

// indexObjects lists each object's manifests, in the order of the sources.
func (e *edition) indexObjects() map[objectID][]*manifest.Object {
	index := map[objectID][]*manifest.Object{}
	for object := range e.allObjects() {
		if e.prune {
			object = asMember(object, e.set.Name)
		}
		index[idOf(object)] = append(index[idOf(object)], object)
	}
	return index
}

// combine returns what to apply for an object: the manifests of all Reconcile
// sets that ship it, merged. They share one field manager, so each alone would
// remove the others' fields. Where they disagree, the oldest set wins.
//
// created reports whether an ApplyOnce set ships the object too.
func combine(object *manifest.Object, matching []*edition) (combined *manifest.Object, created bool) {
	youngestFirst := slices.SortedFunc(slices.Values(matching), func(a, b *edition) int {
		return cmp.Or(b.set.CreationTimestamp.Compare(a.set.CreationTimestamp.Time), cmp.Compare(b.set.Name, a.set.Name))
	})
	for _, e := range youngestFirst {
		for _, layer := range e.objects()[idOf(object)] {
			switch {
			case !e.reconciles():
				created = true
			case combined == nil || combined.Kind != layer.Kind:
				combined = layer
			default:
				merged := *layer
				merged.JSON, _ = jsonpatch.MergePatch(combined.JSON, layer.JSON) // Both are JSON objects.
				combined = &merged
			}
		}
	}
	if combined == nil || combined.Kind != object.Kind {
		return object, created
	}
	return combined, created
}

// overlapOf describes the first object of an edition that another ships too.
func overlapOf(e *edition, matching []*edition) string {
	for _, other := range matching {
		if other == e {
			continue
		}
		for object := range e.allObjects() {
			if other.objects()[idOf(object)] != nil {
				return fmt.Sprintf("%s also comes from the set %s", excerpt(object.String()), other.set.Name)
			}
		}
	}
	return ""
}

// sharersOf names the Reconcile sets that ship one of an edition's objects too.
func sharersOf(e *edition, matching []*edition) (names []string) {
	for _, other := range matching {
		if other.reconciles() && overlapOf(e, []*edition{other}) != "" {
			names = append(names, other.set.Name)
		}
	}
	return names
}

// isConfidential reports whether an object is a Secret, or any set may have it from one.
func isConfidential(object *manifest.Object, matching []*edition) bool {
	same := func(other manifest.Object) bool { return idOf(&other) == idOf(object) }
	mayHave := func(s *source) bool {
		return s.ref.Kind == secretKind && (s.fault.cause != noCause || slices.ContainsFunc(s.bundle.Objects, same))
	}
	return object.IsSecret() || slices.ContainsFunc(matching, func(e *edition) bool { return slices.ContainsFunc(e.sources, mayHave) })
}
