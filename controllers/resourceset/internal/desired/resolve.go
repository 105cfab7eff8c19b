package desired

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/manifest"
)

// Inputs are all that a cluster's State depends on.
type Inputs struct {
	// Sets are all that select the cluster and are not being deleted, whoever runs
	// them and whether or not they are paused. They are in order of name.
	Sets []*ResolvedSet
	// ClusterScoped has kinds that the cluster is known to serve without namespaces.
	ClusterScoped []schema.GroupKind
}

// A layer is one manifest of an object, from one source of one set.
type layer struct {
	set      *SetState
	source   *source.Source
	manifest *manifest.Object
	// slot is where the desired object goes in the set's state.
	slot **Object
}

// Resolve computes a cluster's desired state.
//
// All Reconcile sets write as one field manager, so each alone would remove the fields
// of the others from an object that they share. Their manifests are therefore merged.
// Where they disagree the oldest set wins, and within a set the later manifest.
func Resolve(in Inputs) *State {
	state := &State{byName: map[ObjectID][]*Object{}}
	for _, set := range in.Sets {
		state.Sets = append(state.Sets, &SetState{ResolvedSet: set, state: state, inventoryID: set.Inventory().ID})
	}
	clusterScoped := scopesOf(in.Sets, in.ClusterScoped)
	groups := newGroupBuilder(state.Sets)
	// A live object may hold values from a Secret that cannot be read now.
	hasInvalidSecret := slices.ContainsFunc(in.Sets, (*ResolvedSet).hasInvalidSecret)

	ids, layers := collectLayers(state.Sets, clusterScoped)
	for _, id := range ids {
		object := resolveObject(id, layers[id], hasInvalidSecret)
		groups.add(layers[id])
		name := ObjectID{Kind: id.Kind, Name: id.Name}
		state.byName[name] = append(state.byName[name], object)
	}
	for name, namesakes := range state.byName {
		if _, scopeIsKnown := clusterScoped[name.Kind]; len(namesakes) > 1 && !scopeIsKnown {
			for _, object := range namesakes {
				object.ScopeInDoubt = true
			}
		}
	}
	groups.assign()
	for _, set := range state.Sets {
		set.computeFingerprints()
		set.Overlap = describeOverlap(set)
	}
	return state
}

// collectLayers fills in each set's sources, and returns the layers of each object, the weakest first.
func collectLayers(sets []*SetState, clusterScoped scopes) (ids []ObjectID, layers map[ObjectID][]layer) {
	youngestFirst := slices.SortedFunc(slices.Values(sets), func(a, b *SetState) int {
		return cmp.Or(b.Set.CreationTimestamp.Compare(a.Set.CreationTimestamp.Time), cmp.Compare(b.Name(), a.Name()))
	})
	layers = map[ObjectID][]layer{}
	for _, set := range youngestFirst {
		for _, src := range set.Sources {
			if !src.IsValid() {
				continue
			}
			desired := &SourceState{Source: src, Objects: make([]*Object, len(src.Bundle.Objects))}
			set.Desired = append(set.Desired, desired)
			unnamed := 0
			for i := range src.Bundle.Objects {
				m := clusterScoped.inNamespace(&src.Bundle.Objects[i], set.Options.Rendering.Namespace)
				if m.Name == "" && set.Reconciles() {
					desired.Objects[i] = &Object{ID: clusterScoped.idOf(m), Manifest: m, Err: ErrUnnamed, ShippedBy: []*ResolvedSet{set.ResolvedSet}}
					continue
				}
				if m.Name == "" {
					m = withGeneratedName(m, set.ResolvedSet, src, unnamed)
					unnamed++
				}
				id := clusterScoped.idOf(m)
				if layers[id] == nil {
					ids = append(ids, id)
				}
				layers[id] = append(layers[id], layer{set: set, source: src, manifest: m, slot: &desired.Objects[i]})
			}
		}
	}
	return ids, layers
}

