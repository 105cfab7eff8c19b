package resourceset

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// errOvertaken means that the Cluster was paused or replaced during a pass.
var errOvertaken = fmt.Errorf("the Cluster was paused or replaced: %w", guard.ErrStaleCache)

// A pass is one sync of one Cluster's binding and add-ons.
type pass struct {
	*Worker
	key kube.Key
	// cluster is nil if there is no such Cluster.
	cluster  *clusterv1.Cluster
	matching []*edition
}

func (w *Worker) syncCluster(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	p := &pass{Worker: w, key: key, cluster: w.config.Clusters.Get(key)}
	entered := w.catalog.enter(key, p.cluster)
	defer w.catalog.leave(entered)
	if p.matching = slices.Clone(entered); len(entered) == 0 {
		w.unfinished.Delete(key)
	}

	binding, err := w.bindings.Latest(ctx, key)
	if err != nil {
		return p.bindingFailed(err)
	}
	if why := whyHeld(p.cluster, binding); why != "" {
		p.standPaused(binding, why)
		return queue.Done(), nil
	}
	if ended, err := p.removeIfEnded(ctx, binding); ended {
		return queue.Done(), err
	}

	// This comes first, and whatever the state of the workload cluster.
	if binding, err = p.writeBinding(ctx, func(*addonsv1.ClusterResourceSetBinding) {}); err != nil {
		return p.bindingFailed(err)
	}
	p.matching = slices.DeleteFunc(p.matching, func(e *edition) bool {
		full := entryOf(binding, e.set.Name) == nil
		if full {
			p.report(e, report{state: failed, why: faultf(applyFailed, "its binding already holds %d sets, which is the limit", maxEntries)})
		}
		return full
	})
	if len(p.matching) == 0 {
		return queue.Done(), nil
	}
	return p.serve(ctx, binding)
}

// removeIfEnded deletes the binding of a deleted Cluster. A Cluster that is
// merely absent keeps its binding, since a restore may be under way.
func (p *pass) removeIfEnded(ctx context.Context, binding *addonsv1.ClusterResourceSetBinding) (ended bool, err error) {
	gone, seenToGo := p.deleted.Load(p.key)
	ended = p.cluster == nil && seenToGo || p.cluster != nil && isOver(p.cluster)
	if ended && binding != nil && handover.StateOf(p.config.Mode, binding) != handover.ManagedByStock {
		if err := p.bindings.Delete(ctx, binding, metav1.DeletePropagationBackground); err != nil {
			return true, err
		}
	}
	// The UID is the pass's own Cluster's if that went just now.
	if seenToGo && (p.cluster == nil || p.cluster.UID != gone.(departure).uid) {
		p.deleted.CompareAndDelete(p.key, gone)
	}
	return ended && (binding == nil || handover.StateOf(p.config.Mode, binding) != handover.ManagedByStock), nil
}

// writeBinding keeps the books, applies edit, and writes the difference. On a
// conflict it starts over from the server's version, so no entry is lost.
func (p *pass) writeBinding(ctx context.Context, edit func(*addonsv1.ClusterResourceSetBinding)) (written *addonsv1.ClusterResourceSetBinding, err error) {
	err = retry.OnError(retry.DefaultRetry, kube.LostRace, func() error {
		before, err := p.bindings.Latest(ctx, p.key)
		if err != nil {
			return err
		}
		if whyHeld(nil, before) != "" || !p.clusterStands() {
			return errOvertaken
		}
		after := keepBooks(p.key, before, p.matching, p.member)
		if after != nil {
			edit(after)
		}
		switch {
		case reflect.DeepEqual(before, after):
			written = before
		case after == nil:
			err = p.bindings.Delete(ctx, before, metav1.DeletePropagationBackground)
		case before == nil:
			written, err = p.bindings.Create(ctx, after)
		default:
			written, err = p.bindings.Patch(ctx, before, after)
		}
		return err
	})
	return written, err
}

// clusterStands reports whether the Cluster is still as writable as the pass found it.
func (p *pass) clusterStands() bool {
	now := p.config.Clusters.Get(p.key)
	if now == nil || p.cluster == nil {
		return now == p.cluster
	}
	return now.UID == p.cluster.UID && now.DeletionTimestamp.Equal(p.cluster.DeletionTimestamp) && !handover.ClusterIsPaused(now)
}

func (p *pass) bindingFailed(err error) (queue.Outcome, error) {
	if guard.IsLostRace(err) {
		return queue.Done(), err
	}
	for _, e := range p.matching {
		p.report(e, report{state: failed, why: faultf(applyFailed, "its binding cannot be written: %s", explain(err, false))})
	}
	return queue.Done(), err
}

// member is the pass's roster. The sets that it entered stay running to its end.
func (p *pass) member(name string) member {
	if at := slices.IndexFunc(p.matching, func(e *edition) bool { return e.set.Name == name }); at >= 0 {
		return member{role: runningSet, set: p.matching[at].set}
	}
	key := kube.Key{Namespace: p.key.Namespace, Name: name}
	m := p.memberOf(p.sets.Get(key))
	if m.role == runningSet && p.catalog.get(key) == nil {
		m.role = restingSet // Stock may not have let go of it yet.
	}
	return m
}

func (w *Worker) directory(namespace string) directory {
	return func(name string) *addonsv1.ClusterResourceSet {
		return w.sets.Get(kube.Key{Namespace: namespace, Name: name})
	}
}

func (w *Worker) memberOf(set *addonsv1.ClusterResourceSet) member {
	if set == nil {
		return member{role: absentSet}
	}
	switch state := handover.StateOf(w.config.Mode, set); {
	case state == handover.ManagedByStock:
		return member{role: stocksSet, set: set}
	case state != handover.Managed:
		return member{role: restingSet, set: set}
	case set.DeletionTimestamp != nil:
		return member{role: deletingSet, set: set}
	}
	return member{role: runningSet, set: set}
}

func (p *pass) report(e *edition, r report) { p.catalog.report(e, p.key.Name, r) }
