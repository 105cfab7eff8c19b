package resourceset

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// unservedRetry is how soon a custom resource follows a CRD that someone else
// installs. It grows for a kind that stays away, as one that was removed does.
const unservedRetry = 5 * time.Second

// leftovers is the part of a shipment that is not recorded as applied.
type leftovers struct {
	workload types.UID
	shipment shipment
}

// serve is the part of a pass that may need the workload cluster. For a
// settled Cluster it sends no request.
func (p *pass) serve(ctx context.Context, binding *addonsv1.ClusterResourceSetBinding) (queue.Outcome, error) {
	for _, e := range p.matching {
		p.catalog.reportOverlap(e, p.key.Name, overlapOf(e, p.matching))
	}
	lacking := p.reportShortfall(binding, report{})
	if len(lacking) == 0 && identityOf(binding).cluster == p.cluster.UID {
		p.unfinished.Delete(p.key)
		return queue.Done(), nil
	}

	var connection *remote.Connection
	err := errNotProvisioned
	if ptr.Deref(p.cluster.Status.Initialization.InfrastructureProvisioned, false) {
		connection, err = p.config.Pool.Acquire(ctx, p.cluster)
	}
	for _, e := range lacking {
		p.report(e, connectionReport(p.cluster, err))
	}
	if errors.Is(err, remote.ErrBusy) {
		return queue.Busy(), nil
	} else if err != nil {
		return queue.Parked(), nil // The pool or the Cluster's status wakes the pass.
	}
	defer connection.Release()
	return p.ship(ctx, binding, connection)
}

// reportShortfall reports the editions that the cluster has as applied, and
// returns the others. It gives those the report short, unless that is zero.
func (p *pass) reportShortfall(binding *addonsv1.ClusterResourceSetBinding, short report) (lacking []*edition) {
	if len(p.matching) == 0 {
		return nil
	}
	due := pack(binding, p.matching, p.leftovers().shipment)
	// After a move, a restore or a rebuild, only the cluster can say which it was.
	recorded := identityOf(binding).cluster
	inDoubt := recorded != "" && recorded != p.cluster.UID
	for _, e := range p.matching {
		if !inDoubt && len(due.of(e)) == 0 {
			p.report(e, report{state: applied})
			continue
		}
		if lacking = append(lacking, e); short.state != unmatched {
			p.report(e, short)
		}
	}
	return lacking
}

var errNotProvisioned = errors.New("its infrastructure is not provisioned yet")

// connectionReport says how a cluster that lacks something stands, given the
// result of asking for its connection.
func connectionReport(cluster *clusterv1.Cluster, err error) report {
	if errors.Is(err, errNotProvisioned) {
		return report{state: waiting, why: fault{text: err.Error()}}
	}
	dial, ok := errors.AsType[*remote.NotConnectedError](err)
	if !ok || dial.Cause == nil {
		return report{state: delivering}
	}
	why := faultf(notConnected, "cannot connect: %s", excerpt(dial.Cause.Error()))
	provisioning := !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false) || errors.Is(err, remote.ErrStarting)
	if provisioning && !errors.Is(err, remote.ErrKubeconfigRefused) {
		return report{state: waiting, why: why}
	}
	return report{state: failed, why: why}
}

func (p *pass) leftovers() leftovers {
	stored, _ := p.unfinished.Load(p.key)
	last, _ := stored.(leftovers)
	return last
}

// ship sends what is due, and then records it.
func (p *pass) ship(ctx context.Context, binding *addonsv1.ClusterResourceSetBinding, connection *remote.Connection) (queue.Outcome, error) {
	who := identity{cluster: p.cluster.UID, workload: connection.Identity}
	binding = kube.Copy(binding)
	identify(binding, who, p.member)
	last := p.leftovers()
	if last.workload != who.workload {
		last.shipment = nil
	}
	due := pack(binding, p.matching, last.shipment)
	// Stored first, so that what is sent is not sent again if the record fails.
	p.unfinished.Store(p.key, leftovers{workload: who.workload, shipment: due})

	courier := courier{connection: connection, matching: p.matching, mayWrite: p.clusterStands}
	queue.Wait(ctx, func(ctx context.Context) { courier.deliver(ctx, due) })
	if courier.broken != nil {
		connection.Retire()
	}

	_, err := p.writeBinding(ctx, func(binding *addonsv1.ClusterResourceSetBinding) {
		identify(binding, who, p.member)
		record(binding, due.receipts(), metav1.Now())
	})
	if err != nil {
		return p.bindingFailed(err)
	}
	left := slices.DeleteFunc(slices.Clone(due), (*parcel).complete)
	klog.FromContext(ctx).V(2).Info("Recorded a delivery", "applied", len(due)-len(left), "left", len(left))
	return p.conclude(leftovers{workload: who.workload, shipment: left}, courier.broken)
}

// conclude reports on each edition, and decides when to try again.
func (p *pass) conclude(left leftovers, broken error) (queue.Outcome, error) {
	for _, e := range p.matching {
		p.report(e, shipmentReport(left.shipment.of(e), broken))
	}
	if len(left.shipment) == 0 {
		p.unfinished.Delete(p.key)
		return queue.Done(), nil
	}
	p.unfinished.Store(p.key, left)

	unsent := left.shipment.unsent()
	unserved := slices.IndexFunc(unsent, func(it *item) bool { return meta.IsNoMatchError(it.err) })
	switch {
	case broken == nil && slices.ContainsFunc(unsent, func(it *item) bool { return it.err == nil }):
		return queue.Busy(), nil // The attempt was interrupted.
	case broken == nil && unserved >= 0:
		return queue.After(min(max(unservedRetry, time.Since(unsent[unserved].failingSince)/20), time.Minute)), nil
	}
	// A new error: the cluster's own may quote a Secret.
	return queue.Done(), errors.New(left.shipment.failures())
}

// shipmentReport says how a cluster stands with an edition, given what is left of it.
func shipmentReport(left shipment, broken error) report {
	switch failures := left.failures(); {
	case len(left) == 0:
		return report{state: applied}
	case failures != "":
		return report{state: failed, why: fault{cause: applyFailed, text: failures}}
	case broken != nil:
		return report{state: waiting, why: fault{text: "another set's object is in the way: " + explain(broken, true)}}
	}
	return report{state: delivering}
}
