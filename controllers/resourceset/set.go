package resourceset

import (
	"cmp"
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

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// fanOutDelay lets sets that are applied together share one pass over each cluster.
const fanOutDelay = 100 * time.Millisecond

func (w *Worker) syncSet(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	set, err := w.sets.Latest(ctx, key)
	if err != nil {
		return queue.Done(), err
	}
	if set == nil || !w.isRunnable(set) {
		if idle := w.catalog.withdraw(key); !idle || set == nil {
			return queue.Done(), nil
		}
	}

	switch standing := w.config.Mode.StandingOf(set); {
	case standing == handover.Releasing:
		released := kube.Copy(set)
		handover.Release(released)
		_, err = w.sets.Patch(ctx, set, released)
		return queue.Done(), err
	case standing == handover.Managed && set.DeletionTimestamp != nil:
		return w.finalize(ctx, set)
	case standing == handover.Managed:
		return w.run(ctx, set)
	case standing == handover.Paused && w.config.Mode == handover.All:
		if set, err = w.addFinalizer(ctx, set); err == nil {
			err = w.updateStatus(ctx, set, nil)
		}
		return queue.Done(), err
	}
	return queue.Done(), nil
}

func (w *Worker) run(ctx context.Context, set *addonsv1.ClusterResourceSet) (queue.Outcome, error) {
	set, err := w.addFinalizer(ctx, set)
	if err != nil {
		return queue.Done(), err
	}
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
	if set, err = w.steer(ctx, set, next); err != nil {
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
	return queue.Done(), cmp.Or(w.updateStatus(ctx, set, next), loadErr)
}

func (w *Worker) addFinalizer(ctx context.Context, set *addonsv1.ClusterResourceSet) (*addonsv1.ClusterResourceSet, error) {
	if set.DeletionTimestamp != nil || slices.Contains(set.Finalizers, addonsv1.ClusterResourceSetFinalizer) {
		return set, nil
	}
	guarded := kube.Copy(set)
	guarded.Finalizers = append(guarded.Finalizers, addonsv1.ClusterResourceSetFinalizer)
	return w.sets.Patch(ctx, set, guarded)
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

// updateStatus writes what differs. The edition is nil for a paused set.
func (w *Worker) updateStatus(ctx context.Context, set *addonsv1.ClusterResourceSet, e *edition) error {
	updated := kube.Copy(set)
	if paused, ours := w.config.Mode.PausedCondition(set, nil, kube.ResourceSets.Kind.Kind); ours {
		meta.SetStatusCondition(&updated.Status.Conditions, paused)
	}
	before := meta.FindStatusCondition(set.Status.Conditions, appliedCondition)
	if e != nil {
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
	}
	if _, err := w.sets.PatchStatus(ctx, set, updated); err != nil {
		return err
	}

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
