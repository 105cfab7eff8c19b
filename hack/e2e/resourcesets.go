package e2e

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

const (
	applyOnce = addonsv1.ClusterResourceSetStrategyApplyOnce
	reconcile = addonsv1.ClusterResourceSetStrategyReconcile

	setQueue     = "clusterresourceset"
	bindingQueue = "clusterresourcesetbinding"
	sourceKey    = "addon.yaml"
)

func (w *world) sets() lab.Resource[*addonsv1.ClusterResourceSet, *addonsv1.ClusterResourceSetList] {
	return w.client.ResourceSets(w.namespace)
}

func (w *world) bindings() lab.Resource[*addonsv1.ClusterResourceSetBinding, *addonsv1.ClusterResourceSetBindingList] {
	return w.client.Bindings(w.namespace)
}

func handedOver(set *addonsv1.ClusterResourceSet) *addonsv1.ClusterResourceSet {
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, clusterv1.PausedAnnotation, "tether")
	return set
}

func (w *world) createSet(set *addonsv1.ClusterResourceSet) *addonsv1.ClusterResourceSet {
	w.Helper()
	set, err := w.sets().Create(w.ctx, set)
	w.must(err)
	return set
}

// addSet creates a set that is tether's from the start.
func (w *world) addSet(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...string) *addonsv1.ClusterResourceSet {
	w.Helper()
	return w.createSet(handedOver(lab.NewResourceSet(name, strategy, fleetLabels, sources...)))
}

// addSetOf is addSet for sources of either kind.
func (w *world) addSetOf(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...addonsv1.ResourceRef) *addonsv1.ClusterResourceSet {
	w.Helper()
	set := lab.NewResourceSet(name, strategy, fleetLabels)
	set.Spec.Resources = sources
	return w.createSet(handedOver(set))
}

// addPlainSet creates a set that has no hand-over annotation.
func (w *world) addPlainSet(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...string) *addonsv1.ClusterResourceSet {
	w.Helper()
	return w.createSet(lab.NewResourceSet(name, strategy, fleetLabels, sources...))
}

func (w *world) getSet(name string) *addonsv1.ClusterResourceSet {
	w.Helper()
	set, err := w.sets().Get(w.ctx, name)
	w.must(err)
	return set
}

func (w *world) editSet(name string, edit func(*addonsv1.ClusterResourceSet)) {
	w.Helper()
	w.done(w.sets().Update(w.ctx, name, edit))
}

func (w *world) annotateSet(name, key, value string) {
	w.Helper()
	w.editSet(name, func(set *addonsv1.ClusterResourceSet) { metav1.SetMetaDataAnnotation(&set.ObjectMeta, key, value) })
}

func (w *world) deleteSet(name string, propagation metav1.DeletionPropagation) {
	w.Helper()
	w.must(w.sets().Delete(w.ctx, name, metav1.DeleteOptions{PropagationPolicy: &propagation}))
	w.eventually(func() error { return gone(w.sets().Get(w.ctx, name)) })
}

// addSetWith creates a Reconcile set with one source of the same name, and annotations of the form KEY=VALUE.
func (w *world) addSetWith(name string, annotations ...string) *addonsv1.ClusterResourceSet {
	w.Helper()
	set := handedOver(lab.NewResourceSet(name, reconcile, fleetLabels, name))
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		set.Annotations["tether/"+key] = value
	}
	return w.createSet(set)
}

// withAppliedSet starts tether, and has it serve one cluster with one ApplyOnce set.
func (w *world) withAppliedSet() (*fleet.Cluster, *addonsv1.ClusterResourceSetBinding) {
	w.Helper()
	cluster := w.addCluster("a")
	w.start()
	content := w.writeSource("addon", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")
	return cluster, w.awaitSourceApplied("a", "set", "addon", content)
}

// withPruning returns the name of a pruning set. The worlds share a workload
// cluster, and an inventory goes by the name of its set.
func (w *world) withPruning(manifests ...string) (set string) {
	w.Helper()
	w.addRealCluster()
	w.start()
	w.writeSource(w.namespace, manifests...)
	w.addSetWith(w.namespace, "prune=true")
	w.awaitResourcesApplied(w.namespace, metav1.ConditionTrue)
	return w.namespace
}

// editAndSettle returns when an edit has been applied and pruned.
func (w *world) editAndSettle(set string, manifests ...string) {
	w.Helper()
	w.writeSource(set, manifests...)
	w.command(0, "status", set, "-n", w.namespace, "--watch")
}
