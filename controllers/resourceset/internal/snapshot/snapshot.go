// Package snapshot reads one namespace for a command, in place of a worker's caches, and
// resolves and plans from it as the worker does.
package snapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/selector"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/kube"
)

// A Snapshot has the objects of one namespace, by name.
type Snapshot struct {
	Clusters map[string]*clusterv1.Cluster
	Bindings map[string]*addonsv1.ClusterResourceSetBinding
	// MaskSecrets hides the values that references take from Secrets. Set it before ReadSources.
	MaskSecrets bool
	// AsIfTaken reports whether a set is to be treated as tether's, whoever runs it. It may be nil.
	AsIfTaken func(set string) bool

	api       *kube.API
	namespace string
	// sets and sources may hold edits that the server does not have.
	sets    map[string]*addonsv1.ClusterResourceSet
	sources map[addonsv1.ResourceRef]*source.Source

	// ReadSources fills in the rest.
	resolved      map[string]*desired.ResolvedSet
	setsByCluster map[string][]*desired.ResolvedSet
	clustersBySet map[string][]*clusterv1.Cluster
	states        desired.Cache
}

// Take reads the sets, Clusters and bindings.
func Take(ctx context.Context, api *kube.API, namespace string) (s *Snapshot, err error) {
	s = &Snapshot{api: api, namespace: namespace, sources: map[addonsv1.ResourceRef]*source.Source{}}
	if s.sets, err = listByName(ctx, kube.NewClient(api, kube.ResourceSets), namespace); err != nil {
		return nil, err
	}
	if s.Bindings, err = listByName(ctx, kube.NewClient(api, kube.Bindings), namespace); err != nil {
		return nil, err
	}
	if s.Clusters, err = listByName(ctx, kube.NewClient(api, kube.Clusters), namespace); err != nil {
		return nil, err
	}
	return s, nil
}

func listByName[T kube.Object](ctx context.Context, client *kube.Client[T], namespace string) (map[string]T, error) {
	objects, err := client.List(ctx, namespace, metav1.ListOptions{})
	byName := make(map[string]T, len(objects))
	for _, obj := range objects {
		byName[obj.GetName()] = obj
	}
	return byName, err
}

// NoSuchSet is the error for a set that a user has named.
func NoSuchSet(set kube.Key) error {
	return fmt.Errorf("there is no ClusterResourceSet %s in namespace %s; check the name and -n", set.Name, set.Namespace)
}

// Lookup is a [desired.Lookup].
func (s *Snapshot) Lookup(name string) *addonsv1.ClusterResourceSet { return s.sets[name] }

// SetNames returns the names of the sets, in order.
func (s *Snapshot) SetNames() []string { return slices.Sorted(maps.Keys(s.sets)) }

// ClusterNames returns the names of the Clusters, in order.
func (s *Snapshot) ClusterNames() []string { return slices.Sorted(maps.Keys(s.Clusters)) }

// ReadSources fetches the sources of the wanted sets, and of those that select one of their
// Clusters too. The methods below need it to have been called, and know only those Clusters.
func (s *Snapshot) ReadSources(ctx context.Context, isWanted func(set string) bool) error {
	var index selector.SetIndex
	needed := sets.New[string]()
	for name, set := range s.sets {
		if isWanted(name) {
			needed.Insert(name)
		}
		if set.DeletionTimestamp == nil {
			parsed, _ := desired.SelectorOf(set) // The error is among the set's problems.
			index.Update(kube.KeyOf(set), func() labels.Selector { return parsed })
		}
	}
	selecting := map[string][]string{}
	for name, cluster := range s.Clusters {
		if names := index.Selecting(cluster); cluster.DeletionTimestamp == nil && slices.ContainsFunc(names, isWanted) {
			selecting[name] = names
			needed.Insert(names...)
		}
	}

	reader := source.NewReader(s.api)
	s.resolved = map[string]*desired.ResolvedSet{}
	for name := range needed {
		var sources []*source.Source
		for _, ref := range source.Refs(s.sets[name]) {
			if s.sources[ref] == nil {
				src, err := reader.Read(ctx, s.namespace, ref)
				if err != nil {
					return err
				}
				s.sources[ref] = src
			}
			sources = append(sources, s.sources[ref])
		}
		s.resolved[name] = desired.NewResolvedSet(s.sets[name], sources)
	}

	s.setsByCluster = map[string][]*desired.ResolvedSet{}
	s.clustersBySet = map[string][]*clusterv1.Cluster{}
	for _, cluster := range s.ClusterNames() {
		for _, set := range selecting[cluster] {
			s.setsByCluster[cluster] = append(s.setsByCluster[cluster], s.resolved[set])
			s.clustersBySet[set] = append(s.clustersBySet[set], s.Clusters[cluster])
		}
	}
	return s.substitute(ctx)
}

// Resolved returns a set with its sources, or nil if there is none of that name.
func (s *Snapshot) Resolved(name string) *desired.ResolvedSet { return s.resolved[name] }

// ClustersOf returns the Clusters that a set selects, in order of name.
func (s *Snapshot) ClustersOf(set string) []*clusterv1.Cluster { return s.clustersBySet[set] }

// Plan resolves and plans for one Cluster. clusterScoped adds to the kinds that the binding names.
func (s *Snapshot) Plan(cluster *clusterv1.Cluster, b *binding.Binding, facts func(*desired.ResolvedSet) plan.SetFacts, clusterScoped ...schema.GroupKind) *plan.Plan {
	state := s.states.Resolve(desired.Inputs{Sets: s.setsByCluster[cluster.Name], ClusterScoped: append(b.ClusterScopedKinds(), clusterScoped...)})
	return plan.New(plan.Input{Cluster: cluster, Binding: b, Desired: state, Facts: facts, Lookup: s.Lookup, Now: time.Now()})
}
