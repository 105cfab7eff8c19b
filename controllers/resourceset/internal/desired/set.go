package desired

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
)

// A ResolvedSet is one version of a ClusterResourceSet together with one version of
// each of its sources. It never changes. [ResolvedSet.For] gives the variant for one cluster.
type ResolvedSet struct {
	// Set is as it was when it was resolved. Its status and finalizers may be stale.
	Set     *addonsv1.ClusterResourceSet
	Sources []*source.Source
	Options Options
	Edits   Edits
	// Revision identifies the list of sources, their hashes, and Options.Rendering.
	Revision string
	// Problems are those of the set and its sources, whatever the cluster, and ValueProblem.
	Problems []problem.Problem
	// ValueProblem says why a variant has no objects for its cluster.
	ValueProblem problem.Problem

	selector labels.Selector
	name     string
	// foreign returns the variant for Clusters in other namespaces.
	foreign func() *ResolvedSet
	// origin is the set that this one is a variant of, or else itself.
	origin *ResolvedSet
	// values is set in a variant whose references are substituted.
	values *values.Values
}

// NewResolvedSet combines a set with its sources, which are in the order of [source.Refs].
func NewResolvedSet(set *addonsv1.ClusterResourceSet, sources []*source.Source) *ResolvedSet {
	return newResolvedSet(set, sources, OptionsOf(set))
}

func newResolvedSet(set *addonsv1.ClusterResourceSet, sources []*source.Source, options Options) *ResolvedSet {
	resolved := &ResolvedSet{Set: set, Sources: sources, Options: options, Edits: editsOf(set), name: set.Name}
	resolved.origin = resolved
	resolved.foreign = sync.OnceValue(func() *ResolvedSet {
		variant := *resolved
		variant.name = kube.KeyOf(set).String()
		return &variant
	})
	resolved.Revision = revisionOf(sources, resolved.Options.Rendering)
	for _, message := range resolved.Options.Invalid {
		resolved.Problems = append(resolved.Problems, problem.Problem{Cause: problem.InvalidAnnotation, Message: message})
	}
	var err error
	resolved.selector, err = SelectorOf(set)
	if err != nil {
		resolved.Problems = append(resolved.Problems, problem.Newf(problem.InvalidSelector, "clusterSelector is not valid: %s", problem.Excerpt(err.Error())))
	}
	for _, src := range sources {
		if !src.IsValid() {
			resolved.Problems = append(resolved.Problems, src.Problem)
		}
	}
	return resolved
}

// WithContent returns another revision of the set, with the options that it has now.
func (s *ResolvedSet) WithContent(sources []*source.Source, rendering Rendering) *ResolvedSet {
	options := s.Options
	options.Rendering, options.Invalid = rendering, nil
	return newResolvedSet(s.Set, sources, options)
}

// SelectorOf parses a set's selector. One that is empty or invalid selects nothing.
func SelectorOf(set *addonsv1.ClusterResourceSet) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(&set.Spec.ClusterSelector)
	if err != nil || selector.Empty() {
		return labels.Nothing(), err
	}
	return selector, nil
}

// Selects reports whether a set delivers to a Cluster of its own namespace, which may be nil.
func Selects(set *addonsv1.ClusterResourceSet, cluster *clusterv1.Cluster) bool {
	selector, _ := SelectorOf(set)
	return (&ResolvedSet{Set: set, selector: selector}).Selects(cluster, nil)
}

// Selects reports whether the set delivers to a Cluster, which may be nil. namespace has the
// labels of the Cluster's namespace. It is nil unless the set may serve other namespaces.
func (s *ResolvedSet) Selects(cluster *clusterv1.Cluster, namespace labels.Labels) bool {
	if cluster == nil || cluster.DeletionTimestamp != nil || !s.selector.Matches(labels.Set(cluster.Labels)) {
		return false
	}
	return cluster.Namespace == s.Set.Namespace ||
		namespace != nil && s.Options.NamespaceSelector != nil && s.Options.NamespaceSelector.Matches(namespace)
}

// Selector is the set's parsed clusterSelector.
func (s *ResolvedSet) Selector() labels.Selector { return s.selector }

// Name identifies the set in a binding: see [NameIn] and [ResolvedSet.SeenFrom].
func (s *ResolvedSet) Name() string { return s.name }

// ClusterName identifies a Cluster in the set's status and rollout.
func (s *ResolvedSet) ClusterName(cluster kube.Key) string { return NameIn(s.Set.Namespace, cluster) }

// SeenFrom returns the set with the Name that it has for the Clusters of a namespace.
func (s *ResolvedSet) SeenFrom(namespace string) *ResolvedSet {
	if namespace == s.Set.Namespace {
		return s
	}
	return s.foreign()
}

// After returns the sets in tether/after, as they are named from a namespace.
func (s *ResolvedSet) After(namespace string) []string {
	return renamed(s.Options.After, s.Set.Namespace, namespace)
}

// Refs returns the sources' names. For an earlier revision they may not be those in the set's spec.
func (s *ResolvedSet) Refs() (refs []addonsv1.ResourceRef) {
	for _, src := range s.Sources {
		refs = append(refs, src.Ref)
	}
	return refs
}

// Reconciles reports whether the strategy is Reconcile.
func (s *ResolvedSet) Reconciles() bool { return Reconciles(s.Set) }

// HasProblems reports whether some of what the set ships is unknown or cannot be delivered.
func (s *ResolvedSet) HasProblems() bool { return len(s.Problems) > 0 }

