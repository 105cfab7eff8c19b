package resourceset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

var errClusterChanged = fmt.Errorf("the Cluster was paused or replaced: %w", guard.ErrStaleCache)

// A pass is one reconcile of one Cluster's binding and add-ons.
type pass struct {
	worker *Worker
	key    kube.Key
	// cluster is nil if there is no such Cluster.
	cluster *clusterv1.Cluster
	// selecting names all sets that select the Cluster, and running has those that are published.
	selecting []string
	running   []*registry.Set
	// leaving has the sets to uninstall now, and uninstalled those that this pass has finished with.
	leaving, uninstalled []*registry.Set
	// stored is the binding as it was last read or written.
	stored *binding.Binding
	// sets are the same as selecting, once they are resolved for this Cluster.
	sets []*desired.ResolvedSet
	// valuesErr is the first error in reading values. The set concerned has it as a problem.
	valuesErr error
	// valuesRead has the objects that the sets take values from.
	valuesRead []addonsv1.ResourceRef
}

func (w *Worker) reconcileCluster(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	p := &pass{worker: w, key: key, cluster: w.config.Clusters.Get(key)}
	if p.cluster != nil {
		p.selecting = w.setsSelecting(p.cluster)
	}
	p.running = w.registry.BeginPass(key, p.selecting, func(set *registry.Set) bool { return w.selects(set.ResolvedSet, p.cluster) })
	defer w.registry.EndPass(p.running)
	p.leaving = w.registry.BeginUninstallPass(key)
	defer w.registry.EndPass(p.leaving)
	defer func() { w.values.Retain(key, p.valuesRead) }()
	if len(p.running) == 0 {
		w.unfinished.delete(key)
	}

	stored, err := w.bindings.latestOf(ctx, key)
	if err != nil {
		return p.bindingFailed(err)
	}
	if reason := stored.PausedReason(p.cluster); reason != "" {
		return queue.Done(), p.reportPaused(ctx, stored, reason)
	}
	if obsolete, err := p.deleteBindingIfObsolete(ctx, stored); obsolete {
		return queue.Done(), err
	}

	// Entries and owners come first, whatever the state of the workload cluster.
	restored := w.restored.get(key)
	b, err := p.writeBinding(ctx, func(b *binding.Binding) {
		// A restore of etcd takes the binding and the sources back together, but not the workload cluster.
		if !restored.IsZero() {
			b.MarkStale(b.SetNames())
		}
	})
	if err != nil {
		return p.bindingFailed(err)
	}
	w.restored.deleteIf(key, restored)
	if len(p.running)+len(p.leaving) == 0 {
		return queue.Done(), nil
	}

	// A set that tether does not run has no reconcile of its own to read a source again.
	resolveErr := p.resolveSets(ctx)
	outcome := queue.Done()
	if len(p.running) > 0 {
		outcome, err = p.deliver(ctx, b)
	}
	afterUninstall, uninstallErr := p.uninstall(ctx)
	if outcome == queue.Done() {
		outcome = afterUninstall
	} else if afterUninstall == queue.Busy() {
		w.clusterQueue.AddAfter(key, queue.Bulk, time.Second)
	}
	return outcome, cmp.Or(err, uninstallErr, resolveErr, p.valuesErr)
}

// deleteBindingIfObsolete deletes the binding of a deleted Cluster. A Cluster that is
// merely absent keeps its binding, since a restore may be under way.
func (p *pass) deleteBindingIfObsolete(ctx context.Context, stored *binding.Binding) (obsolete bool, err error) {
	w := p.worker
	gone := w.departures.get(p.key)
	clusterIsDeleted := p.cluster == nil && gone != nil || p.cluster != nil && binding.IsObsolete(p.cluster) && !w.config.Mode.FiltersOut(p.cluster)
	if fleetObject := stored.FleetObject(); clusterIsDeleted && fleetObject != nil {
		if err := w.bindings.Delete(ctx, fleetObject, metav1.DeletePropagationBackground); err != nil {
			return true, err
		}
	}
	object := stored.Object()
	isStocks := object != nil && handover.StateOf(w.config.Mode.Unfiltered(), object) == handover.ManagedByStock
	obsolete = clusterIsDeleted && !isStocks
	if obsolete && object != nil {
		if err := w.bindings.Delete(ctx, object, metav1.DeletePropagationBackground); err != nil {
			return true, err
		}
	}
	// The UID is that of the pass's own Cluster if that went just now.
	if gone != nil && (p.cluster == nil || p.cluster.UID != gone.uid) {
		w.departures.deleteIf(p.key, gone)
	}
	return obsolete, nil
}

