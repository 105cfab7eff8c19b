package resourceset

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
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
	all := p.plan(binding, p.leftovers().shipment)
	if !slices.ContainsFunc(all, (*errand).needsConnection) && identityOf(binding).cluster == p.cluster.UID {
		p.keep(p.leftovers().workload, all)
		return p.stand(ctx, all, report{}, queue.Done())
	}

	var connection *remote.Connection
	err := errNotProvisioned
	if ptr.Deref(p.cluster.Status.Initialization.InfrastructureProvisioned, false) {
		connection, err = p.config.Pool.Acquire(ctx, p.cluster)
	}
	if errors.Is(err, remote.ErrBusy) {
		return queue.Busy(), nil
	} else if err != nil {
		// The pool or the Cluster's status wakes the pass.
		return p.stand(ctx, all, connectionReport(p.cluster, err), queue.Parked())
	}
	for _, e := range all {
		if e.owed && e.hold == "" {
			p.report(e.edition, report{state: delivering})
		}
	}
	return p.ship(ctx, binding, connection)
}

func (p *pass) plan(binding *addonsv1.ClusterResourceSetBinding, unfinished shipment) errands {
	all := plan(p.key.Name, binding, p.matching, unfinished, p.directory(p.key.Namespace), time.Now())
	// After a move, a restore or a rebuild, only the cluster can say which it was.
	if recorded := identityOf(binding).cluster; len(all) > 0 && recorded != "" && recorded != p.cluster.UID {
		for _, e := range all {
			e.owed = true
		}
	}
	for _, e := range all {
		if e.hold == "" {
			e.hold = p.stoppedDependency(e, binding)
		}
	}
	return all
}

// stand ends a pass that sends nothing.
func (p *pass) stand(ctx context.Context, all errands, short report, outcome queue.Outcome) (queue.Outcome, error) {
	for _, e := range all {
		e.stand(short)
	}
	if notes, changed := all.notes(metav1.Now()); changed {
		if _, err := p.writeBinding(ctx, func(binding *addonsv1.ClusterResourceSetBinding) { amendNotes(binding, notes) }); err != nil {
			return p.bindingFailed(err)
		}
	}
	p.conclude(all, short.state == waiting || short.state == failed)
	return outcome, nil
}

// standPaused ends a pass that may write nothing at all.
func (p *pass) standPaused(binding *addonsv1.ClusterResourceSetBinding, why string) {
	all := p.plan(binding, p.leftovers().shipment)
	for _, e := range all {
		e.hold, e.paused, e.inspects = why, true, false
		e.stand(report{})
	}
	p.conclude(all, true)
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

// keep remembers the errands' parcels for the next pass.
func (p *pass) keep(workload types.UID, all errands) (kept shipment) {
	if kept = all.parcels(func(*errand) bool { return true }); len(kept) == 0 {
		p.unfinished.Delete(p.key)
	} else {
		p.unfinished.Store(p.key, leftovers{workload: workload, shipment: kept})
	}
	return kept
}

// ship sends what is due, releases the connection, and then records what it sent.
func (p *pass) ship(ctx context.Context, binding *addonsv1.ClusterResourceSetBinding, connection *remote.Connection) (queue.Outcome, error) {
	release := sync.OnceFunc(connection.Release)
	defer release()
	who := identity{cluster: p.cluster.UID, workload: connection.Identity}
	binding = kube.Copy(binding)
	identify(binding, who, p.member)
	last := p.leftovers()
	if last.workload != who.workload {
		last.shipment = nil
	}
	all := p.plan(binding, last.shipment)
	// A cluster that went away before an edit must not count against it.
	if slices.ContainsFunc(all, (*errand).startsTrial) {
		if queue.Wait(ctx, connection.Verify); connection.Retired() {
			return queue.Busy(), nil
		}
	}
	for _, e := range all {
		e.load(p.key.Name, p.matching, time.Now())
	}
	// Kept first, so that what is sent is not sent again if the record fails.
	p.keep(who.workload, all)

	courier := courier{connection: connection, matching: p.matching, mayWrite: p.clusterStands, selecting: p.selecting}
	queue.Wait(ctx, func(ctx context.Context) {
		if courier.run(ctx, all); courier.broken != nil {
			connection.Retire()
		}
		release()
	})

	now, receipts := metav1.Now(), all.parcels((*errand).sends).receipts()
	for _, e := range all {
		e.finish(courier.broken, now)
	}
	notes, _ := all.notes(now)
	_, err := p.writeBinding(ctx, func(binding *addonsv1.ClusterResourceSetBinding) {
		identify(binding, who, p.member)
		record(binding, receipts, now)
		amendNotes(binding, notes)
	})
	if err != nil {
		return p.bindingFailed(err)
	}
	left := p.keep(who.workload, all)
	klog.FromContext(ctx).V(2).Info("Recorded a delivery", "sources", len(receipts), "left", len(left))
	p.conclude(all, false)
	return retryOf(all, courier.broken)
}

// conclude enters the errands' reports, and sets the timers that they need.
func (p *pass) conclude(all errands, outOfReach bool) {
	now := time.Now()
	for _, e := range all {
		p.report(e.edition, e.report)
		if e.rollout != nil && e.released {
			p.catalog.reportTrial(e.edition, p.key.Name, e.judgeTrial(outOfReach, now))
		}
		if justSent := e.rollout != nil && e.owed && e.report.state == applied; justSent || e.inspects && e.inspection.result == trialPending {
			p.clusterQueue.AddAfter(p.key, queue.Bulk, e.untilInspection(now))
		}
		if e.resync > 0 {
			p.clusterQueue.AddAfter(p.key, queue.Bulk, e.untilResync(p.key.Name, now))
		}
	}
}

// retryOf decides when to try again what is left of some errands.
func retryOf(all errands, broken error) (queue.Outcome, error) {
	var failures []string
	for _, e := range all {
		if e.sends() && e.report.state == failed {
			failures = append(failures, e.report.why.text)
		}
	}
	left := all.parcels((*errand).sends)
	unsent := all.parcels(func(e *errand) bool {
		return e.sends() && (e.inventoryErr == nil || errors.Is(e.inventoryErr, errNotYet))
	}).unsent()
	unserved := slices.IndexFunc(unsent, func(it *item) bool { return meta.IsNoMatchError(it.err) })
	switch {
	case broken != nil && len(failures) == 0:
		return queue.Done(), errors.New(remote.Explain(broken))
	case broken == nil && slices.ContainsFunc(unsent, func(it *item) bool { return it.err == nil }):
		return queue.Busy(), nil // The attempt was interrupted.
	case broken == nil && unserved >= 0:
		return queue.After(min(max(unservedRetry, time.Since(unsent[unserved].failingSince)/20), time.Minute)), nil
	case len(failures) > 0:
		// A new error: the cluster's own may quote a Secret.
		return queue.Done(), errors.New(strings.Join(failures, "; "))
	case len(left) > 0:
		return queue.After(pruneGrace / 3), nil
	}
	return queue.Done(), nil
}
