package resourceset

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	// stockPassLimit is the time after which stock abandons a reconcile.
	stockPassLimit = time.Minute
	// maxBindingReads is how many bindings are read one by one, before a list is cheaper.
	maxBindingReads = 10
)

// A setRequest is one reconcile of one ClusterResourceSet.
type setRequest = lifecycle.Request[*addonsv1.ClusterResourceSet]

func (w *Worker) lifecycleHooks() *lifecycle.Hooks[*addonsv1.ClusterResourceSet] {
	return &lifecycle.Hooks[*addonsv1.ClusterResourceSet]{
		Kind:        kube.ResourceSets.Kind.Kind,
		Store:       w.sets,
		Mode:        w.config.Mode,
		Finalizer:   addonsv1.ClusterResourceSetFinalizer,
		Run:         w.reconcileSet,
		Delete:      w.finalize,
		Stop:        w.registry.Withdraw,
		ClearStatus: ClearStatus,
	}
}

func (w *Worker) reconcileSet(ctx context.Context, request *setRequest) (queue.Outcome, error) {
	current := w.registry.Get(kube.KeyOf(request.Object()))
	if err := w.ensureFinalizer(ctx, request, current); err != nil {
		return queue.Done(), w.reportMissingFinalizer(ctx, request, err)
	}
	if current == nil {
		if wait, err := w.awaitStock(ctx, request.Object()); wait > 0 || err != nil {
			return queue.After(wait), err
		}
	}

	sources, sourcesErr := w.readAndOwnSources(ctx, request.Object())
	resolved := desired.NewResolvedSet(request.Object(), sources)
	next := current
	if current == nil || !resolved.Equal(current.ResolvedSet) {
		counted, err := w.countEdit(ctx, request, resolved)
		if err != nil {
			return queue.Done(), err
		}
		next = registry.NewSet(counted)
	}

	// If the next wave cannot be stored, the set is published all the same. It then
	// releases no further cluster, and its status says that they lack the edit, and why.
	rolloutErr := w.advanceRollout(ctx, request, next)
	if guard.IsLostRace(rolloutErr) {
		return queue.Done(), rolloutErr
	}
	keepErr := w.keepLastGood(ctx, next)
	if next != current {
		w.publish(ctx, next, current)
	}
	leaving, uninstallErr := w.advanceUninstall(ctx, request, next)
	statusErr := w.updateStatus(ctx, request, next, leaving, rolloutErr)
	return queue.Done(), cmp.Or(statusErr, rolloutErr, uninstallErr, sourcesErr, keepErr)
}

// publish lists the Clusters only after the set is in the registry: one that arrives
// in between is then served by its own event. previous may be nil.
func (w *Worker) publish(ctx context.Context, set, previous *registry.Set) {
	w.indexSelector(set.Key()) // The set's own event may not have been handled yet.
	w.registry.Publish(set)
	w.forgetUnpublished(set.Key())

	clusters := w.selectedBy(set.Set)
	priority, delay := queue.Bulk, fanOutDelay
	if len(clusters) == 1 {
		priority, delay = queue.PriorityOf(ctx), 0 // A set of one Cluster's own is part of that Cluster joining.
	}
	for _, cluster := range clusters {
		key := kube.KeyOf(cluster)
		w.registry.Expect(set, key)
		w.preempt(key)
		w.clusterQueue.AddAfter(key, priority, delay)
	}
	w.enqueueBindings(set.Key())
	klog.FromContext(ctx).V(1).Info("Delivering a new version of the set", "sources", len(set.Sources), "clusters", len(clusters))

	if previous != nil && set.Reconciles() {
		for _, edited := range set.EditedSince(previous.ResolvedSet) {
			w.event(set.Set, corev1.EventTypeNormal, "SourceChanged", edited.String()+" changed and is being applied")
		}
	}
}

// awaitStock returns how much longer stock's last reconcile of a set may run. Its
// Paused condition turns True when that has ended, unless stock is down.
func (w *Worker) awaitStock(ctx context.Context, set *addonsv1.ClusterResourceSet) (time.Duration, error) {
	paused := meta.FindStatusCondition(set.Status.Conditions, clusterv1.PausedCondition)
	if w.config.Mode.ManagesAll() || paused == nil {
		return 0, nil
	}
	if paused.Status == metav1.ConditionTrue {
		if time.Since(paused.LastTransitionTime.Time) > stockPassLimit {
			return 0, nil
		}
		return 0, w.refreshBindings(ctx, set) // Stock's last records may not have reached the cache.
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

// refreshBindings brings the cache up to date with the bindings of a set's Clusters. Where
// each Cluster has a set of its own, a list for each set would take quadratic time.
func (w *Worker) refreshBindings(ctx context.Context, set *addonsv1.ClusterResourceSet) error {
	// Only tether writes the bindings in other namespaces, so the cache has those.
	clusters := slices.DeleteFunc(w.selectedBy(set), func(cluster *clusterv1.Cluster) bool { return cluster.Namespace != set.Namespace })
	if len(clusters) > maxBindingReads {
		return w.bindings.Refresh(ctx, set.Namespace, nil)
	}
	for _, cluster := range clusters {
		if _, err := w.bindings.Live(ctx, kube.KeyOf(cluster)); err != nil {
			return err
		}
	}
	return nil
}

func (w *Worker) event(set *addonsv1.ClusterResourceSet, eventType, reason, message string) {
	w.config.Events.Record(set, kube.ResourceSets.Kind, eventType, reason, message)
}

// setAnnotation removes the annotation if value is empty.
func setAnnotation(set *addonsv1.ClusterResourceSet, key, value string) {
	delete(set.Annotations, key)
	if value != "" {
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, key, value)
	}
}
