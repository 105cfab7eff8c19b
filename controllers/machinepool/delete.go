package machinepool

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// defaultNodeDeletionTimeoutSeconds is the default that Cluster API's webhook sets.
const defaultNodeDeletionTimeoutSeconds = 10

// reconcileDelete deletes the pool's bootstrap config and InfraMachinePool, and
// then its obsolete Nodes. It reports whether the finalizer can be removed.
func (r *reconciler) reconcileDelete(ctx context.Context) (finished bool, _ queue.Outcome, _ error) {
	policy, observed := r.worker.deletions.policyOf(r.pool())
	if !observed {
		return false, queue.Done(), nil // The cache is ahead of the event handler, which will queue the pool again.
	}
	if policy == metav1.DeletePropagationOrphan || kube.PropagationOf(r.pool()) == metav1.DeletePropagationOrphan {
		return true, queue.Done(), nil
	}

	progress, err := r.deleteProviderObjects(ctx, policy)
	if err != nil {
		return false, queue.Done(), err
	}
	if len(progress.waitingFor) > 0 {
		return false, queue.Done(), r.setDeleting(ctx, strings.Join(progress.waitingFor, "\n"))
	}

	waitingFor, outcome, err := r.deleteObsoleteNodes(ctx)
	if waitingFor != "" {
		statusErr := r.setDeleting(ctx, waitingFor)
		return false, outcome, firstFailure(err, statusErr)
	}

	for _, message := range progress.kept {
		r.event(corev1.EventTypeWarning, "NotDeleted", message)
	}
	return true, queue.Done(), nil
}

func (r *reconciler) setDeleting(ctx context.Context, message string) error {
	return r.request.EditStatus(ctx, func(pool *clusterv1.MachinePool) {
		pool.Status.Phase = string(clusterv1.MachinePoolPhaseDeleting)
		status.Set(&pool.Status.Conditions, pool.Generation, metav1.NewTime(r.request.Now), status.Flag(clusterv1.DeletingCondition, true, message))
	})
}

// deletionProgress has a message for each of a pool's provider objects that may still exist.
type deletionProgress struct {
	// waitingFor is about the objects that have to be gone before the pool is.
	waitingFor []string
	// kept is about the objects that will outlive the pool.
	kept []string
}

func (r *reconciler) deleteProviderObjects(ctx context.Context, policy metav1.DeletionPropagation) (deletionProgress, error) {
	var progress deletionProgress
	for _, ref := range providerRefs(r.pool()) {
		// The cache could still show an owner reference that the garbage collector has removed.
		resolved, err := r.resolve(ctx, ref, fromServer)
		if err != nil {
			return progress, err
		}
		if resolved.unreadable() {
			progress.waitingFor = append(progress.waitingFor, resolved.message)
			continue
		}
		if resolved.object == nil {
			continue
		}

		referrers := r.worker.poolsByRef(r.pool().Namespace, refKey(ref.GroupKind(), ref.Name))
		if reason := reasonToKeep(r.pool(), policy, resolved.object, referrers); reason != notKept {
			progress.kept = append(progress.kept, fmt.Sprintf("%s was not deleted with the pool, because %s", resolved, reason))
			continue
		}
		progress.waitingFor = append(progress.waitingFor, fmt.Sprintf("Waiting for %s to be deleted", resolved))
		if resolved.object.DeletionTimestamp != nil {
			continue
		}
		if err := r.request.Confirm(ctx); err != nil {
			return progress, err
		}
		if err := resolved.store.Delete(ctx, resolved.object, cmp.Or(policy, metav1.DeletePropagationBackground)); err != nil {
			return progress, err
		}
	}
	return progress, nil
}

// A keepReason says why a provider's object outlives its pool. It ends the message of an Event.
type keepReason string

const (
	notKept            keepReason = ""
	keptForMove        keepReason = "clusterctl move is moving it to another management cluster"
	keptForAnotherPool keepReason = "another MachinePool refers to it too"
	keptMaybeOrphaned  keepReason = "it has no owner reference to the pool, and tether did not see whether the pool was deleted with --cascade=orphan. Delete it yourself if it is no longer needed"
)

// reasonToKeep decides about an object that a terminating pool refers to, and
// that nothing else controls. policy is empty if it is not known. referrers are
// all the pools that refer to the object.
func reasonToKeep(pool *clusterv1.MachinePool, policy metav1.DeletionPropagation, object *caches.ProviderObject, referrers []*clusterv1.MachinePool) keepReason {
	if handover.IsMoving(object) {
		return keptForMove
	}
	if metav1.GetControllerOfNoCopy(object) != nil {
		return notKept
	}
	for _, other := range referrers {
		if other.UID != pool.UID && other.DeletionTimestamp == nil {
			return keptForAnotherPool
		}
	}
	ownedItOnce := pool.Status.Initialization != clusterv1.MachinePoolInitializationStatus{}
	if policy == "" && ownedItOnce && object.DeletionTimestamp == nil {
		return keptMaybeOrphaned
	}
	return notKept
}

// deleteObsoleteNodes tries until the pool's nodeDeletionTimeoutSeconds have
// passed, or for ever if that is 0. waitingFor is empty when it has succeeded or given up.
func (r *reconciler) deleteObsoleteNodes(ctx context.Context) (waitingFor string, _ queue.Outcome, _ error) {
	clusterIsGoing := r.request.Cluster == nil || r.request.Cluster.DeletionTimestamp != nil
	if clusterIsGoing || len(r.pool().Status.NodeRefs) == 0 {
		return "", queue.Done(), nil
	}
	seconds := ptr.Deref(r.pool().Spec.Template.Spec.Deletion.NodeDeletionTimeoutSeconds, defaultNodeDeletionTimeoutSeconds)
	if seconds > 0 {
		remaining := r.pool().DeletionTimestamp.Add(time.Duration(seconds) * time.Second).Sub(r.request.Now)
		if remaining <= 0 {
			return "", queue.Done(), nil
		}
		r.requeueAfter(remaining)
	}

	access := r.accessNodes(ctx)
	if access.view == nil {
		connecting := fmt.Sprintf("Connecting to Cluster %s to delete the Nodes whose instances have left the pool", r.request.Cluster.Name)
		return cmp.Or(access.failure, connecting), access.outcome(), nil
	}
	if err := r.deleteNodes(ctx, access.view, r.matchNodes(access.view).obsolete); err != nil {
		return "Deleting the Nodes whose instances have left the pool", queue.Done(), err
	}
	return "", queue.Done(), nil
}
