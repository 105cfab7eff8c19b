package resourceset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// A snapshot is what a command reads of one namespace, in place of a Worker's caches.
type snapshot struct {
	sets     map[string]*addonsv1.ClusterResourceSet
	clusters []*clusterv1.Cluster
	bindings map[string]*addonsv1.ClusterResourceSetBinding
	// sources may hold edits that the server does not have.
	sources  map[addonsv1.ResourceRef]*source
	editions []*edition
}

func takeSnapshot(ctx context.Context, api *kube.API, namespace string) (s *snapshot, err error) {
	s = &snapshot{sources: map[addonsv1.ResourceRef]*source{}}
	if s.sets, err = listByName(ctx, kube.NewClient(api, kube.ResourceSets), namespace); err != nil {
		return nil, err
	}
	if s.bindings, err = listByName(ctx, kube.NewClient(api, kube.Bindings), namespace); err != nil {
		return nil, err
	}
	s.clusters, err = kube.NewClient(api, kube.Clusters).List(ctx, namespace, metav1.ListOptions{})
	slices.SortFunc(s.clusters, func(a, b *clusterv1.Cluster) int { return cmp.Compare(a.Name, b.Name) })
	return s, err
}

// readEditions fetches the sources that the snapshot does not have yet.
func (s *snapshot) readEditions(ctx context.Context, api *kube.API) error {
	clients := newSourceClients(api)
	for _, name := range slices.Sorted(maps.Keys(s.sets)) {
		set := s.sets[name]
		var sources []*source
		for _, ref := range distinctSources(set) {
			if s.sources[ref] == nil {
				source, _, err := clients[ref.Kind].fetch(ctx, kube.Key{Namespace: set.Namespace, Name: ref.Name})
				if err != nil {
					return err
				}
				s.sources[ref] = source
			}
			sources = append(sources, s.sources[ref])
		}
		e := newEdition(set, sources)
		e.rollout.Store(storedRollout(set, e))
		s.editions = append(s.editions, e)
	}
	return nil
}

func (s *snapshot) find(name string) *addonsv1.ClusterResourceSet { return s.sets[name] }

func (s *snapshot) matching(cluster *clusterv1.Cluster) []*edition {
	return slices.DeleteFunc(slices.Clone(s.editions), func(e *edition) bool { return e.set.DeletionTimestamp != nil || !e.matches(cluster) })
}

func noSuchSet(set kube.Key) error {
	return fmt.Errorf("there is no ClusterResourceSet %s in namespace %s; check the name and -n", set.Name, set.Namespace)
}
