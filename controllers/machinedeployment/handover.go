package machinedeployment

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

func (w *Worker) sync(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	md, err := w.stores.deployments.Latest(ctx, key)
	if err != nil {
		return queue.Done(), err
	}
	if md == nil {
		w.states.forget(key)
		return queue.Done(), nil
	}
	r := &reconciler{api: w.config.API, events: w.config.Events, mode: w.config.Mode, stores: w.stores, queue: w.queue, md: md, now: time.Now()}
	r.cluster = w.config.Clusters.Get(kube.Key{Namespace: md.Namespace, Name: md.Spec.ClusterName})
	r.object = guard.NewSubject(w.stores.deployments, &r.md)
	r.clusterOwner = guard.ClusterOwner{API: w.config.API, Cluster: r.cluster}

	outcome, err := r.dispatch(ctx, &w.states)
	if err != nil && r.state != nil && !kube.LostRace(err) {
		r.state.setsListed = false
	}
	if guard.Raced(err) {
		return queue.Busy(), nil
	}
	return outcome, err
}

func (r *reconciler) dispatch(ctx context.Context, states *states) (queue.Outcome, error) {
	standing := r.mode.StandingOf(r.md)
	switch {
	case standing == handover.Stocks:
		states.forget(kube.KeyOf(r.md))
		if meta.FindStatusCondition(r.md.Status.Conditions, stalledCondition) == nil {
			return queue.Done(), nil
		}
		return queue.Done(), r.object.EditStatus(ctx, clearOwnStatus)
	case standing == handover.Releasing:
		r.state = states.of(r.md, r.now, r.mode == handover.All)
		return queue.Done(), r.release(ctx)
	case standing == handover.Moving, standing == handover.Paused && r.mode != handover.All:
		states.forget(kube.KeyOf(r.md))
		return queue.Done(), nil
	case r.cluster == nil && r.md.DeletionTimestamp == nil:
		klog.FromContext(ctx).V(1).Info("Waiting for the Cluster to exist", "cluster", r.md.Spec.ClusterName)
		return queue.Done(), nil
	case standing == handover.Paused, r.cluster != nil && handover.ClusterIsHeld(r.cluster):
		if err := r.object.Edit(ctx, addFinalizer); err != nil {
			return queue.Done(), err
		}
		return queue.Done(), r.editStatus(ctx, func(*deployment) {})
	}

	r.state = states.of(r.md, r.now, r.mode == handover.All)
	if r.md.DeletionTimestamp != nil {
		return queue.Done(), r.reconcileDelete(ctx)
	}
	if !r.mode.StockHasLetGo(r.md.Status.Conditions) {
		return r.waitForStock(), nil
	}
	return r.reconcile(ctx)
}

func addFinalizer(md *deployment) { guard.AddFinalizer(md, clusterv1.MachineDeploymentFinalizer) }

// waitForStock lets stock's last reconcile end. Stock's MachineSets have random
// names, so the API server would not refuse a second one.
func (r *reconciler) waitForStock() queue.Outcome {
	r.state.setsListed = false
	if left := handover.StockPatience - r.now.Sub(r.state.since); left > 0 {
		return queue.After(left)
	}
	r.setWarning("WaitingForStock", handover.WaitingForStock)
	return queue.Done()
}

func (r *reconciler) release(ctx context.Context) error {
	if r.mode != handover.All {
		if err := r.listSets(ctx); err != nil {
			return err
		}
		if r.cluster != nil && !seenByStock(r.cachedSets().owned) {
			return nil
		}
	}
	if err := r.editStatus(ctx, clearOwnStatus); err != nil {
		return err
	}
	return r.object.Edit(ctx, func(md *deployment) { handover.Release(md) })
}

// seenByStock reports whether stock's cache has the latest spec of every
// MachineSet, as the conditions that its MachineSet controller writes show. If
// stock took over before that, it could miss a MachineSet and create a second one.
func seenByStock(sets []*machineSet) bool {
	for _, set := range sets {
		isCurrent := func(c metav1.Condition) bool { return c.ObservedGeneration >= set.Generation }
		if !slices.ContainsFunc(set.Status.Conditions, isCurrent) {
			return false
		}
	}
	return true
}

func clearOwnStatus(md *deployment) { ClearStatus(&md.MachineDeployment) }

// ClearStatus removes the conditions that only tether maintains from a
// MachineDeployment that goes back to stock, which would leave them stale.
func ClearStatus(md *clusterv1.MachineDeployment) {
	meta.RemoveStatusCondition(&md.Status.Conditions, stalledCondition)
}
