package ownership

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// reconcileDelay lets stock set a changed object's references first, so that the two do not conflict.
const reconcileDelay = 2 * time.Second

// referringKinds are the kinds whose spec names sources or providers' objects.
var referringKinds = []schema.GroupKind{deploymentKind, machineSetKind, poolKind, resourceSetKind}

func referenceKey(to objectID) string { return to.kind.String() + "/" + to.name }

// registerHandlers maps every event to the roots that it concerns.
func (w *Worker) registerHandlers() {
	for _, kind := range append([]schema.GroupKind{bindingKind}, referringKinds...) {
		store := w.stores[kind]
		store.byReference = store.index("reference", func(obj *object) (keys []string) {
			for _, reference := range obj.references {
				keys = append(keys, referenceKey(reference.to))
			}
			return keys
		})
		if kind.Group == clusterKind.Group {
			store.byCluster = store.index("cluster", func(obj *object) []string { return []string{obj.clusterName} })
		}
		store.onChange(w.objectChanged)
	}
	w.stores[clusterKind].onChange(w.objectChanged)

	for _, kind := range []schema.GroupKind{configMapKind, secretKind} {
		w.stores[kind].onChange(func(change kube.Change[*object]) {
			if !change.Initial && affectsOwnership(change) {
				w.enqueueReferrers(change.New.id())
			}
		})
	}
	w.providers = caches.Providers(w.config.API, w.config.Definitions, caches.ProviderHandlers{
		OnChange:     w.providerObjectChanged,
		OnKindChange: func(kind schema.GroupKind) { w.queue.Add(objectID{kind: kind}, queue.Bulk) },
	})
	w.config.Definitions.OnChange(w.definitionChanged)
}

func (w *Worker) enqueue(root objectID) { w.queue.AddAfter(root, queue.Bulk, reconcileDelay) }

// rootOf is the key whose reconcile covers obj.
func rootOf(obj *object) objectID {
	if obj.kind.Group == clusterKind.Group {
		return clusterID(obj)
	}
	return obj.id()
}

// affectsOwnership is false for a deletion, and for a change of only the status.
func affectsOwnership[T kube.Object](change kube.Change[T]) bool {
	var none T
	if change.New == none || change.Old == none {
		return change.New != none
	}
	var before, after metav1.Object = change.Old, change.New
	return before.GetUID() != after.GetUID() ||
		before.GetGeneration() != after.GetGeneration() ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) ||
		!maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
		!equality.Semantic.DeepEqual(before.GetOwnerReferences(), after.GetOwnerReferences())
}

func (w *Worker) objectChanged(change kube.Change[*object]) {
	if !affectsOwnership(change) {
		return
	}
	obj := change.New
	w.enqueue(rootOf(obj))
	if change.Initial {
		return // Each binding has an initial event of its own.
	}
	switch obj.kind {
	case clusterKind:
		w.enqueue(objectID{bindingKind, obj.Namespace, obj.Name})
	case resourceSetKind:
		for _, binding := range w.stores[bindingKind].byReference(obj.Namespace, referenceKey(obj.id())) {
			w.enqueue(binding.id())
		}
	}
}

func (w *Worker) providerObjectChanged(kind schema.GroupKind, change kube.Change[*caches.ProviderObject]) {
	if !affectsOwnership(change) {
		return
	}
	w.enqueueReferrers(objectID{kind, change.Key.Namespace, change.Key.Name})
	if cluster, found := clusterOfPoolObject(kind, change.New); found {
		w.enqueue(cluster)
	}
}

func (w *Worker) enqueueReferrers(target objectID) {
	for _, kind := range referringKinds {
		for _, referrer := range w.stores[kind].byReference(target.namespace, referenceKey(target)) {
			w.enqueue(rootOf(referrer))
		}
	}
}

// clusterOfPoolObject finds the Cluster of an object that a topology has created for a
// MachinePool. It goes by labels, because that MachinePool may never appear.
func clusterOfPoolObject(kind schema.GroupKind, obj *caches.ProviderObject) (cluster objectID, found bool) {
	if obj == nil || !mayBePoolPart(kind) || obj.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] == "" {
		return objectID{}, false
	}
	name := obj.Labels[clusterv1.ClusterNameLabel]
	return objectID{clusterKind, obj.Namespace, name}, name != ""
}

// definitionChanged looks for a change of the version that references should have.
// Providers does not report one for Cluster API's own kinds, or for a contract that
// only an older Cluster API reads.
func (w *Worker) definitionChanged(change kube.Change[*kube.Definition]) {
	if change.Old == nil || change.New == nil {
		return
	}
	if w.versions.currentOf(change.Old) != w.versions.currentOf(change.New) {
		w.queue.Add(objectID{kind: change.New.GroupKind()}, queue.Bulk)
	}
}
