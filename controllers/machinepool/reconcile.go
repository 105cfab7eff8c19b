package machinepool

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// firstStatusDelay is how long after its creation a pool's status may wait for
// the connection to the workload cluster.
const firstStatusDelay = 15 * time.Second

// A reconciler is the state of one reconcile of one MachinePool.
type reconciler struct {
	worker *Worker
	// subject writes the pool, and replaces pool with the result of each write.
	subject *guard.Subject[*clusterv1.MachinePool]
	pool    *clusterv1.MachinePool
	// cluster is nil only while a pool whose Cluster is gone is being deleted.
	cluster      *clusterv1.Cluster
	clusterOwner guard.ClusterOwner
	now          time.Time
}

func (w *Worker) reconcile(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	latest, err := w.pools.Latest(ctx, key)
	if latest == nil {
		if err == nil {
			w.forget(key)
		}
		return queue.Done(), err
	}
	r := &reconciler{worker: w, pool: latest, cluster: w.config.Clusters.Get(clusterKey(latest)), now: time.Now()}
	r.subject = guard.NewSubject(w.pools, &r.pool)
	r.clusterOwner = guard.ClusterOwner{API: w.config.API, Cluster: r.cluster}
	outcome, err := r.dispatch(ctx)
	if guard.Raced(err) {
		return queue.Busy(), nil
	}
	return outcome, err
}

func clusterKey(pool *clusterv1.MachinePool) kube.Key {
	return kube.Key{Namespace: pool.Namespace, Name: pool.Spec.ClusterName}
}

// forget ends the Node watch, if this pool was its last user.
func (w *Worker) forget(key kube.Key) {
	if cluster, was := w.running.LoadAndDelete(key); was {
		w.nodes.Leave(cluster.(kube.Key), key.Name)
	}
}

func (r *reconciler) dispatch(ctx context.Context) (queue.Outcome, error) {
	w := r.worker
	key := kube.KeyOf(r.pool)
	last, _ := w.running.Load(key)
	switch standing := w.config.Mode.StandingOf(r.pool); {
	case standing == handover.Releasing, standing == handover.Stocks && hasOwnStatus(r.pool):
		return queue.Done(), r.release(ctx)
	case standing == handover.Stocks, standing == handover.Moving, standing == handover.Paused && w.config.Mode != handover.All,
		r.cluster == nil && r.pool.DeletionTimestamp == nil:
		w.forget(key)
		return queue.Done(), nil
	case standing == handover.Paused, r.cluster != nil && handover.ClusterIsHeld(r.cluster):
		w.nodes.Leave(clusterKey(r.pool), key.Name)
		if err := r.subject.Edit(ctx, addFinalizer); err != nil {
			return queue.Done(), err
		}
		return queue.Done(), r.editStatus(ctx, func(*clusterv1.MachinePool) {})
	}

	if last != clusterKey(r.pool) {
		w.forget(key)
		w.running.Store(key, clusterKey(r.pool))
		if warning := handover.AutoscalerWarning(r.pool); warning != "" && handover.IsHandedOver(r.pool) {
			r.event(corev1.EventTypeWarning, "AutoscalerIgnores", warning)
		}
	}
	if r.pool.DeletionTimestamp != nil {
		if !slices.Contains(r.pool.Finalizers, clusterv1.MachinePoolFinalizer) {
			return queue.Done(), nil
		}
		finished, outcome, err := r.reconcileDelete(ctx)
		if !finished {
			return outcome, err
		}
		return queue.Done(), r.subject.Edit(ctx, func(pool *clusterv1.MachinePool) { guard.RemoveFinalizer(pool, clusterv1.MachinePoolFinalizer) })
	}
	return r.reconcileNormal(ctx)
}

func addFinalizer(pool *clusterv1.MachinePool) {
	guard.AddFinalizer(pool, clusterv1.MachinePoolFinalizer)
}

// release also covers an annotation that was simply removed.
func (r *reconciler) release(ctx context.Context) error {
	if err := r.subject.EditStatus(ctx, ClearStatus); err != nil {
		return err
	}
	r.worker.forget(kube.KeyOf(r.pool))
	return r.subject.Edit(ctx, func(pool *clusterv1.MachinePool) { handover.Release(pool) })
}

