package machinepool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const firstStatusPatience = 15 * time.Second

// A pass is one sync of one MachinePool.
type pass struct {
	*Worker
	*guard.Subject[*pool]
	pool *pool
	// cluster is nil if there is no such Cluster.
	cluster      *clusterv1.Cluster
	clusterOwner guard.ClusterOwner
	now          time.Time
}

func (w *Worker) sync(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	latest, err := w.pools.Latest(ctx, key)
	if latest == nil {
		if err == nil {
			w.forget(key)
		}
		return queue.Done(), err
	}
	p := &pass{Worker: w, pool: latest, cluster: w.config.Clusters.Get(clusterKey(latest)), now: time.Now()}
	p.Subject, p.clusterOwner = guard.NewSubject(w.pools, &p.pool), guard.ClusterOwner{API: w.config.API, Cluster: p.cluster}
	outcome, err := p.dispatch(ctx)
	if guard.Raced(err) {
		return queue.Busy(), nil
	}
	return outcome, err
}

func clusterKey(p *pool) kube.Key { return kube.Key{Namespace: p.Namespace, Name: p.Spec.ClusterName} }

// forget lets the Node watch go, if this pool was its last user.
func (w *Worker) forget(key kube.Key) {
	if cluster, was := w.running.LoadAndDelete(key); was {
		w.nodes.Leave(cluster.(kube.Key), key.Name)
	}
}

func (p *pass) dispatch(ctx context.Context) (queue.Outcome, error) {
	key := kube.KeyOf(p.pool)
	last, _ := p.running.Load(key)
	switch standing := p.config.Mode.StandingOf(p.pool); {
	case standing == handover.Releasing, standing == handover.Stocks && hasOwnStatus(p.pool):
		return queue.Done(), p.release(ctx)
	case standing == handover.Stocks, standing == handover.Moving, standing == handover.Paused && p.config.Mode != handover.All,
		p.cluster == nil && p.pool.DeletionTimestamp == nil:
		p.forget(key)
		return queue.Done(), nil
	case standing == handover.Paused, p.cluster != nil && handover.ClusterIsHeld(p.cluster):
		p.nodes.Leave(clusterKey(p.pool), key.Name)
		if err := p.Edit(ctx, addFinalizer); err != nil {
			return queue.Done(), err
		}
		return queue.Done(), p.editStatus(ctx, func(*pool) {})
	}

	if last != clusterKey(p.pool) {
		p.forget(key)
		p.running.Store(key, clusterKey(p.pool))
		if warning := handover.AutoscalerWarning(p.pool); warning != "" && handover.IsHandedOver(p.pool) {
			p.event(corev1.EventTypeWarning, "AutoscalerIgnores", warning)
		}
	}
	if p.pool.DeletionTimestamp != nil {
		return p.finalize(ctx)
	}
	return p.run(ctx)
}

func addFinalizer(p *pool) { guard.AddFinalizer(p, clusterv1.MachinePoolFinalizer) }

// release also covers an annotation that was simply removed.
func (p *pass) release(ctx context.Context) error {
	if err := p.EditStatus(ctx, ClearStatus); err != nil {
		return err
	}
	p.forget(kube.KeyOf(p.pool))
	return p.Edit(ctx, func(pool *pool) { handover.Release(pool) })
}

// run is the pass over a pool that is tether's, unpaused and not being deleted.
func (p *pass) run(ctx context.Context) (queue.Outcome, error) {
	var f findings
	var configErr, infraErr error
	f.config, configErr = p.read(ctx, p.pool.Spec.Template.Spec.Bootstrap.ConfigRef, false)
	f.infra, infraErr = p.read(ctx, p.pool.Spec.Template.Spec.InfrastructureRef, false)
	owners := p.pool.ObjectMeta
	if err := cmp.Or(configErr, infraErr, p.clusterOwner.Own(ctx, &owners, len(p.pool.Spec.ProviderIDList) > 0)); err != nil {
		return queue.Done(), err
	}
	if err := p.Edit(ctx, func(pool *pool) {
		addFinalizer(pool)
		pool.OwnerReferences = owners.OwnerReferences
		metav1.SetMetaDataLabel(&pool.ObjectMeta, clusterv1.ClusterNameLabel, pool.Spec.ClusterName)
		follow(pool, f.config, f.infra)
	}); err != nil {
		return queue.Done(), err
	}

	// No step's failure stops the next.
	err := cmp.Or(p.own(ctx, f.config), p.own(ctx, f.infra))
	view, outcome := p.view(ctx, &f)
	err = cmp.Or(err, p.keepMachines(ctx, &f, view), p.keepNodes(ctx, &f, view))
	if guard.Raced(err) {
		return queue.Done(), err
	}
	// A new pool's first status waits for a dial that is under way, and so takes one write.
	if age := p.now.Sub(p.pool.CreationTimestamp.Time).Abs(); err == nil && view == nil && f.disconnected == "" && age < firstStatusPatience {
		return queue.After(firstStatusPatience - age), nil
	}
	f.converged = err == nil && f.config.reason == "" && f.infra.reason == ""
	return outcome, cmp.Or(err, p.report(ctx, f))
}

func (p *pass) report(ctx context.Context, f findings) error {
	before := p.pool.Status.NodeRefs
	if err := p.editStatus(ctx, func(pool *pool) { f.writeTo(pool, p.now) }); err != nil {
		return err
	}
	if after := p.pool.Status.NodeRefs; !slices.Equal(before, after) {
		p.event(corev1.EventTypeNormal, "SuccessfulSetNodeRefs", fmt.Sprintf("The pool has %d Nodes", len(after)))
	}
	if f.census != nil && !f.census.nextAvailable.IsZero() {
		p.queue.AddAfter(kube.KeyOf(p.pool), queue.Bulk, time.Until(f.census.nextAvailable))
	}
	return nil
}

func (p *pass) editStatus(ctx context.Context, change func(*pool)) error {
	return p.EditStatus(ctx, func(pool *pool) {
		change(pool)
		if paused, ours := p.config.Mode.PausedCondition(pool, p.cluster, kube.MachinePools.Kind.Kind); ours {
			status.Set(&pool.Status.Conditions, pool.Generation, metav1.NewTime(p.now), paused)
		}
	})
}

func (p *pass) event(eventType, reason, message string) {
	p.config.Events.Record(p.pool, kube.MachinePools.Kind, eventType, reason, message)
}
