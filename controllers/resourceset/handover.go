package resourceset

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

// stockPassLimit is the time after which stock abandons a pass.
const stockPassLimit = time.Minute

// awaitStock returns how much longer stock's last pass over a set may run. Its
// Paused condition turns True when that pass has ended, unless stock is down.
func (w *Worker) awaitStock(ctx context.Context, set *addonsv1.ClusterResourceSet) (time.Duration, error) {
	paused := meta.FindStatusCondition(set.Status.Conditions, clusterv1.PausedCondition)
	if w.config.Mode == handover.All || paused == nil {
		return 0, nil
	}
	if paused.Status == metav1.ConditionTrue {
		if time.Since(paused.LastTransitionTime.Time) > stockPassLimit {
			return 0, nil
		}
		// That pass's records may not have reached the cache.
		return 0, w.bindings.Refresh(ctx, set.Namespace, nil)
	}

	withManagedFields, err := kube.NewClient(w.config.API, kube.ResourceSets).Get(ctx, kube.KeyOf(set))
	if withManagedFields == nil {
		return 0, err
	}
	wait := time.Until(handover.TakenAt(withManagedFields).Add(stockPassLimit))
	if wait > 0 {
		klog.FromContext(ctx).Info("Waiting for stock Cluster API to let go", "atMost", wait.Round(time.Second))
	}
	return max(wait, 0), nil
}

// Selects reports whether a set delivers to a Cluster.
func Selects(set *addonsv1.ClusterResourceSet, cluster *clusterv1.Cluster) bool {
	return set.Namespace == cluster.Namespace && newEdition(set, nil).matches(cluster)
}

// ReleaseObstacles lists what stock would ignore or fail on in a set.
func ReleaseObstacles(ctx context.Context, api *kube.API, set *addonsv1.ClusterResourceSet) (obstacles []string, err error) {
	for _, key := range slices.Sorted(maps.Keys(set.Annotations)) {
		if strings.HasPrefix(key, handover.Prefix) && key != handover.ReleasingAnnotation && key != handover.TetherPausedAnnotation {
			obstacles = append(obstacles, "stock would ignore the annotation "+key)
		}
	}

	clients := newSourceClients(api)
	var sources []*source
	for _, ref := range set.Spec.Resources {
		source, _, err := clients[ref.Kind].fetch(ctx, kube.Key{Namespace: set.Namespace, Name: ref.Name})
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}

	isNamespaced := scopes(ctx, api.Discovery(), sources)
	for _, source := range sources {
		homeless := slices.IndexFunc(source.bundle.Objects, func(o manifest.Object) bool { return o.Namespace == "" && isNamespaced(o) })
		switch {
		case source.fault.cause == sourceInvalid:
			obstacles = append(obstacles, "stock cannot read "+source.fault.text)
		case source.bundle.BeyondStock != "":
			obstacles = append(obstacles, fmt.Sprintf("stock cannot read %s: %s", describe(source.ref), source.bundle.BeyondStock))
		case homeless >= 0:
			obstacles = append(obstacles, fmt.Sprintf("stock cannot apply %s: %s has no namespace", describe(source.ref), excerpt(source.bundle.Objects[homeless].String())))
		}
	}
	return obstacles, nil
}

// scopes tells namespaced kinds by the sources' own CRDs, else by the
// management cluster's. A kind that neither knows counts as cluster-scoped.
func scopes(ctx context.Context, discovery *kube.Discovery, sources []*source) func(manifest.Object) bool {
	namespaced := map[string]bool{}
	for _, source := range sources {
		for _, object := range source.bundle.Objects {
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
func ClearStatus(set *addonsv1.ClusterResourceSet) {
	for _, own := range []string{overlappingCondition, rollingOutCondition, annotationsCondition, pruningHeldCondition} {
		meta.RemoveStatusCondition(&set.Status.Conditions, own)
	}
}

// ReleaseBindings takes the hand-over annotation off the bindings in a
// namespace that no longer need it, as a running Worker would. It leaves those
// of paused Clusters.
func ReleaseBindings(ctx context.Context, api *kube.API, namespace string) error {
	sets, err := listByName(ctx, kube.NewClient(api, kube.ResourceSets), namespace)
	if err != nil {
		return err
	}
	clusters, err := listByName(ctx, kube.NewClient(api, kube.Clusters), namespace)
	if err != nil {
		return err
	}
	client := kube.NewClient(api, kube.Bindings)
	bindings, err := listByName(ctx, client, namespace)
	if err != nil {
		return err
	}
	members := func(name string) member {
		if set := sets[name]; set != nil {
			return member{role: restingSet, set: set}
		}
		return member{role: absentSet}
	}

	for name, binding := range bindings {
		_, err := client.Edit(ctx, binding, func(binding *addonsv1.ClusterResourceSetBinding) {
			if whyHeld(clusters[name], binding) == "" {
				shield(binding, members)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func listByName[T kube.Object](ctx context.Context, client *kube.Client[T], namespace string) (map[string]T, error) {
	objects, err := client.List(ctx, namespace, metav1.ListOptions{})
	byName := make(map[string]T, len(objects))
	for _, obj := range objects {
		byName[obj.GetName()] = obj
	}
	return byName, err
}