// reconcileNormal reconciles a pool that tether manages, and that is neither paused nor being deleted.
func (r *reconciler) reconcileNormal(ctx context.Context) (queue.Outcome, error) {
	config, err := r.resolve(ctx, r.pool.Spec.Template.Spec.Bootstrap.ConfigRef, fromCache)
	if err != nil {
		return queue.Done(), err
	}
	infra, err := r.resolve(ctx, r.pool.Spec.Template.Spec.InfrastructureRef, fromCache)
	if err != nil {
		return queue.Done(), err
	}
	if err := r.updateMetadataAndSpec(ctx, config, infra); err != nil {
		return queue.Done(), err
	}

	// These steps are independent, so one that fails stops neither the others nor the status.
	configErr := r.adopt(ctx, config)
	infraErr := r.adopt(ctx, infra)
	access := r.accessNodes(ctx)
	machines, machinesErr := r.reconcileMachines(ctx, infra, access.view)
	nodes, nodesErr := r.reconcileNodes(ctx, infra, access.view)
	err = firstFailure(configErr, infraErr, machinesErr, nodesErr)
	if guard.Raced(err) {
		return queue.Done(), err
	}

	if outcome, postponed := postponeFirstStatus(r.pool, access, r.now); postponed && err == nil {
		return outcome, nil
	}

	statusErr := r.updateStatus(ctx, observedState{
		config:       config,
		infra:        infra,
		nodes:        nodes,
		nodesFailure: access.failure,
		connecting:   access.connecting(),
		machines:     machines,
		reconciled:   err == nil && config.reason == "" && infra.reason == "",
	})
	return access.outcome, firstFailure(err, statusErr)
}

// postponeFirstStatus lets a new pool's status wait for the connection, so that it takes one write and not two.
func postponeFirstStatus(pool *clusterv1.MachinePool, access nodeAccess, now time.Time) (_ queue.Outcome, postponed bool) {
	age := now.Sub(pool.CreationTimestamp.Time).Abs() // The server's clock may be ahead.
	switch {
	case !access.connecting() || age >= firstStatusDelay:
		return queue.Done(), false
	case access.outcome == queue.Busy():
		// A dial wakes the pool when it ends, but nothing does when a lock is released.
		return queue.Busy(), true
	}
	return queue.After(firstStatusDelay - age), true
}

// firstFailure returns the first error, and prefers a real failure to a lost
// race. Joining them would get the failure retried like a race, unreported.
func firstFailure(errs ...error) error {
	var race error
	for _, err := range errs {
		switch {
		case guard.Raced(err):
			race = err
		case err != nil:
			return err
		}
	}
	return race
}

// updateMetadataAndSpec sets the pool's owner, its label, and the fields of its
// spec that come from the provider, in one patch.
func (r *reconciler) updateMetadataAndSpec(ctx context.Context, config, infra resolvedRef) error {
	owned := r.pool.ObjectMeta
	hasInstances := len(r.pool.Spec.ProviderIDList) > 0
	if err := r.clusterOwner.Own(ctx, &owned, hasInstances); err != nil {
		return err
	}
	return r.subject.Edit(ctx, func(pool *clusterv1.MachinePool) {
		addFinalizer(pool)
		pool.OwnerReferences = owned.OwnerReferences
		metav1.SetMetaDataLabel(&pool.ObjectMeta, clusterv1.ClusterNameLabel, pool.Spec.ClusterName)
		copyProviderFields(pool, config, infra)
	})
}

func (r *reconciler) updateStatus(ctx context.Context, state observedState) error {
	before := r.pool.Status
	r.logNodesFailure(ctx, state.nodesFailure)
	if err := r.editStatus(ctx, func(pool *clusterv1.MachinePool) { setStatus(pool, state, r.now) }); err != nil {
		return err
	}
	after := r.pool.Status
	if !slices.Equal(before.NodeRefs, after.NodeRefs) {
		r.event(corev1.EventTypeNormal, "SuccessfulSetNodeRefs", fmt.Sprintf("Updated status.nodeRefs, which now has %d Nodes", len(after.NodeRefs)))
	}
	// No event marks the moment at which a Node has been ready for minReadySeconds.
	if state.nodes != nil && !state.nodes.nextAvailable.IsZero() {
		r.requeueAfter(time.Until(state.nodes.nextAvailable))
	}
	return nil
}

// logNodesFailure logs why the Nodes cannot be watched, unless the status already
// says so. The pool is reconciled after every failed attempt, which would fill the log.
func (r *reconciler) logNodesFailure(ctx context.Context, failure string) {
	available := meta.FindStatusCondition(r.pool.Status.Conditions, clusterv1.AvailableCondition)
	alreadyReported := available != nil && available.Message == failure
	if failure != "" && !alreadyReported {
		klog.FromContext(ctx).Info("The availability of the pool is unknown", "cause", failure)
	}
}

func (r *reconciler) editStatus(ctx context.Context, change func(*clusterv1.MachinePool)) error {
	return r.subject.EditStatus(ctx, func(pool *clusterv1.MachinePool) {
		change(pool)
		if paused, ours := r.worker.config.Mode.PausedCondition(pool, r.cluster, kube.MachinePools.Kind.Kind); ours {
			status.Set(&pool.Status.Conditions, pool.Generation, metav1.NewTime(r.now), paused)
		}
	})
}

// requeueAfter sets a timer that holds whatever the outcome of this reconcile is.
func (r *reconciler) requeueAfter(delay time.Duration) {
	r.worker.queue.AddAfter(kube.KeyOf(r.pool), queue.Bulk, delay)
}

func (r *reconciler) event(eventType, reason, message string) {
	r.worker.config.Events.Record(r.pool, kube.MachinePools.Kind, eventType, reason, message)
}
