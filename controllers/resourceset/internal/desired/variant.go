package desired

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash"
	"slices"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/internal/manifest"
)

// A Target is the cluster that a variant of a set is for.
type Target struct {
	Cluster *clusterv1.Cluster
	// ReadValues fetches an object that tether/values-from names.
	ReadValues values.Read
	// MaskSecrets is for printing. It hides the values that come from Secrets.
	MaskSecrets bool
}

// For returns the set as it is for one cluster, with that cluster's values in place of
// the references. Most sets are the same everywhere, and return themselves.
//
// If a value is missing, all sources of the variant are invalid. As with a source that
// does not parse, nothing of the set is then applied or pruned on that cluster.
func (s *ResolvedSet) For(target Target) *ResolvedSet {
	s = s.SeenFrom(target.Cluster.Namespace)
	if len(s.Options.Invalid) > 0 {
		return s.withoutObjects(s.Problems[0])
	}
	if !s.Options.Rendering.Substitute {
		return s
	}
	variant := *s
	variant.values = &values.Values{Cluster: target.Cluster, From: s.Options.Rendering.ValuesFrom, Read: target.ReadValues, Mask: target.MaskSecrets}
	variant.Sources = make([]*source.Source, len(s.Sources))
	for i, src := range s.Sources {
		substituted, err := substitute(src, variant.values.Lookup)
		if err != nil {
			return s.withValueProblem(target.Cluster, err)
		}
		variant.Sources[i] = substituted
	}
	return &variant
}

// maxSubstitutedSourceBytes bounds the memory that one cluster's copy of a source takes.
const maxSubstitutedSourceBytes = 16 << 20

func substitute(src *source.Source, lookup manifest.Lookup) (*source.Source, error) {
	objects := slices.Clone(src.Bundle.Objects)
	size := 0
	for i := range objects {
		if objects[i].Template == nil {
			continue
		}
		substituted, err := objects[i].Substitute(lookup)
		if err != nil {
			return nil, fmt.Errorf("%s from %s: %s", problem.Excerpt(objects[i].String()), src, problem.Excerpt(err.Error()))
		}
		if size += len(substituted.JSON); size > maxSubstitutedSourceBytes {
			return nil, fmt.Errorf("with this cluster's values, %s is larger than the limit of %d MiB", src, maxSubstitutedSourceBytes>>20)
		}
		objects[i] = *substituted
	}
	return src.WithObjects(objects), nil
}

func (s *ResolvedSet) withValueProblem(cluster *clusterv1.Cluster, err error) *ResolvedSet {
	found := problem.Problem{Cause: problem.ValueMissing, Message: err.Error()}
	// Until then, providers are still filling in the endpoint and making Secrets.
	if !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false) {
		found.Cause = problem.ValuePending
	}
	variant := s.withoutObjects(found)
	variant.ValueProblem = found
	variant.Problems = append([]problem.Problem{found}, s.Problems...)
	return variant
}

func (s *ResolvedSet) withoutObjects(cause problem.Problem) *ResolvedSet {
	variant := *s
	variant.values = &values.Values{} // A variant with values is one cluster's own, and its desired state is not cached.
	variant.Sources = nil
	for _, src := range s.Sources {
		variant.Sources = append(variant.Sources, &source.Source{Ref: src.Ref, Problem: cause})
	}
	return &variant
}

// LacksValues reports whether this is a variant with a ValueProblem.
func (s *ResolvedSet) LacksValues() bool { return s.ValueProblem.Cause != problem.None }

// SameAs reports whether two variants are of one version of a set, and have the same values.
func (s *ResolvedSet) SameAs(other *ResolvedSet) bool {
	return s == other || s.origin == other.origin && s.ValueProblem == other.ValueProblem && s.valuesDigest() == other.valuesDigest()
}

func (s *ResolvedSet) valuesDigest() string {
	if s.values == nil {
		return ""
	}
	return s.values.Digest()
}

// ReadsSecretValues reports whether this is a variant that has read a Secret for its values.
func (s *ResolvedSet) ReadsSecretValues() bool { return s.values != nil && len(s.values.Secrets()) > 0 }

// HoldsSecretValue reports whether an object, in JSON, has any value of the Secrets that the
// variant has read. A live object may have one that its manifest no longer refers to.
func (s *ResolvedSet) HoldsSecretValue(object []byte) bool {
	return s.values != nil && slices.ContainsFunc(s.values.Secrets(), func(text string) bool {
		quoted, _ := json.Marshal(text) // Strings always encode.
		return text != "" && bytes.Contains(object, quoted[1:len(quoted)-1])
	})
}

// ShapesObjects reports whether the objects differ from those that stock would send.
func (r Rendering) ShapesObjects() bool { return r != Rendering{} }

// writeTo adds nothing for a set that has not opted in, whose digests are those of earlier releases.
func (r Rendering) writeTo(sum hash.Hash) {
	if r.ShapesObjects() {
		fmt.Fprintf(sum, "rendering/%t/%s/%s\n", r.Substitute, r.Namespace, r.ValuesFrom)
	}
}
