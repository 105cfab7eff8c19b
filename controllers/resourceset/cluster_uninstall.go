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

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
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
		name := set.SeenFrom(p.key.Namespace).Name()
		if !p.isLeaving(set) {
			continue
		}
		if retryAt := set.Uninstalls.Get(p.key).Attempt.RetryAt; time.Now().Before(retryAt) {
			p.worker.clusterQueue.AddAfter(p.key, queue.Bulk, time.Until(retryAt))
			continue
		}
		// The removal of that set's entry brings the next pass.
		if dependant := p.leavingDependantOf(name); dependant != "" {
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
	stopsMatching := !w.selects(set.ResolvedSet, w.config.Clusters.Get(p.key))
	return p.cluster != nil && p.cluster.DeletionTimestamp == nil && !set.IsSuperseded() && set.Uninstalls.Get(p.key).Released &&
		(set.Set.DeletionTimestamp != nil || stopsMatching) && set.IsSameVersion(w.sets.Get(set.Key()))
}

// otherLeavingSets returns the sets besides the named one that are to be uninstalled from the Cluster, now or later.
func (p *pass) otherLeavingSets(name string) (others []*registry.Set) {
	for _, other := range p.stored.SetNames() {
		if set := p.worker.registry.Get(desired.KeyIn(p.key.Namespace, other)); set != nil && other != name && set.Uninstalls.Has(p.key) {
			others = append(others, set)
		}
	}
	return others
}

// leavingDependantOf reverses tether/after: a set's custom resources may need the other's controller to go.
func (p *pass) leavingDependantOf(name string) string {
	for _, other := range p.otherLeavingSets(name) {
		if slices.Contains(other.After(p.key.Namespace), name) && !desired.IsInCycle(other.Set, p.worker.lookupIn(other.Set.Namespace)) {
			return other.SeenFrom(p.key.Namespace).Name()
		}
	}
	return ""
}

func (p *pass) uninstallOver(ctx context.Context, connection *remote.Connection, set *registry.Set) error {
	release := sync.OnceFunc(connection.Release)
	defer release()
	preempted, done := p.beginFlight()
	defer done()

	seen := set.SeenFrom(p.key.Namespace)
	if !p.stored.Note(seen.Name()).Uninstalling {
		if err := p.confirmLeaving(ctx, set); err != nil {
			return err
		}
		if _, err := p.writeBinding(ctx, func(b *binding.Binding) { b.MarkUninstalling(seen.Name(), p.selecting) }); err != nil {
			return err
		}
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
		return p.finishUninstall(ctx, set)
	}
	set.Uninstalls.Update(p.key, func(d *registry.UninstallProgress) { d.Attempt = attempt })
	p.worker.clusterQueue.AddAfter(p.key, queue.Bulk, time.Until(attempt.RetryAt))
	return p.reportUninstall(ctx, set, record.OfUninstall(&attempt), false)
}

// notYetUninstalled returns the sets that are leaving too, and still wait for their turn. They
// may yet match again, so an object that they share passes to them.
func (p *pass) notYetUninstalled(ctx context.Context, name string) (variants []*desired.ResolvedSet) {
	for _, other := range p.otherLeavingSets(name) {
		variant := other.For(p.target(ctx, p.cluster))
		if !p.stored.Note(variant.Name()).Uninstalling && variant.Prunes() {
			variants = append(variants, variant)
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

func (p *pass) finishUninstall(ctx context.Context, set *registry.Set) error {
	p.uninstalled = append(p.uninstalled, set)
	if _, err := p.writeBinding(ctx, func(*binding.Binding) {}); err != nil {
		return err
	}
	set.Uninstalls.Update(p.key, func(d *registry.UninstallProgress) { d.Done = true })
	klog.FromContext(ctx).Info("Uninstalled a set", "set", set.SeenFrom(p.key.Namespace).Name())
	p.worker.event(set.Set, corev1.EventTypeNormal, "Uninstalled", "The set's objects are removed from Cluster "+set.ClusterName(p.key))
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
