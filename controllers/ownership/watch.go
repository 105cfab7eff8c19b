package ownership

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// headStart lets a new object's own controller set its references, so that the two do not race for it.
const headStart = 2 * time.Second

// longHeadStart is for a controller that has a whole fleet of new objects before it.
const longHeadStart = 15 * time.Second

// awaitsController is true of a new object that has no finalizer yet.
func awaitsController(obj *object) bool {
	return finalizers[obj.kind] != "" && obj.kind != machineSetKind && len(obj.Finalizers) == 0 && time.Since(obj.CreationTimestamp.Time).Abs() < longHeadStart
}

func linkKey(to objectID) string { return to.kind.String() + "/" + to.name }

// watch maps every event to the keys that it concerns.
func (w *Worker) watch() {
	for kind, cache := range w.core {
		if kind != clusterKind {
			cache.byLink = cache.Index("link", func(obj *object) (keys []string) {
				for _, reference := range obj.references {
					keys = append(keys, linkKey(reference.to))
				}
				return keys
			})
		}
		if kind.Group == clusterKind.Group && kind != clusterKind {
			cache.byCluster = cache.Index("cluster", func(obj *object) []string { return []string{obj.clusterName} })
		}
		cache.OnChange(w.coreChanged)
	}
	for kind, cache := range w.sources {
		cache.OnChange(func(change kube.Change[*metadata]) { w.targetChanged(kind, change) })
	}

	kindChanged := func(schema.GroupKind) { w.wake(w.roots(clusterKind)...) }
	w.named = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*metadata]{
		Empty: &metadata{}, CacheOptions: kube.CacheOptions[*metadata]{Trim: trim}, OnChange: w.targetChanged, OnKindChange: kindChanged,
	})
	w.labelled = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*metadata]{
		Empty: &metadata{}, OnKindChange: kindChanged,
		CacheOptions: kube.CacheOptions[*metadata]{Trim: trim, LabelSelector: clusterv1.ClusterTopologyMachinePoolNameLabel},
		IndexBy:      func(obj *metadata) []string { return []string{obj.Labels[clusterv1.ClusterNameLabel]} },
		OnChange: func(_ schema.GroupKind, change kube.Change[*metadata]) {
			if obj := change.New; obj != nil {
				w.wake(objectID{clusterKind, obj.Namespace, obj.Labels[clusterv1.ClusterNameLabel]})
			}
		},
	})
}

func (w *Worker) wake(roots ...objectID) {
	for _, root := range roots {
		w.queue.AddAfter(root, queue.Bulk, headStart)
	}
}

// rootOf is the key whose pass tends n.
func rootOf(obj *object) objectID {
	if obj.kind.Group == clusterKind.Group {
		return clusterID(obj)
	}
	return obj.id()
}

func (w *Worker) coreChanged(change kube.Change[*object]) {
	old, obj := change.Old, change.New
	if obj == nil || old != nil && old.UID == obj.UID && old.Generation == obj.Generation && maps.Equal(old.Labels, obj.Labels) &&
		maps.Equal(old.Annotations, obj.Annotations) && equality.Semantic.DeepEqual(old.OwnerReferences, obj.OwnerReferences) {
		return
	}
	w.wake(rootOf(obj))
	if obj.kind == clusterKind && !change.Initial {
		w.wake(objectID{bindingKind, obj.Namespace, obj.Name})
	}
	if obj.kind == resourceSetKind && !change.Initial {
		for _, binding := range w.core[bindingKind].byLink(obj.Namespace, linkKey(obj.id())) {
			w.wake(binding.id())
		}
	}
}

func (w *Worker) targetChanged(kind schema.GroupKind, change kube.Change[*metadata]) {
	if change.Initial || change.New == nil {
		return
	}
	for _, parentKind := range []schema.GroupKind{deploymentKind, machineSetKind, poolKind, resourceSetKind} {
		for _, parent := range w.core[parentKind].byLink(change.Key.Namespace, linkKey(objectID{kind: kind, name: change.Key.Name})) {
			w.wake(rootOf(parent))
		}
	}
}
