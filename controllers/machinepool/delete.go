package machinepool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	// defaultNodeTimeout is what stock's webhook sets, in seconds.
	defaultNodeTimeout = 10
	// promptly tells an event that was watched from one that a new list revealed.
	promptly = 5 * time.Second
)

// A deletion is how a pool's deletion was asked for. The pool shows that only
// until the garbage collector has done its part, which takes milliseconds.
type deletion struct {
	uid types.UID
	// propagation is empty if tether was not watching at the time.
	propagation metav1.DeletionPropagation
}

// witness adds what one event of a terminating pool shows. old may be nil.
func witness(known deletion, old, now *pool, at time.Time) deletion {
	shown := kube.PropagationOf(now)
	begins := old != nil && old.UID == now.UID && old.DeletionTimestamp == nil && at.Sub(now.DeletionTimestamp.Time) < promptly
	if shown != metav1.DeletePropagationBackground || begins {
		known.propagation = shown
	}
	return deletion{uid: now.UID, propagation: known.propagation}
}

// deletionOf is zero if no event of this pool's deletion has been handled yet.
func (w *Worker) deletionOf(p *pool) deletion {
	stored, _ := w.deletions.Load(kube.KeyOf(p))
	if known, _ := stored.(deletion); known.uid == p.UID {
		return known
	}
	return deletion{}
}

// whyKept says why a terminating pool leaves a part that no one else controls,
// if it does. naming are the pools whose spec names the part.
func whyKept(p *pool, propagation metav1.DeletionPropagation, object *provided, naming []*pool) string {
	rival := slices.IndexFunc(naming, func(other *pool) bool { return other.UID != p.UID && other.DeletionTimestamp == nil })
	switch {
	case handover.IsMoving(object):
		return "clusterctl move is about to delete it"
	case metav1.GetControllerOfNoCopy(object) != nil:
		return ""
	case rival >= 0:
		return "MachinePool " + naming[rival].Name + " names it too"
	// A pool with this status has owned its parts. A restored one has no status.
	case propagation == "" && p.Status.Initialization != clusterv1.MachinePoolInitializationStatus{} && object.DeletionTimestamp == nil:
		return "it lost its owner while tether was not watching, as it would if the deletion was meant to orphan it"
	}
	return ""
}

func (p *pass) finalize(ctx context.Context) (queue.Outcome, error) {
	asked := p.deletionOf(p.pool)
	if asked.uid == "" || !slices.Contains(p.pool.Finalizers, clusterv1.MachinePoolFinalizer) {
		return queue.Done(), nil // The handler adds the key again.
	}
	if asked.propagation != metav1.DeletePropagationOrphan && kube.PropagationOf(p.pool) != metav1.DeletePropagationOrphan {
		awaited, kept, err := p.deleteParts(ctx, asked.propagation)
		if err != nil {
			return queue.Done(), err
		}
		outcome := queue.Done()
		if awaited == "" {
			awaited, outcome, err = p.deleteNodes(ctx)
		}
		if awaited != "" {
			return outcome, cmp.Or(err, p.editStatus(ctx, func(pool *pool) {
				pool.Status.Phase = string(clusterv1.MachinePoolPhaseDeleting)
				status.Set(&pool.Status.Conditions, pool.Generation, metav1.NewTime(p.now), status.Flag(clusterv1.DeletingCondition, true, awaited))
			}))
		}
		for _, message := range kept {
			p.event(corev1.EventTypeWarning, "NotDeleted", message)
		}
	}
	return queue.Done(), p.Edit(ctx, func(pool *pool) { guard.RemoveFinalizer(pool, clusterv1.MachinePoolFinalizer) })
}

// deleteParts says what it still waits for, and what it leaves.
func (p *pass) deleteParts(ctx context.Context, propagation metav1.DeletionPropagation) (awaited string, kept []string, err error) {
	for _, ref := range partsOf(p.pool) {
		pt, err := p.read(ctx, ref, true)
		switch {
		case err != nil:
			return "", nil, err
		case pt.reason == unreadable:
			awaited = pt.message
			continue
		case pt.object == nil:
			continue
		}
		if why := whyKept(p.pool, propagation, pt.object, p.poolsByPart(p.pool.Namespace, partKey(ref.GroupKind(), ref.Name))); why != "" {
			kept = append(kept, fmt.Sprintf("%s %s stays: %s", ref.Kind, ref.Name, why))
			continue
		}
		if awaited = fmt.Sprintf("Waiting for %s %s to go", ref.Kind, ref.Name); pt.object.DeletionTimestamp != nil {
			continue
		}
		if err := p.Confirm(ctx); err != nil {
			return "", nil, err
		}
		if err := pt.store.Delete(ctx, pt.object, cmp.Or(propagation, metav1.DeletePropagationBackground)); err != nil {
			return "", nil, err
		}
	}
	return awaited, kept, nil
}

// deleteNodes removes the retired Nodes, for as long as the pool allows. A
// timeout of 0 is endless, unless the whole Cluster is going.
func (p *pass) deleteNodes(ctx context.Context) (awaited string, outcome queue.Outcome, err error) {
	timeout := time.Duration(ptr.Deref(p.pool.Spec.Template.Spec.Deletion.NodeDeletionTimeoutSeconds, defaultNodeTimeout)) * time.Second
	left := p.pool.DeletionTimestamp.Add(timeout).Sub(p.now)
	if p.cluster == nil || p.cluster.DeletionTimestamp != nil || len(p.pool.Status.NodeRefs) == 0 || timeout > 0 && left <= 0 {
		return "", queue.Done(), nil
	}
	if timeout > 0 {
		p.queue.AddAfter(kube.KeyOf(p.pool), queue.Bulk, left)
	}
	var f findings
	view, outcome := p.view(ctx, &f)
	if view == nil {
		return cmp.Or(f.disconnected, "Connecting to the workload cluster"), outcome, nil
	}
	c := takeCensus(p.pool, view.ByName, p.poolsByCluster(p.pool.Namespace, p.pool.Spec.ClusterName), p.now)
	if err := p.deleteRetired(ctx, c, view); err != nil {
		return "Deleting retired Nodes", outcome, err
	}
	return "", outcome, nil
}
