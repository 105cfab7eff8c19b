package resourceset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/record"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/selector"
	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// uninstall removes the sets that set_uninstall.go has released from the Cluster.
func (p *pass) uninstall(ctx context.Context) (outcome queue.Outcome, firstErr error) {
	outcome = queue.Done()
	for _, set := range p.leaving {
		if !p.isLeaving(set) {
			continue
		}
		if retryAt := set.Uninstalls.Get(p.key).Attempt.RetryAt; time.Now().Before(retryAt) {
			p.worker.clusterQueue.AddAfter(p.key, queue.Bulk, time.Until(retryAt))
			continue
		}
		if dependant := p.leavingDependantOf(set); dependant != "" {
			// The removal of that set's entry brings the next pass at once. Its giving up does not.
			p.worker.clusterQueue.AddAfter(p.key, queue.Bulk, pausedRecheck)
			firstErr = cmp.Or(firstErr, p.reportUninstall(ctx, set, fleet.WaitingFor("the set "+dependant+" comes after it, and is uninstalled first"), false))
			continue
		}

		connection, err := p.connect(ctx)
		switch {
		case errors.Is(err, remote.ErrBusy):
			return queue.Busy(), firstErr
		case err != nil:
			// The pool, or a change to the Cluster's status, enqueues the Cluster again.
			report := record.NotConnected(p.cluster, err).Report()
			outcome, err = queue.Parked(), p.reportUninstall(ctx, set, report, report.State != fleet.Delivering)
		default:
			err = p.uninstallOver(ctx, connection, set)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return outcome, firstErr
}

// isLeaving asks the caches again, since a pass may last half a minute.
func (p *pass) isLeaving(set *registry.Set) bool {
	w := p.worker
	selects := w.selects(set.ResolvedSet, w.config.Clusters.Get(p.key))
	return !set.IsSuperseded() && set.Uninstalls.Get(p.key).Released && set.IsSameVersion(w.sets.Get(set.Key())) &&
		p.stored.IsToBeUninstalled(set.SeenFrom(p.key.Namespace), p.cluster, selects)
}

// isLeavingToo is for another set, which may be nil. It goes by what is stored, since that
// set may be paused, or not yet reconciled after a restart.
func (p *pass) isLeavingToo(other *addonsv1.ClusterResourceSet) bool {
	w := p.worker
	if other == nil || binding.MemberOf(w.config.Mode, other).Role == binding.RunByStock {
		return false
	}
	if p.stored.HasEntry(desired.NameIn(p.key.Namespace, kube.KeyOf(other))) {
		return p.awaitsUninstall(other)
	}
	// After a foreground deletion there may be no entry whose removal shows that the set is done here.
	published := w.registry.Get(kube.KeyOf(other))
	isDone := !slices.Contains(other.Finalizers, addonsv1.ClusterResourceSetFinalizer) || published != nil && published.Uninstalls.Get(p.key).Done
	return !isDone && p.awaitsUninstall(other)
}

// leavingDependantOf reverses tether/after: a set's custom resources may need the other's controller to go.
func (p *pass) leavingDependantOf(set *registry.Set) string {
	w := p.worker
	dependants := w.setsByDependency(set.Set.Namespace, set.Set.Name)
	for _, namespace := range append([]string{p.key.Namespace}, w.config.Fleet.namespaces()...) {
		dependants = append(dependants, w.setsByDependency(namespace, set.Key().String())...)
	}
	var names []string
	for _, other := range dependants {
		if p.isLeavingToo(other) && !desired.IsInCycle(other, w.lookupIn(other.Namespace)) {
			names = append(names, desired.NameIn(p.key.Namespace, kube.KeyOf(other)))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return slices.Min(names)
}

func (p *pass) uninstallOver(ctx context.Context, connection *remote.Connection, set *registry.Set) error {
	release := sync.OnceFunc(connection.Release)
	defer release()
	preempted, done := p.beginFlight()
	defer done()

	seen := set.SeenFrom(p.key.Namespace)
	// The waves have gone on without this cluster. After an outage, all that were passed over would go at once.
	if set.Uninstalls.Get(p.key).Unreachable && !p.stored.Note(seen.Name()).Uninstalling && set.Options.Waves.HasWaves() {
		set.Uninstalls.Update(p.key, func(d *registry.UninstallProgress) { *d = registry.UninstallProgress{Since: d.Since} })
		p.worker.setQueue.Add(set.Key(), queue.Bulk)
		return nil
	}
	if err := p.confirmLeaving(ctx, set); guard.IsLostRace(err) {
		return err
	} else if err != nil {
		cause := problem.Problem{Cause: problem.ApplyFailed, Message: "cannot confirm that it is to be uninstalled: " + problem.Explain(err, false)}
		return errors.Join(err, p.reportUninstall(ctx, set, fleet.Report{State: fleet.Failed, Problem: cause}, false))
	}
	// Whatever the cluster behind this kubeconfig holds, it did not come through this Cluster.
	if p.stored.IdentityOf(seen.Name()).IsReplacedBy(binding.Identity{Cluster: p.cluster.UID, Workload: connection.Identity}) {
		return p.finishUninstall(ctx, set, "Nothing is removed from Cluster "+set.ClusterName(p.key)+": it is no longer the workload cluster that got the set")
	}
	match := binding.MatchOf(set.Set, p.cluster)
	if _, err := p.writeBinding(ctx, func(b *binding.Binding) { b.MarkUninstalling(seen.Name(), match, p.selecting) }); err != nil {
		return err
	}
	planned := p.plan(ctx, p.stored, "")
	removal := applier.Removal{Set: seen, Inventories: []desired.Inventory{seen.Inventory()}, HeldEdit: planned.HeldEdit, IsWanted: func() bool { return p.isLeaving(set) }}
	for _, namespace := range p.stored.Note(seen.Name()).InventoryNamespaces() {
		if namespace != seen.Options.InventoryNamespace {
			removal.Inventories = append(removal.Inventories, seen.InventoryIn(namespace))
		}
	}
	for o := range desired.Resolve(desired.Inputs{Sets: []*desired.ResolvedSet{set.For(p.target(ctx, p.cluster))}}).Objects() {
		removal.Order = append(removal.Order, o.ID)
	}
	sender := p.newApplier(preempted, connection, func(ctx context.Context) applier.Needs {
		return p.latestNeeds(ctx, p.stored, planned, p.notYetUninstalled(ctx, seen.Name())...)
	})
	attempt := set.Uninstalls.Get(p.key).Attempt
	queue.Wait(ctx, func(ctx context.Context) {
		sender.Uninstall(ctx, removal, &attempt)
		release()
	})

	if attempt.Done {
		return p.finishUninstall(ctx, set, "The set's objects are removed from Cluster "+set.ClusterName(p.key))
	}
	set.Uninstalls.Update(p.key, func(d *registry.UninstallProgress) { d.Attempt = attempt })
	p.worker.clusterQueue.AddAfter(p.key, queue.Bulk, time.Until(attempt.RetryAt))
	return p.reportUninstall(ctx, set, record.OfUninstall(&attempt), false)
}

// notYetUninstalled returns the sets that are leaving too, and still wait for their turn. They
// may yet match again, so an object that they share passes to them.
func (p *pass) notYetUninstalled(ctx context.Context, name string) (variants []*desired.ResolvedSet) {
	w := p.worker
	for _, other := range p.stored.SetNames() {
		key := desired.KeyIn(p.key.Namespace, other)
		if other == name || p.stored.Note(other).Uninstalling || !p.isLeavingToo(w.sets.Get(key)) {
			continue
		}
		// An error is among the set's problems, which hold back the removal.
		if resolved, _ := w.resolveFromCache(ctx, key); resolved != nil {
			variants = append(variants, resolved.For(p.target(ctx, p.cluster)))
		} else if deleting := w.registry.Get(key); deleting != nil {
			// Its sources may have been deleted with it. It cannot match again, so that holds nothing back.
			if variant := deleting.For(p.target(ctx, p.cluster)); variant.Prunes() {
				variants = append(variants, variant)
			}
		}
	}
	return variants
}

// confirmLeaving asks the server, since a watch that has stalled looks the same as a label that stays away.
func (p *pass) confirmLeaving(ctx context.Context, set *registry.Set) error {
	w := p.worker
	cluster, err := kube.NewClient(w.config.API, kube.Clusters).Get(ctx, p.key)
	if err != nil {
		return err
	}
	if cluster == nil || cluster.UID != p.cluster.UID || cluster.DeletionTimestamp != nil || handover.ClusterIsPaused(cluster) || !maps.Equal(cluster.Labels, p.cluster.Labels) {
		return errClusterChanged
	}
	live, err := kube.NewClient(w.config.API, kube.ResourceSets).Get(ctx, set.Key())
	if err != nil {
		return err
	}
	var namespaceLabels labels.Labels
	if p.key.Namespace != set.Set.Namespace {
		namespace, err := kube.NewClient(w.config.API, selector.Namespaces).Get(ctx, kube.Key{Name: p.key.Namespace})
		if namespace == nil || namespace.DeletionTimestamp != nil {
			return cmp.Or(err, errClusterChanged)
		}
		namespaceLabels = labels.Set(namespace.Labels)
	}
	matchesAgain := set.Set.DeletionTimestamp == nil && set.Selects(cluster, namespaceLabels)
	if matchesAgain || !set.IsSameVersion(live) || handover.StateOf(w.config.Mode, live) != handover.Managed {
		return fmt.Errorf("the set or the Namespace has changed: %w", guard.ErrStaleCache)
	}
	return nil
}

func (p *pass) finishUninstall(ctx context.Context, set *registry.Set, message string) error {
	p.uninstalled = append(p.uninstalled, set)
	if _, err := p.writeBinding(ctx, func(*binding.Binding) {}); err != nil {
		return err
	}
	set.Uninstalls.Update(p.key, func(d *registry.UninstallProgress) { d.Done = true })
	klog.FromContext(ctx).Info("Uninstalled a set", "set", set.SeenFrom(p.key.Namespace).Name())
	p.worker.event(set.Set, corev1.EventTypeNormal, "Uninstalled", message)
	p.worker.setQueue.AddAfter(set.Key(), queue.Bulk, deletionPace)
	return nil
}

func (p *pass) reportUninstall(ctx context.Context, set *registry.Set, report fleet.Report, unreachable bool) error {
	name := set.SeenFrom(p.key.Namespace).Name()
	if last := set.Uninstalls.Get(p.key); last.Report != report && report.State != fleet.Delivering {
		set.Uninstalls.Update(p.key, func(d *registry.UninstallProgress) { d.Report, d.Unreachable = report, unreachable })
		p.worker.setQueue.AddAfter(set.Key(), queue.Bulk, deletionPace)
	}
	_, err := p.writeBinding(ctx, func(b *binding.Binding) {
		b.SetNote(name, record.WithUninstallReport(b.Note(name), report, metav1.Now()))
	})
	return err
}
