package snapshot

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/kube"
)

// maxConcurrentReads is how many clusters' values are fetched at once.
const maxConcurrentReads = 32

// substitute replaces each cluster's sets with their variants for that cluster.
func (s *Snapshot) substitute(ctx context.Context) error {
	cache := values.NewCache(values.NewReader(s.api).Read)
	var running errgroup.Group
	running.SetLimit(maxConcurrentReads)
	for name, sets := range s.setsByCluster {
		running.Go(func() (err error) {
			cluster := s.Clusters[name]
			target := desired.Target{Cluster: cluster, MaskSecrets: s.MaskSecrets, ReadValues: func(ref addonsv1.ResourceRef) *values.Object {
				object := cache.Get(ctx, kube.KeyOf(cluster), ref)
				err = cmp.Or(err, object.ReadErr)
				return object
			}}
			for i, set := range sets {
				if s.factsOf(set).Role != binding.RunByStock {
					sets[i] = set.For(target)
				}
			}
			return err
		})
	}
	return running.Wait()
}
