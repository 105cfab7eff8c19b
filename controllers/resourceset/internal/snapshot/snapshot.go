// Package snapshot reads one namespace for a command, in place of a worker's caches, and
// resolves and plans from it as the worker does.
package snapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/kube"
)

// A Snapshot has the objects of one namespace and, where sets span namespaces, what it needs
// of others. All are named from the first: see [desired.NameIn].
type Snapshot struct {
	Clusters map[string]*clusterv1.Cluster
	Bindings map[string]*addonsv1.ClusterResourceSetBinding
	// MaskSecrets hides the values that references take from Secrets. Set it before ReadSources.
	MaskSecrets bool
	// AsIfTaken has the wanted sets treated as tether's, whoever runs them. Set it before ReadSources.
	AsIfTaken bool

	api       *kube.API
	namespace string
	// sets and sources may hold edits that the server does not have.
	sets    map[string]*addonsv1.ClusterResourceSet
	sources map[sourceKey]*source.Source

	// ReadSources fills in the rest.

	isWanted func(set string) bool
	// namespaces has the labels of those that could be read.
	namespaces map[string]labels.Labels
	// unreadable has the fleet namespaces whose sets the user may not read.
	unreadable    sets.Set[string]
	resolved      map[string]*desired.ResolvedSet
	setsByCluster map[string][]*desired.ResolvedSet
	clustersBySet map[string][]*clusterv1.Cluster
	// lastGood has the earlier revisions of the sets that are rolling out.
	lastGood map[string]*desired.ResolvedSet
	states   desired.Cache
}

type sourceKey struct {
	namespace string
	ref       addonsv1.ResourceRef
}

// Take reads the sets, Clusters and bindings.
func Take(ctx context.Context, api *kube.API, namespace string) (*Snapshot, error) {
	s := &Snapshot{
		Clusters: map[string]*clusterv1.Cluster{}, Bindings: map[string]*addonsv1.ClusterResourceSetBinding{},
		api: api, namespace: namespace, sets: map[string]*addonsv1.ClusterResourceSet{}, sources: map[sourceKey]*source.Source{},
	}
	return s, s.read(ctx, namespace)
}

func (s *Snapshot) read(ctx context.Context, namespace string) error {
	if err := listInto(ctx, s, kube.ResourceSets, namespace, s.sets); err != nil {
		return err
	}
	if err := listInto(ctx, s, kube.Bindings, namespace, s.Bindings); err != nil {
		return err
	}
	return listInto(ctx, s, kube.Clusters, namespace, s.Clusters)
}

// listInto keeps what is there already, which may be an edit.
func listInto[T kube.Object](ctx context.Context, s *Snapshot, resource kube.Resource[T], namespace string, byName map[string]T) error {
	return kube.NewClient(s.api, resource).Each(ctx, namespace, metav1.ListOptions{}, func(obj T) {
		if _, known := byName[s.NameOf(obj)]; !known {
			byName[s.NameOf(obj)] = obj
		}
	})
}

// NameOf returns an object's name in the Snapshot.
func (s *Snapshot) NameOf(obj metav1.Object) string {
	return desired.NameIn(s.namespace, kube.KeyOf(obj))
}

// NoSuchSet is the error for a set that a user has named.
func NoSuchSet(set kube.Key) error {
	return fmt.Errorf("there is no ClusterResourceSet %s in namespace %s; check the name and -n", set.Name, set.Namespace)
}

// Lookup is a [desired.Lookup].
func (s *Snapshot) Lookup(name string) *addonsv1.ClusterResourceSet {
	return s.lookupIn(s.namespace)(name)
}

func (s *Snapshot) lookupIn(namespace string) desired.Lookup {
	return func(name string) *addonsv1.ClusterResourceSet {
		return s.sets[desired.NameIn(s.namespace, desired.KeyIn(namespace, name))]
	}
}

// SetNames returns the names of the namespace's own sets, in order.
func (s *Snapshot) SetNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.sets)), desired.IsForeign)
}

// ClusterNames returns the names of the Clusters, in order.
func (s *Snapshot) ClusterNames() []string { return slices.Sorted(maps.Keys(s.Clusters)) }

// BindingOf returns what is stored about a Cluster.
func (s *Snapshot) BindingOf(cluster *clusterv1.Cluster) *binding.Binding {
	fleet := desired.NameIn(s.namespace, binding.FleetKey(kube.KeyOf(cluster)))
	return binding.Read(s.Bindings[s.NameOf(cluster)], s.Bindings[fleet])
}

