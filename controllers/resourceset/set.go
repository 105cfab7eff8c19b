package resourceset

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// fanOutDelay lets sets that are applied together share one pass over each cluster.
const fanOutDelay = 100 * time.Millisecond

// A setRequest is one reconcile of one ClusterResourceSet.
type setRequest = lifecycle.Request[*addonsv1.ClusterResourceSet]

func (w *Worker) lifecycleHooks() *lifecycle.Hooks[*addonsv1.ClusterResourceSet] {
	return &lifecycle.Hooks[*addonsv1.ClusterResourceSet]{
		Kind:        kube.ResourceSets.Kind.Kind,
		Store:       w.sets,
		Mode:        w.config.Mode,
		Finalizer:   addonsv1.ClusterResourceSetFinalizer,
		Run:         w.run,
		Delete:      w.finalize,
		Stop:        w.catalog.withdraw,
		ClearStatus: ClearStatus,
	}
}

func (w *Worker) run(ctx context.Context, request *setRequest) (queue.Outcome, error) {
	if err := request.EnsureFinalizer(ctx); err != nil {
		return queue.Done(), err
	}
	set := request.Object()
	current := w.catalog.get(kube.KeyOf(set))
	if current == nil {
		if wait, err := w.awaitStock(ctx, set); wait > 0 || err != nil {
			return queue.After(wait), err
		}
	}

	sources, loadErr := w.loadSources(ctx, set)
	next := newEdition(set, sources)
	if next.sameAs(current) {
		next = current
	}
	if err := w.steer(ctx, request, next); err != nil {
		return queue.Done(), err
	}
	if next != current {
		w.publish(ctx, next)
		if current != nil && next.reconciles() {
			for _, source := range next.editedSince(current) {
				w.event(set, corev1.EventTypeNormal, "SourceChanged", describe(source.ref)+" changed and is being applied")
			}
		}
	}
	if err := w.updateStatus(ctx, request, next); err != nil {
		return queue.Done(), err
	}
	return queue.Done(), loadErr
}

// publish lists the Clusters only after the edition is in the catalog: one that
// arrives in between is then served by its own event.
func (w *Worker) publish(ctx context.Context, e *edition) {
	w.catalog.publish(e)
	matching := w.config.Clusters.InNamespace(e.set.Namespace)
	matching = slices.DeleteFunc(matching, func(cluster *clusterv1.Cluster) bool { return !e.matches(cluster) })
	priority, delay := queue.Bulk, fanOutDelay
	if len(matching) == 1 {
		priority, delay = queue.PriorityOf(ctx), 0 // A set of one Cluster's own is part of that Cluster joining.
	}
	for _, cluster := range matching {
		e.ledger.enter(cluster.Name, report{state: unchecked})
		w.clusterQueue.AddAfter(kube.KeyOf(cluster), priority, delay)
	}
	w.enqueueBindings(kube.KeyOf(e.set))
	klog.FromContext(ctx).V(1).Info("Serving a new edition", "sources", len(e.sources), "clusters", len(matching))
}

// updateStatus writes what differs, and gives an Event for each change that is worth one.
func (w *Worker) updateStatus(ctx context.Context, request *setRequest, e *edition) error {
	set := request.Object()
	before := meta.FindStatusCondition(set.Status.Conditions, appliedCondition)
	err := request.EditStatus(ctx, func(updated *addonsv1.ClusterResourceSet) {
		fleet, faults := e.ledger.tally(), e.faults
		if r := e.rollout.Load(); r != nil && r.halted() {
			faults = append([]fault{{cause: applyFailed, text: r.Halt.String()}}, faults...)
		}
		if verdict := judge(faults, fleet); !verdict.premature(before, fleet) {
			verdict.writeTo(updated, metav1.Now())
		}
		writeOverlap(updated, fleet)
		writeCondition(updated, rollingOutCondition, w.describeRollout(e))
		writeCondition(updated, annotationsCondition, describeAnnotations(set, w.directory(set.Namespace)))
		writeCondition(updated, pruningHeldCondition, describePruning(e))
	})
	if err != nil {
		return err
	}

	updated := request.Object()
	for _, warning := range []string{annotationsCondition, pruningHeldCondition} {
		if after := meta.FindStatusCondition(updated.Status.Conditions, warning); after != nil {
			if before := meta.FindStatusCondition(set.Status.Conditions, warning); before == nil || before.Message != after.Message {
				w.event(set, corev1.EventTypeWarning, warning, after.Message)
			}
		}
	}
	if after := meta.FindStatusCondition(updated.Status.Conditions, appliedCondition); after != nil && worthAnEvent(before, after) {
		eventType, message := corev1.EventTypeNormal, after.Message
		switch after.Status {
		case metav1.ConditionFalse:
			eventType = corev1.EventTypeWarning
		case metav1.ConditionTrue:
			message = fmt.Sprintf("Every matching cluster has everything (%d in all)", e.ledger.tally().counts[applied])
		}
		klog.FromContext(ctx).Info("ResourcesApplied changed", "status", after.Status, "reason", after.Reason, "message", message)
		w.event(set, eventType, after.Reason, message)
	}
	return nil
}

func (w *Worker) event(set *addonsv1.ClusterResourceSet, eventType, reason, message string) {
	w.config.Events.Record(set, kube.ResourceSets.Kind, eventType, reason, message)
}
