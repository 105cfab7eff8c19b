package resourceset

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/record"
	"github.com/tether/tether/controllers/resourceset/internal/snapshot"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// preflight resolves the sets that "tether take" is about to hand over, and dry-runs each on
// its clusters. What cannot be read or reached is no failure: that may be why the set is taken.
func preflight(ctx context.Context, api *kube.API, taken []*addonsv1.ClusterResourceSet, config remote.Config) (map[types.UID]worker.PreflightResult, error) {
	byNamespace := map[string]map[string]*addonsv1.ClusterResourceSet{}
	for _, set := range taken {
		if byNamespace[set.Namespace] == nil {
			byNamespace[set.Namespace] = map[string]*addonsv1.ClusterResourceSet{}
		}
		byNamespace[set.Namespace][set.Name] = set
	}
	checks := map[types.UID]*setCheck{}
	var running errgroup.Group
	running.SetLimit(dryRunConcurrency)
	for namespace, sets := range byNamespace {
		s, err := snapshot.Take(ctx, api, namespace)
		if err == nil {
			s.AsIfTaken = true
			err = s.ReadSources(ctx, func(name string) bool { return sets[name] != nil })
		}
		for _, set := range sets {
			check := &setCheck{}
			checks[set.UID] = check
			if err != nil {
				check.result.Unchecked = "it could not be tried first: " + problem.Explain(err, false)
			} else if resolved := s.Resolved(set.Name); resolved != nil {
				check.start(ctx, &running, s, resolved, config)
			}
		}
	}
	_ = running.Wait() // The checks keep their own errors.

	results := map[types.UID]worker.PreflightResult{}
	for uid, check := range checks {
		results[uid] = check.result
	}
	return results, ctx.Err()
}

// A setCheck is the preflight of one set.
type setCheck struct {
	mu        sync.Mutex
	result    worker.PreflightResult
	unchecked int
}

func (c *setCheck) start(ctx context.Context, running *errgroup.Group, s *snapshot.Snapshot, set *desired.ResolvedSet, config remote.Config) {
	if c.result.Failure = failureInSources(set); c.result.Failure != "" {
		return
	}
	clusters := s.ClustersOf(set.Name())
	for _, cluster := range clusters {
		running.Go(func() error {
			if c.hasFailed() {
				return nil
			}
			failure, err := failureOn(ctx, s, set, cluster, config)
			c.mu.Lock()
			defer c.mu.Unlock()
			if failure != "" {
				c.result.Failure = fmt.Sprintf("on Cluster %s, %s", s.NameOf(cluster), failure)
			}
			if err != nil {
				c.unchecked++
				c.result.Unchecked = fmt.Sprintf("it could not be tried first on %d of %d clusters, such as %s: %s",
					c.unchecked, len(clusters), s.NameOf(cluster), problem.Excerpt(err.Error()))
			}
			return nil
		})
	}
}

func (c *setCheck) hasFailed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.result.Failure != ""
}

// failureInSources leaves out sources that are missing, empty or of the wrong type, which stock treats alike.
func failureInSources(set *desired.ResolvedSet) string {
	if len(set.Options.Invalid) > 0 {
		return set.Options.Invalid[0]
	}
	for _, src := range set.Sources {
		if src.Problem.Cause == problem.SourceInvalid && !src.Empty {
			return src.Problem.Message
		}
		for _, m := range src.Bundle.Objects {
			if m.Name == "" && set.Reconciles() {
				return fmt.Sprintf("%s from %s: %v", problem.Excerpt(m.String()), src, desired.ErrUnnamed)
			}
		}
	}
	return ""
}

// failureOn describes the first object that a cluster would refuse. An error means that it could not be asked.
func failureOn(ctx context.Context, s *snapshot.Snapshot, set *desired.ResolvedSet, cluster *clusterv1.Cluster, config remote.Config) (string, error) {
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return "", record.ErrNotProvisioned
	}
	run, err := s.DryRun(ctx, set, cluster, config)
	if err != nil {
		return "", err
	}
	defer run.Connection.Release()

	for _, prediction := range run.Predictions {
		if o := prediction.Object; prediction.Err != nil {
			return problem.Excerpt(o.Manifest.String()) + ": " + problem.Explain(prediction.Err, o.Confidential), nil
		}
	}
	if set.Options.Prune {
		if err := applier.PredictInventory(ctx, run.Connection, run.Set.SetState); err != nil {
			return "the inventory cannot be written: " + problem.Explain(err, false), nil
		}
	}
	return "", nil
}

// CheckAnnotations returns what the condition InvalidAnnotations would say of a set.
func CheckAnnotations(set *addonsv1.ClusterResourceSet) []string {
	options := desired.OptionsOf(set)
	return slices.Concat(options.Invalid, options.Ignored)
}
