package snapshot

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/revision"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/kube"
)

// maxConcurrentReads is how many clusters' values are fetched at once.
const maxConcurrentReads = 32

// chooseVariants replaces each cluster's sets with their variants for that cluster.
func (s *Snapshot) chooseVariants(ctx context.Context) error {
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
				if s.staysOnLastGood(cluster, set) != "" {
					sets[i] = s.lastGood[s.NameOf(set.Set)].For(target)
				} else if s.factsOf(set).Role != binding.RunByStock {
					sets[i] = set.For(target)
				}
			}
			return err
		})
	}
	return running.Wait()
}

// readLastGood leaves the revision out where the worker does: if its Secret cannot be used.
// It does so for a dry run too, which asks what an edit would do once nothing holds it back.
func (s *Snapshot) readLastGood(ctx context.Context, name string) error {
	set := s.resolved[name]
	facts := s.factsOf(set)
	if s.AsIfTaken || facts.Role != binding.Running || facts.Rollout == nil || facts.Rollout.Done || facts.Rollout.LastGood == "" {
		return nil
	}
	secret, err := kube.NewClient(s.api, kube.Secrets).Get(ctx, revision.SecretKey(kube.KeyOf(set.Set)))
	if secret != nil {
		if earlier, err := revision.Decode(secret, set); err == nil && earlier.Revision != set.Revision {
			s.lastGood[name] = earlier
		}
	}
	if apierrors.IsForbidden(err) {
		return nil // Such a user sees that a cluster waits, but not that it has the last good revision.
	}
	return err
}

func (s *Snapshot) staysOnLastGood(cluster *clusterv1.Cluster, set *desired.ResolvedSet) (reason string) {
	lastGood := s.lastGood[s.NameOf(set.Set)]
	if lastGood == nil {
		return ""
	}
	return plan.StaysOnLastGood(cluster, s.BindingOf(cluster), set.SeenFrom(cluster.Namespace), lastGood, s.factsOf(set).Rollout)
}