// ReadSources fetches the sources of the wanted sets, and of those that select one of their
// Clusters too. The methods below need it to have been called, and know only those Clusters.
func (s *Snapshot) ReadSources(ctx context.Context, isWanted func(set string) bool) error {
	s.isWanted = func(name string) bool { return !desired.IsForeign(name) && isWanted(name) }
	if err := s.readOtherNamespaces(ctx); err != nil {
		return err
	}
	needed := sets.New(slices.DeleteFunc(s.SetNames(), func(name string) bool { return !isWanted(name) })...)
	selecting := s.selectingSets()
	for cluster, names := range selecting {
		if slices.ContainsFunc(names, s.isWanted) {
			needed.Insert(names...)
		} else {
			delete(selecting, cluster)
		}
	}

	s.resolved, s.lastGood = map[string]*desired.ResolvedSet{}, map[string]*desired.ResolvedSet{}
	for name := range needed {
		err := s.resolve(ctx, name)
		if apierrors.IsForbidden(err) && desired.IsForeign(name) {
			s.unreadable.Insert(s.sets[name].Namespace)
		} else if err != nil {
			return err
		}
	}

	s.setsByCluster = map[string][]*desired.ResolvedSet{}
	s.clustersBySet = map[string][]*clusterv1.Cluster{}
	for _, cluster := range s.ClusterNames() {
		for _, set := range selecting[cluster] {
			if s.resolved[set] != nil {
				s.setsByCluster[cluster] = append(s.setsByCluster[cluster], s.resolved[set])
				s.clustersBySet[set] = append(s.clustersBySet[set], s.Clusters[cluster])
			}
		}
	}
	return s.chooseVariants(ctx)
}

func (s *Snapshot) resolve(ctx context.Context, name string) error {
	set, reader := s.sets[name], source.NewReader(s.api)
	var sources []*source.Source
	for _, ref := range source.Refs(set) {
		key := sourceKey{set.Namespace, ref}
		if s.sources[key] == nil {
			src, err := reader.Read(ctx, set.Namespace, ref)
			if err != nil {
				return err
			}
			s.sources[key] = src
		}
		sources = append(sources, s.sources[key])
	}
	s.resolved[name] = desired.NewResolvedSet(set, sources)
	return s.readLastGood(ctx, name)
}

// Resolved returns a set with its sources, or nil if there is none of that name.
func (s *Snapshot) Resolved(name string) *desired.ResolvedSet { return s.resolved[name] }

// ClustersOf returns the Clusters that a set selects, in order of name.
func (s *Snapshot) ClustersOf(set string) []*clusterv1.Cluster { return s.clustersBySet[set] }

// Leaving returns the Clusters that a set is to be uninstalled from, in order of name.
func (s *Snapshot) Leaving(set *desired.ResolvedSet) (clusters []*clusterv1.Cluster) {
	if !set.Options.Uninstall || s.factsOf(set).Role == binding.RunByStock {
		return nil
	}
	for _, name := range s.ClusterNames() {
		cluster := s.Clusters[name]
		if s.BindingOf(cluster).IsToBeUninstalled(set.SeenFrom(cluster.Namespace), cluster, set.Selects(cluster, s.namespaces[cluster.Namespace])) {
			clusters = append(clusters, cluster)
		}
	}
	return clusters
}

// Plan resolves and plans for one Cluster. clusterScoped adds to the kinds that the binding names.
func (s *Snapshot) Plan(cluster *clusterv1.Cluster, b *binding.Binding, clusterScoped ...schema.GroupKind) *plan.Plan {
	state := s.states.Resolve(desired.Inputs{Sets: s.setsByCluster[s.NameOf(cluster)], ClusterScoped: append(b.ClusterScopedKinds(), clusterScoped...)})
	lacksSets := slices.ContainsFunc(b.SetNames(), func(name string) bool {
		return s.unreadable.Has(desired.KeyIn(cluster.Namespace, name).Namespace)
	})
	facts := func(set *desired.ResolvedSet) plan.SetFacts {
		facts := s.factsOf(set)
		if current := s.resolved[s.NameOf(set.Set)]; set.Revision != current.Revision {
			facts = plan.SetFacts{Role: binding.Running, LastGoodReason: s.staysOnLastGood(cluster, current)}
		}
		facts.ByRecords = lacksSets && b.Note(set.Name()).Group != ""
		return facts
	}
	return plan.New(plan.Input{Cluster: cluster, Binding: b, Desired: state, Facts: facts, Lookup: s.lookupIn(cluster.Namespace), Now: time.Now()})
}

func (s *Snapshot) factsOf(set *desired.ResolvedSet) plan.SetFacts {
	if s.AsIfTaken && s.isWanted(s.NameOf(set.Set)) {
		return plan.SetFacts{Role: binding.Running}
	}
	return FactsOf(set)
}
