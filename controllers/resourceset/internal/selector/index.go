// Package selector finds the ClusterResourceSets that select a Cluster, and the Clusters
// that a set selects, without looking at all of them. Many fleets have a set for each Cluster.
package selector

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// requiredLabels returns one list of "KEY=VALUE" for each requirement that names values.
// Whatever the selector matches has one label of every list.
func requiredLabels(selector labels.Selector) (alternatives [][]string) {
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if operator := requirement.Operator(); operator != selection.Equals && operator != selection.In {
			continue
		}
		var pairs []string
		for _, value := range requirement.Values().List() {
			pairs = append(pairs, pair(requirement.Key(), value))
		}
		alternatives = append(alternatives, pairs)
	}
	return alternatives
}

func pair(key, value string) string { return key + "=" + value }

// anyLabel is the bucket of the selectors that require no particular label.
const anyLabel = ""

type bucket struct{ namespace, label string }

// A SetIndex has the selectors of ClusterResourceSets. The zero SetIndex is empty.
type SetIndex struct {
	mu sync.RWMutex
	// buckets has each selector, by the set's name, under the labels of one of its requirements.
	buckets map[bucket]map[string]labels.Selector
	filedIn map[kube.Key][]string
}

// Update replaces a set's selector with what current returns, which is nil for a set that is
// gone. current is called under the lock, so that an older selector cannot replace a newer one.
func (x *SetIndex) Update(set kube.Key, current func() labels.Selector) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.buckets == nil {
		x.buckets = map[bucket]map[string]labels.Selector{}
		x.filedIn = map[kube.Key][]string{}
	}
	for _, label := range x.filedIn[set] {
		b := bucket{set.Namespace, label}
		delete(x.buckets[b], set.Name)
		if len(x.buckets[b]) == 0 {
			delete(x.buckets, b)
		}
	}
	delete(x.filedIn, set)

	selector := current()
	if selector == nil {
		return
	}
	x.filedIn[set] = x.leastUsed(set.Namespace, selector)
	for _, label := range x.filedIn[set] {
		b := bucket{set.Namespace, label}
		if x.buckets[b] == nil {
			x.buckets[b] = map[string]labels.Selector{}
		}
		x.buckets[b][set.Name] = selector
	}
}

// leastUsed files a thousand selectors like "env=prod,name=N" by their names, and not all under env.
func (x *SetIndex) leastUsed(namespace string, selector labels.Selector) []string {
	alternatives := requiredLabels(selector)
	if len(alternatives) == 0 {
		return []string{anyLabel}
	}
	size := func(pairs []string) (sets int) {
		for _, label := range pairs {
			sets += len(x.buckets[bucket{namespace, label}])
		}
		return sets
	}
	return slices.MinFunc(alternatives, func(a, b []string) int { return size(a) - size(b) })
}

// Selecting returns the names of the sets whose selectors match a Cluster, in order.
func (x *SetIndex) Selecting(cluster *clusterv1.Cluster) (names []string) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, label := range append(labelsOf(cluster), anyLabel) {
		for name, selector := range x.buckets[bucket{cluster.Namespace, label}] {
			if selector.Matches(labels.Set(cluster.Labels)) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

func labelsOf(cluster *clusterv1.Cluster) []string {
	pairs := make([]string, 0, len(cluster.Labels)+1)
	for key, value := range cluster.Labels {
		pairs = append(pairs, pair(key, value))
	}
	return pairs
}

// A ClusterIndex has the Clusters of a cache by their labels.
type ClusterIndex struct {
	clusters *kube.Cache[*clusterv1.Cluster]
	byLabel  kube.Index[*clusterv1.Cluster]
}

// NewClusterIndex adds an index to the cache. Call it before the API runs.
func NewClusterIndex(clusters *kube.Cache[*clusterv1.Cluster]) ClusterIndex {
	return ClusterIndex{clusters: clusters, byLabel: clusters.Index("label", labelsOf)}
}

// Selected returns the Clusters that a selector matches, leaving out those that are being deleted.
func (x ClusterIndex) Selected(namespace string, selector labels.Selector) []*clusterv1.Cluster {
	if _, selectsAnything := selector.Requirements(); !selectsAnything {
		return nil
	}
	var fewest []*clusterv1.Cluster
	alternatives := requiredLabels(selector)
	if len(alternatives) == 0 {
		fewest = x.clusters.InNamespace(namespace)
	}
	for i, pairs := range alternatives {
		var candidates []*clusterv1.Cluster
		for _, label := range pairs {
			candidates = append(candidates, x.byLabel(namespace, label)...)
		}
		if i == 0 || len(candidates) < len(fewest) {
			fewest = candidates
		}
	}
	return slices.DeleteFunc(fewest, func(cluster *clusterv1.Cluster) bool {
		return cluster.DeletionTimestamp != nil || !selector.Matches(labels.Set(cluster.Labels))
	})
}
