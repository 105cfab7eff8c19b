package kube

import (
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// NewClusterCache returns the cache of Clusters that the workers share. It
// keeps metadata, spec.paused, the topology's class and status.initialization.
func NewClusterCache(api *API) *Cache[*clusterv1.Cluster] {
	return NewCache(api, Clusters, CacheOptions[*clusterv1.Cluster]{Trim: func(cluster *clusterv1.Cluster) {
		delete(cluster.Annotations, corev1.LastAppliedConfigAnnotation)
		cluster.Spec = clusterv1.ClusterSpec{
			Paused:   cluster.Spec.Paused,
			Topology: clusterv1.Topology{ClassRef: cluster.Spec.Topology.ClassRef},
		}
		cluster.Status = clusterv1.ClusterStatus{Initialization: cluster.Status.Initialization}
	}})
}
