package machinepool

import (
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// An object without an owner reference to its terminating pool may have been
// orphaned on purpose. It may also have lost the reference in a restore, or in a
// foreground deletion, where the garbage collector removes the reference from an
// object that has a second owner. Only the deletion's propagation policy tells these
// apart, and the pool shows that policy for just a few milliseconds: as the finalizer
// "orphan" or "foregroundDeletion", or as the absence of both.
//
// So the event handler notes the policy if an event proves it, the reconcile records it
// on the pool, and deletions are decided from that record alone.

// propagationAnnotation is the record. Its value is POLICY/UID. The pool's UID is
// in it because a backup keeps annotations, and a restored pool is a new object.
const propagationAnnotation = handover.Prefix + "deletion-propagation"

// recordedPolicy returns "" if no policy is recorded for this pool's deletion.
func recordedPolicy(pool *clusterv1.MachinePool) metav1.DeletionPropagation {
	text, uid, _ := strings.Cut(pool.Annotations[propagationAnnotation], "/")
	policy := metav1.DeletionPropagation(text)
	valid := policy == metav1.DeletePropagationOrphan || policy == metav1.DeletePropagationForeground || policy == metav1.DeletePropagationBackground
	if !valid || types.UID(uid) != pool.UID {
		return ""
	}
	return policy
}

// recordPolicy adds to the record, in memory, what the pool's finalizers show and
// what its events have shown. seen may be empty.
func recordPolicy(pool *clusterv1.MachinePool, seen metav1.DeletionPropagation) {
	policy := laterPolicy(recordedPolicy(pool), seen)
	policy = laterPolicy(policy, policyInFinalizers(pool))
	if policy != "" {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, propagationAnnotation, string(policy)+"/"+string(pool.UID))
	}
}

// laterPolicy combines two observations, either of which may be empty. A pool can be
// deleted again with another policy, but a request to orphan is never forgotten.
func laterPolicy(earlier, later metav1.DeletionPropagation) metav1.DeletionPropagation {
	if earlier == metav1.DeletePropagationOrphan || later == "" {
		return earlier
	}
	return later
}

// policyInFinalizers returns "" if the pool has neither of the garbage collector's
// finalizers, because the collector may have removed one already.
func policyInFinalizers(pool *clusterv1.MachinePool) metav1.DeletionPropagation {
	if policy := kube.PropagationOf(pool); policy != metav1.DeletePropagationBackground {
		return policy
	}
	return ""
}

// A deletionTracker remembers what the events of each terminating pool showed
// about its propagation policy, until a reconcile gets to the pool.
type deletionTracker struct {
	mu   sync.Mutex
	seen map[kube.Key]seenDeletion
}

type seenDeletion struct {
	uid types.UID
	// policy is empty if no event showed it.
	policy metav1.DeletionPropagation
}

// observe must be called with every event of a pool.
func (t *deletionTracker) observe(change kube.Change[*clusterv1.MachinePool]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pool := change.New
	if pool == nil || pool.DeletionTimestamp == nil {
		delete(t.seen, change.Key)
		return
	}
	seen := t.seen[change.Key]
	if seen.uid != pool.UID {
		seen = seenDeletion{uid: pool.UID}
	}
	seen.policy = laterPolicy(seen.policy, policyShownBy(change))
	if t.seen == nil {
		t.seen = map[kube.Key]seenDeletion{}
	}
	t.seen[change.Key] = seen
}

// policyOf returns false if no event of the pool's deletion has been observed yet.
func (t *deletionTracker) policyOf(pool *clusterv1.MachinePool) (metav1.DeletionPropagation, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	seen, ok := t.seen[kube.KeyOf(pool)]
	if !ok || seen.uid != pool.UID {
		return "", false
	}
	return seen.policy, true
}

// policyShownBy returns the policy that an event of a terminating pool proves, or "".
func policyShownBy(change kube.Change[*clusterv1.MachinePool]) metav1.DeletionPropagation {
	// Having no finalizer proves a background deletion only in the very first
	// terminating version. After a new list, earlier ones may have been missed.
	wasAlive := change.Old != nil && change.Old.UID == change.New.UID && change.Old.DeletionTimestamp == nil
	if wasAlive && !change.Relisted {
		return kube.PropagationOf(change.New)
	}
	return policyInFinalizers(change.New)
}
