package machinedeployment

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// A memo only saves requests and Events. Losing it does no harm.
type memo struct {
	uid types.UID
	// setsListed is whether the cache is known to have every write to the sets
	// that stock made, or that lost its reply.
	setsListed bool
	// warned has the last message of each standing warning.
	warned map[string]string
	since  time.Time
}

// A pass is one sync of one MachineDeployment.
type pass struct {
	*Worker
	*memo
	*guard.Subject[*deployment]
	md *deployment
	// cluster is nil if there is no such Cluster.
	cluster      *clusterv1.Cluster
	clusterOwner guard.ClusterOwner
	now          time.Time
	findings
}

func (w *Worker) sync(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	md, err := w.deployments.Latest(ctx, key)
	if err != nil {
		return queue.Done(), err
	} else if md == nil {
		w.memos.Delete(key)
		return queue.Done(), nil
	}
	p := &pass{Worker: w, md: md, cluster: w.config.Clusters.Get(kube.Key{Namespace: md.Namespace, Name: md.Spec.ClusterName}), now: time.Now()}
	p.Subject, p.clusterOwner = guard.NewSubject(w.deployments, &p.md), guard.ClusterOwner{API: w.config.API, Cluster: p.cluster}

	outcome, err := p.dispatch(ctx)
	if err != nil && p.memo != nil {
		p.setsListed = p.setsListed && kube.LostRace(err)
	}
	if guard.Raced(err) {
		return queue.Busy(), nil
	}
	return outcome, err
}

func (p *pass) dispatch(ctx context.Context) (queue.Outcome, error) {
	standing := p.config.Mode.StandingOf(p.md)
	switch {
	case standing == handover.Stocks:
		return queue.Done(), p.tidyAfterRelease(ctx)
	case standing == handover.Releasing:
		return queue.Done(), p.release(ctx)
	case standing == handover.Moving, standing == handover.Paused && p.config.Mode != handover.All:
		p.memos.Delete(kube.KeyOf(p.md))
		return queue.Done(), nil
	case p.cluster == nil && p.md.DeletionTimestamp == nil:
		klog.FromContext(ctx).V(1).Info("Waiting for the Cluster to exist", "cluster", p.md.Spec.ClusterName)
		return queue.Done(), nil
	case standing == handover.Paused, p.cluster != nil && handover.ClusterIsHeld(p.cluster):
		return queue.Done(), p.rest(ctx)
	}

	p.recall()
	if p.md.DeletionTimestamp != nil {
		return p.finalize(ctx)
	}
	if !p.config.Mode.StockHasLetGo(p.md.Status.Conditions) {
		return p.awaitStock(), nil
	}
	return p.run(ctx)
}

func (p *pass) recall() {
	stored, _ := p.memos.Load(kube.KeyOf(p.md))
	if p.memo, _ = stored.(*memo); p.memo == nil || p.uid != p.md.UID {
		p.memo = &memo{uid: p.md.UID, setsListed: p.config.Mode == handover.All, warned: map[string]string{}, since: p.now}
		p.memos.Store(kube.KeyOf(p.md), p.memo)
	}
}

// rest writes all that a pause allows.
func (p *pass) rest(ctx context.Context) error {
	if err := p.Edit(ctx, addFinalizer); err != nil {
		return err
	}
	return p.editStatus(ctx, func(*deployment) {})
}

func addFinalizer(d *deployment) { guard.AddFinalizer(d, clusterv1.MachineDeploymentFinalizer) }

func (p *pass) listSets(ctx context.Context) error {
	err := p.sets.Refresh(ctx, p.md.Namespace, labels.Set{clusterv1.ClusterNameLabel: p.md.Spec.ClusterName})
	p.setsListed = err == nil
	return err
}

func (p *pass) event(eventType, reason, message string) {
	p.config.Events.Record(p.md, kube.MachineDeployments.Kind, eventType, reason, message)
}

// warn gives an Event when a standing warning appears or changes. An empty message ends it.
func (p *pass) warn(reason, message string) {
	if message != "" && p.warned[reason] != message {
		p.event(corev1.EventTypeWarning, reason, message)
	}
	p.warned[reason] = message
}

// failed gives an Event for an error that a retry may not cure.
func (p *pass) failed(reason string, err error) error {
	if !guard.Raced(err) {
		p.event(corev1.EventTypeWarning, reason, err.Error())
		p.stall = stall{reason, err.Error()}
	}
	return err
}