// resolveObject fills in the slot of each layer, and returns the object that stands for them all.
func resolveObject(id ObjectID, layers []layer, hasInvalidSecret bool) *Object {
	object := &Object{ID: id}
	var reconciled []*manifest.Object
	var strongest *SetState
	for _, l := range slices.Backward(layers) {
		if !slices.Contains(object.ShippedBy, l.set.ResolvedSet) {
			object.ShippedBy = append(object.ShippedBy, l.set.ResolvedSet)
		}
		object.FromSecretSource = object.FromSecretSource || l.source.Ref.Kind == source.SecretKind
		object.Confidential = object.Confidential || object.FromSecretSource || l.manifest.IsSecret() || l.manifest.Confidential
		if l.set.Reconciles() {
			reconciled = append(reconciled, l.manifest)
			strongest = cmp.Or(strongest, l.set)
		}
		if object.InventoryID == "" {
			object.InventoryID = l.set.inventoryID
		}
	}
	object.Manifest = layers[len(layers)-1].manifest
	if len(reconciled) > 0 {
		object.Manifest = merge(reconciled)
		object.merged = len(reconciled) > 1
		object.Confidential = object.Confidential || hasInvalidSecret
	}

	for _, l := range layers {
		*l.slot = object
		switch {
		case len(layers) == 1:
		case !l.set.Reconciles():
			// ApplyOnce creates exactly what its own manifest says.
			*l.slot = &Object{ID: id, Manifest: l.manifest, ShippedBy: object.ShippedBy, Confidential: object.Confidential, FromSecretSource: object.FromSecretSource}
		case l.set != strongest && l.manifest.Kind != object.Manifest.Kind:
			leftOut := *object
			leftOut.Err = fmt.Errorf("%w: the older set %s ships it as %s, and manifests of two API versions cannot be merged; use one version in both",
				ErrCannotBeApplied, strongest.Name(), problem.Excerpt(object.Manifest.Kind.GroupVersion().String()))
			*l.slot = &leftOut
		}
		if creator := object.CreatedBy(); creator != nil && l.set.Reconciles() {
			l.set.CreatedBy = cmp.Or(l.set.CreatedBy, creator.Name())
		}
	}
	return object
}

// merge takes the strongest manifest first. It leaves out those of another apiVersion,
// whose fields may mean something else.
func merge(strongestFirst []*manifest.Object) *manifest.Object {
	var merged *manifest.Object
	for _, m := range slices.Backward(strongestFirst) {
		switch {
		case m.Kind != strongestFirst[0].Kind:
		case merged == nil:
			merged = m
		case merged.Digest != m.Digest:
			merged = manifest.Merge(merged, m)
		}
	}
	return merged
}

// computeFingerprints makes stored data: see docs/stored-data.md.
func (s *SetState) computeFingerprints() {
	whole, external, part := sha256.New(), sha256.New(), sha256.New()
	hasExternal := s.inventoryID != "" || s.Options.Rendering.ShapesObjects()
	external.Write([]byte(s.inventoryID))
	s.Options.Rendering.writeTo(external)
	external.Write([]byte(s.valuesDigest()))
	for _, src := range s.Desired {
		part.Reset()
		for _, object := range src.Objects {
			object.writeTo(part)
			if object.merged {
				object.writeTo(external)
				hasExternal = true
			}
		}
		src.Fingerprint = shortSum(part)
		whole.Write([]byte(src.Fingerprint))
	}
	if !s.Reconciles() {
		return
	}
	s.Fingerprint = shortSum(whole)
	s.External = "none"
	if hasExternal {
		s.External = shortSum(external)
	}
}

func (o *Object) writeTo(sum hash.Hash) {
	sum.Write(o.Manifest.Digest[:])
	sum.Write([]byte(o.InventoryID))
	if o.Err != nil {
		sum.Write([]byte{0})
	}
}

func shortSum(sum hash.Hash) string { return hex.EncodeToString(sum.Sum(nil)[:8]) }

func (s *ResolvedSet) hasInvalidSecret() bool {
	return s.LacksValues() || slices.ContainsFunc(s.Sources, func(src *source.Source) bool { return src.Ref.Kind == source.SecretKind && !src.IsValid() })
}

func describeOverlap(set *SetState) string {
	for object := range set.Objects() {
		for _, other := range object.ShippedBy {
			if other != set.ResolvedSet {
				return fmt.Sprintf("%s also comes from the set %s", problem.Excerpt(object.Manifest.String()), other.Name())
			}
		}
	}
	return ""
}
