package resourceset

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	pausedClustersReason = "WaitingForPausedClusters"
	// pausedRecheck only keeps the names current. Unpausing wakes the set at once.
	pausedRecheck = 5 * time.Second
)

// finalize lets a deleting set go once no binding has an entry for it. The
// entries are removed by each Cluster's own pass.
func (w *Worker) finalize(ctx context.Context, request *setRequest) (finished bool, outcome queue.Outcome, err error) {
	set := request.Object()
	published := w.registry.Get(kube.KeyOf(set))
	isPublished := published != nil && published.IsSameVersion(set)
	if !isPublished && !w.registry.Withdraw(kube.KeyOf(set)) {
		return false, queue.Done(), nil
	}
	if handover.KeepsSources(set) {
		if err := w.keepSources(ctx, set); err != nil {
			return false, queue.Done(), err
		}
	}
	if desired.OptionsOf(set).Uninstall {
		if uninstalled, err := w.uninstallEverywhere(ctx, request); !uninstalled {
			return false, queue.After(pausedRecheck), err
		}
	}

	remaining := w.bindingsOf(set)
	if len(remaining) == 0 {
		// The cache may lack an entry whose write lost its reply. Left behind, it
		// would make a later set of this name skip its work.
		if err := w.confirmBindings(ctx, set); err != nil {
			return false, queue.Done(), err
		}
		remaining = w.bindingsOf(set)
	}
	if len(remaining) == 0 {
		return w.registry.Withdraw(kube.KeyOf(set)), queue.Done(), nil
	}

	var paused []string
	for _, object := range remaining {
		cluster := binding.ClusterKey(kube.KeyOf(object))
		if w.bindings.of(cluster).PausedReason(w.config.Clusters.Get(cluster)) != "" {
			paused = append(paused, desired.NameIn(set.Namespace, cluster))
		}
	}
	return false, queue.After(pausedRecheck), w.reportPausedClusters(ctx, request, paused)
}

// bindingsOf returns those that have an entry for a set. One in another namespace counts only if
// the set may have served it, or any tenant could hold up the deletion of another's set.
func (w *Worker) bindingsOf(set *addonsv1.ClusterResourceSet) []*addonsv1.ClusterResourceSetBinding {
	bindings := w.bindings.naming(kube.KeyOf(set))
	if w.isFleetNamespace(set.Namespace) || metav1.HasAnnotation(set.ObjectMeta, desired.NamespaceSelectorAnnotation) {
		return bindings
	}
	return slices.DeleteFunc(slices.Clone(bindings), func(b *addonsv1.ClusterResourceSetBinding) bool { return b.Namespace != set.Namespace })
}

// confirmBindings reads the bindings that may have an entry for a set which the cache does not show.
func (w *Worker) confirmBindings(ctx context.Context, set *addonsv1.ClusterResourceSet) error {
	// The set may have selected these Clusters when they were written.
	if err := w.bindings.confirmFor(ctx, kube.KeyOf(set)); err != nil {
		return err
	}
	return w.refreshBindings(ctx, set)
}

func (w *Worker) reportPausedClusters(ctx context.Context, request *setRequest, names []string) error {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return w.reportDeleting(ctx, request, corev1.EventTypeWarning, pausedClustersReason, "Waiting for paused Clusters: "+problem.List(names))
}

// reportDeleting says what a deletion waits for. It gives an Event only for a warning.
func (w *Worker) reportDeleting(ctx context.Context, request *setRequest, eventType, reason, message string) error {
	changed := false
	err := request.EditStatus(ctx, func(set *addonsv1.ClusterResourceSet) {
		fleet.SetUninstalling(set, nil)
		changed = meta.SetStatusCondition(&set.Status.Conditions, metav1.Condition{
			Type: clusterv1.DeletingCondition, Status: metav1.ConditionTrue,
			Reason: reason, Message: message, ObservedGeneration: set.Generation,
		})
	})
	if changed && err == nil && eventType == corev1.EventTypeWarning {
		w.event(request.Object(), eventType, reason, message)
	}
	return err
}

const unknownPropagationMessage = "Nothing is uninstalled, because tether was not watching when the set was deleted, and cannot tell whether that was " +
	"with --cascade=orphan. Delete it again with --cascade=foreground to uninstall it, or with --cascade=orphan to leave its objects"

// uninstallEverywhere reports whether no cluster is left to uninstall a deleting set from.
func (w *Worker) uninstallEverywhere(ctx context.Context, request *setRequest) (done bool, err error) {
	seen, observed := w.deletions.PolicyOf(request.Object())
	if !observed {
		return false, nil // The event is on its way.
	}
	published := w.registry.Get(kube.KeyOf(request.Object()))
	recorded := propagation.Recorded(request.Object())
	// The set may have been deleted a second time while tether was down, to stop the uninstall.
	mayBeOutdated := recorded == metav1.DeletePropagationBackground && published == nil && !handover.KeepsSources(request.Object())
	var looksOrphaned bool
	if seen == "" && (recorded == "" || mayBeOutdated) {
		if seen, looksOrphaned, err = w.inferPropagation(ctx, request.Object()); err != nil {
			return false, err
		}
	}
	if err := request.Edit(ctx, func(set *addonsv1.ClusterResourceSet) { propagation.Record(set, seen) }); err != nil {
		return false, err
	}
	set := request.Object()
	switch policy := propagation.Recorded(set); {
	case policy == metav1.DeletePropagationOrphan:
		return true, nil
	case policy == "" || looksOrphaned:
		if len(w.bindingsOf(set))+len(w.selectedBy(set)) == 0 {
			return true, nil
		}
		return false, w.reportDeleting(ctx, request, corev1.EventTypeWarning, "UnknownPropagationPolicy", unknownPropagationMessage)
	}

	if published == nil || !published.IsSameVersion(set) {
		// The sources give only the order of the objects, and may be gone.
		sources, _ := w.readSources(ctx, set)
		published = registry.NewSet(desired.NewResolvedSet(set, sources))
		w.registry.Publish(published)
	}
	left, err := w.advanceUninstall(ctx, request, published)
	if err != nil || len(left) == 0 {
		return err == nil, err
	}
	reason, message := fleet.DescribeUninstall(left)
	eventType := corev1.EventTypeNormal
	if reason == fleet.UninstallFailedReason {
		eventType = corev1.EventTypeWarning
	}
	return false, w.reportDeleting(ctx, request, eventType, reason, message)
}

// inferPropagation is for a deletion that no event has shown. The garbage collector removes the
// finalizer "orphan" only after it has removed every reference to the set. So a reference that
// is read after the set, and is still there, rules orphaning out. Otherwise the policy is empty,
// and looksOrphaned says whether some source is there without a reference.
func (w *Worker) inferPropagation(ctx context.Context, set *addonsv1.ClusterResourceSet) (policy metav1.DeletionPropagation, looksOrphaned bool, err error) {
	live, err := w.sets.Live(ctx, kube.KeyOf(set))
	if live == nil || live.UID != set.UID {
		return "", false, err
	}
	if policy := kube.PropagationOf(live); policy != metav1.DeletePropagationBackground {
		return policy, false, nil
	}
	for _, ref := range source.Refs(set) {
		owners, exists, err := w.sources.LiveOwners(ctx, set.Namespace, ref)
		if err != nil {
			return "", false, err
		}
		if slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.UID == set.UID }) {
			return metav1.DeletePropagationBackground, false, nil
		}
		looksOrphaned = looksOrphaned || exists
	}
	return "", looksOrphaned, nil
}