// writeBinding brings the entries and owners up to date, applies edit, and writes the
// difference. On a conflict it starts over from the server's version, so no entry is lost.
func (p *pass) writeBinding(ctx context.Context, edit func(*binding.Binding)) (written *binding.Binding, err error) {
	running := make([]*desired.ResolvedSet, len(p.running))
	for i, set := range p.running {
		running[i] = set.SeenFrom(p.key.Namespace)
	}
	err = retry.OnError(retry.DefaultRetry, kube.LostRace, func() error {
		before, err := p.worker.bindings.latestOf(ctx, p.key)
		if err != nil {
			return err
		}
		if before.PausedReason(nil) != "" || !p.clusterIsUnchanged() {
			return errClusterChanged
		}
		p.stored = before
		after := binding.Desired(p.key, before, running, p.member, metav1.Now())
		edit(after)
		written, err = p.worker.bindings.write(ctx, before, after)
		return err
	})
	if err == nil {
		p.stored = written
	}
	return written, err
}

// clusterIsUnchanged reports whether the Cluster is still as writable as the pass found it.
func (p *pass) clusterIsUnchanged() bool {
	now := p.worker.config.Clusters.Get(p.key)
	if now == nil || p.cluster == nil {
		return now == p.cluster
	}
	return now.UID == p.cluster.UID && now.DeletionTimestamp.Equal(p.cluster.DeletionTimestamp) && !handover.ClusterIsPaused(now)
}

func (p *pass) bindingFailed(err error) (queue.Outcome, error) {
	if !guard.IsLostRace(err) {
		for _, set := range p.running {
			p.reportFailure(set, "its binding cannot be written: "+problem.Explain(err, false))
		}
	}
	return queue.Done(), err
}

func (p *pass) reportFailure(set *registry.Set, message string) {
	p.worker.registry.Report(set, p.key, fleet.Report{State: fleet.Failed, Problem: problem.Problem{Cause: problem.ApplyFailed, Message: message}})
}

// published returns one of the sets that this pass delivers, or nil.
func (p *pass) published(name string) *registry.Set {
	key := desired.KeyIn(p.key.Namespace, name)
	for _, set := range p.running {
		if set.Key() == key {
			return set
		}
	}
	return nil
}

// member is a [binding.Members]. The sets that the pass began with stay running to its end.
func (p *pass) member(name string) binding.Member {
	if set := p.published(name); set != nil {
		return binding.Member{Role: binding.Running, Set: set.Set, LastGood: set.LastGood()}
	}
	key := desired.KeyIn(p.key.Namespace, name)
	if at := slices.IndexFunc(p.uninstalled, func(set *registry.Set) bool { return set.Key() == key }); at >= 0 {
		return binding.Member{Role: binding.Deleting, Set: p.uninstalled[at].Set}
	}
	member := binding.MemberOf(p.worker.config.Mode, p.worker.sets.Get(key))
	if member.Role == binding.Deleting && p.awaitsUninstall(member.Set) {
		member.Role = binding.Stopped
	}
	if member.Role == binding.Running && p.worker.registry.Get(key) == nil {
		member.Role = binding.Stopped // Stock may not have let go of it yet.
	}
	if member.Role == binding.RunByStock && desired.IsForeign(name) {
		return binding.Member{Role: binding.Absent} // Stock serves no other namespace, and knows nothing of this entry.
	}
	return member
}

// awaitsUninstall reports whether a deleting set's entry must stay until its objects are removed.
func (p *pass) awaitsUninstall(set *addonsv1.ClusterResourceSet) bool {
	resolved := desired.NewResolvedSet(set, nil)
	return p.stored.IsToBeUninstalled(resolved.SeenFrom(p.key.Namespace), p.cluster, p.worker.selects(resolved, p.cluster))
}