// Delivers reports whether one of the set's sources may be applied. As with stock,
// a Secret of the wrong type or a failed read stops the whole set.
func (s *ResolvedSet) Delivers(src *source.Source) bool {
	stopsSet := func(p problem.Problem) bool {
		return p.Cause == problem.WrongSecretType || p.Cause == problem.SourceUnreadable
	}
	return src.IsValid() && !slices.ContainsFunc(s.Problems, stopsSet)
}

// Prunes reports whether the set has opted in to pruning, and nothing holds that back.
func (s *ResolvedSet) Prunes() bool { return s.Options.Prune && s.PruningHeldReason() == "" }

// PruningHeldReason is empty unless a pruning set may be meant to ship more than it does.
// An empty source or key is what a failed template leaves behind.
func (s *ResolvedSet) PruningHeldReason() string {
	switch {
	case !s.Options.Prune:
		return ""
	case s.HasProblems():
		return s.Problems[0].Message
	case len(s.Sources) == 0:
		return "the set has no sources"
	}
	for _, src := range s.Sources {
		if len(src.Bundle.Objects) == 0 {
			return src.String() + " is empty"
		}
		if src.Bundle.EmptyKey != "" {
			return "key " + src.Bundle.EmptyKey + " of " + src.String() + " is empty"
		}
	}
	return ""
}

// StoredRollout returns the rollout that the annotations of set, which is the latest
// version of this one, impose on this revision. It is nil if edits go to the whole
// fleet at once, and releases no cluster if the revision is new.
func (s *ResolvedSet) StoredRollout(set *addonsv1.ClusterResourceSet) *rollout.State {
	value, isStored := set.Annotations[rollout.StateAnnotation]
	// If tether/rollout has an invalid value ("10x" for "10%") while a rollout is stored, keep
	// enforcing it. Treating the typo as "no rollout" would send a halted edit to every cluster.
	hasStages := s.Reconciles() && asksFor(s.Set, RolloutStagesAnnotation)
	enforced := s.Options.Waves.HasWaves() || hasStages || AsksForWaves(s.Set) && isStored
	if !enforced {
		return nil
	}
	stored, _ := rollout.Parse(value) // What does not parse is of no revision.
	return new(stored.For(s.Revision, s.Options.Waves))
}

// RankOf is a Cluster's place in the set's rollouts.
func (s *ResolvedSet) RankOf(cluster *clusterv1.Cluster) rollout.Rank {
	return s.Options.Waves.RankOf(s.ClusterName(kube.KeyOf(cluster)), cluster.Labels)
}

// Equal reports whether two resolved sets deliver the same to the same clusters. It compares
// content and not generations, which repeat after a restore of etcd. other may be nil.
func (s *ResolvedSet) Equal(other *ResolvedSet) bool {
	return other != nil && s.Set.UID == other.Set.UID && reflect.DeepEqual(s.Set.Spec, other.Set.Spec) &&
		reflect.DeepEqual(s.Options, other.Options) && s.Edits == other.Edits &&
		slices.EqualFunc(s.Sources, other.Sources, (*source.Source).Equal)
}

// IsSameVersion reports whether an object, which may be nil, still asks for all that the set did
// when it was resolved. That includes its deletion, and how that was asked for.
func (s *ResolvedSet) IsSameVersion(now *addonsv1.ClusterResourceSet) bool {
	if now == nil || now.UID != s.Set.UID || !now.DeletionTimestamp.Equal(s.Set.DeletionTimestamp) {
		return false
	}
	// A set that is alive may have the finalizer "orphan" too, as its default for a later deletion.
	isBeingOrphaned := now.DeletionTimestamp != nil && kube.PropagationOf(now) == metav1.DeletePropagationOrphan
	return propagation.Recorded(now) == propagation.Recorded(s.Set) && !isBeingOrphaned &&
		reflect.DeepEqual(now.Spec, s.Set.Spec) && reflect.DeepEqual(OptionsOf(now), s.Options)
}

// EditedSince lists the sources whose content differs from an earlier version's.
func (s *ResolvedSet) EditedSince(earlier *ResolvedSet) (edited []*source.Source) {
	for _, now := range s.Sources {
		differs := func(then *source.Source) bool {
			return then.Ref == now.Ref && earlier.Delivers(then) && then.Hash != now.Hash
		}
		if s.Delivers(now) && slices.ContainsFunc(earlier.Sources, differs) {
			edited = append(edited, now)
		}
	}
	return edited
}

// revisionOf is stored data: see docs/stored-data.md.
func revisionOf(sources []*source.Source, rendering Rendering) string {
	sum := sha256.New()
	for _, src := range sources {
		fmt.Fprintf(sum, "%s/%s/%s\n", src.Ref.Kind, src.Ref.Name, src.Hash)
	}
	rendering.writeTo(sum)
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// Warnings names what in the sources is sent although it is probably not meant to be.
func (s *ResolvedSet) Warnings() (warnings []string) {
	for _, src := range s.Sources {
		if at := slices.IndexFunc(src.Bundle.Objects, func(m manifest.Object) bool { return m.StrayHook != "" }); at >= 0 {
			hook := src.Bundle.Objects[at]
			warnings = append(warnings, fmt.Sprintf("%s has %s, a Helm %s hook, which is applied like any other object; remove such hooks, as 'tether pack' does",
				src, problem.Excerpt(hook.String()), hook.StrayHook))
		}
		if text := src.Bundle.Lookalike; text != "" && s.Options.Rendering.Substitute {
			if src.Ref.Kind == source.SecretKind {
				text = "a ${…}"
			}
			warnings = append(warnings, fmt.Sprintf("%s has %s, which is no reference and is sent as it is; correct it, or write $${ to mean that", src, problem.Excerpt(text)))
		}
	}
	return warnings
}
