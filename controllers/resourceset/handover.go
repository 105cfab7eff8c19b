package resourceset

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/snapshot"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
)

// Selects reports whether a set delivers to a Cluster.
func Selects(set *addonsv1.ClusterResourceSet, cluster *clusterv1.Cluster) bool {
	return desired.Selects(set, cluster)
}

// ReleaseObstacles lists what stock would ignore or fail on in a set.
func ReleaseObstacles(ctx context.Context, api *kube.API, set *addonsv1.ClusterResourceSet) (obstacles []string, err error) {
	for _, key := range behaviourAnnotations(set) {
		if key != handover.TetherPausedAnnotation { // The command has a refusal of its own for that.
			obstacles = append(obstacles, "stock would ignore the annotation "+key)
		}
	}

	reader := source.NewReader(api)
	var sources []*source.Source
	for _, ref := range source.Refs(set) {
		src, err := reader.Read(ctx, set.Namespace, ref)
		if err != nil {
			return nil, err
		}
		sources = append(sources, src)
	}

	isNamespaced := scopes(ctx, api.Discovery(), sources)
	for _, src := range sources {
		objects := src.Bundle.Objects
		withoutNamespace := slices.IndexFunc(objects, func(o manifest.Object) bool { return o.Namespace == "" && isNamespaced(o) })
		switch {
		case src.Problem.Cause == problem.SourceInvalid:
			obstacles = append(obstacles, "stock cannot read "+src.Problem.Message)
		case src.Bundle.BeyondStock != "":
			obstacles = append(obstacles, fmt.Sprintf("stock cannot read %s: %s", src, src.Bundle.BeyondStock))
		case withoutNamespace >= 0:
			obstacles = append(obstacles, fmt.Sprintf("stock cannot apply %s: %s has no namespace", src, problem.Excerpt(objects[withoutNamespace].String())))
		}
	}
	return obstacles, nil
}

// behaviourAnnotations returns, in order, those of tether's that ask for something. The others only store its progress.
func behaviourAnnotations(set *addonsv1.ClusterResourceSet) []string {
	stored := []string{handover.ReleasingAnnotation, desired.EditsAnnotation, rollout.StateAnnotation, rollout.UninstallStateAnnotation, propagation.Annotation}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(set.Annotations)), func(key string) bool {
		return !strings.HasPrefix(key, handover.Prefix) || slices.Contains(stored, key)
	})
}

// scopes tells namespaced kinds by the sources' own CRDs, else by the
// management cluster's. A kind that neither knows counts as cluster-scoped.
func scopes(ctx context.Context, discovery *kube.Discovery, sources []*source.Source) func(manifest.Object) bool {
	namespaced := map[string]bool{}
	for _, src := range sources {
		for _, object := range src.Bundle.Objects {
			if object.Defines != nil {
				namespaced[object.Defines.Kind.String()] = object.Defines.Namespaced
			}
		}
	}
	return func(object manifest.Object) bool {
		kind := object.Kind.GroupKind().String()
		if _, known := namespaced[kind]; !known {
			endpoint, _ := discovery.Find(ctx, object.Kind)
			namespaced[kind] = endpoint.Namespaced
		}
		return namespaced[kind]
	}
}

// ClearStatus removes from a released set what stock would leave stale.
func ClearStatus(set *addonsv1.ClusterResourceSet) { fleet.RemoveOwnConditions(set) }

// ReleaseBindings takes the hand-over annotation off the bindings in a
// namespace that no longer need it, as a running Worker would. It leaves those
// of paused Clusters.
func ReleaseBindings(ctx context.Context, api *kube.API, namespace string) error {
	s, err := snapshot.Take(ctx, api, namespace)
	if err != nil {
		return err
	}
	members := func(name string) binding.Member {
		if set := s.Lookup(name); set != nil {
			return binding.Member{Role: binding.Stopped, Set: set}
		}
		return binding.Member{Role: binding.Absent}
	}
	client := kube.NewClient(api, kube.Bindings)
	for _, object := range s.Bindings {
		_, err := client.Edit(ctx, object, func(object *addonsv1.ClusterResourceSetBinding) {
			if binding.Read(object).PausedReason(s.Clusters[binding.ClusterKey(kube.KeyOf(object)).Name]) == "" {
				binding.UpdateHandOver(object, members)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
