// Package propagation records how the deletion of an object was asked for.
//
// A dependent without an owner reference to its terminating owner may have been orphaned
// on purpose. It may also have lost the reference in a restore, or in a foreground deletion,
// where the garbage collector removes the reference from an object that has a second owner.
// Only the deletion's propagation policy tells these apart, and the owner shows that policy
// for just a few milliseconds: as the finalizer "orphan" or "foregroundDeletion", or as the
// absence of both.
//
// So the event handler notes the policy if an event proves it, the reconcile records it on
// the owner, and deletions are decided from that record alone.
package propagation

import (
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// Annotation is the record. Its value is POLICY/UID. The object's UID is
// in it because a backup keeps annotations, and a restored object is a new object.
const Annotation = handover.Prefix + "deletion-propagation"

// Recorded returns "" if no policy is recorded for this object's deletion.
func Recorded(obj metav1.Object) metav1.DeletionPropagation {
	text, uid, _ := strings.Cut(obj.GetAnnotations()[Annotation], "/")
	policy := metav1.DeletionPropagation(text)
	valid := policy == metav1.DeletePropagationOrphan || policy == metav1.DeletePropagationForeground || policy == metav1.DeletePropagationBackground
	if !valid || types.UID(uid) != obj.GetUID() {
		return ""
	}
	return policy
}

// Record adds to the record, in memory, what the object's finalizers show and
// what its events have shown. seen may be empty.
func Record(obj metav1.Object, seen metav1.DeletionPropagation) {
	policy := laterPolicy(Recorded(obj), seen)
	policy = laterPolicy(policy, policyInFinalizers(obj))
	if policy != "" {
		obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{Annotation: string(policy) + "/" + string(obj.GetUID())}))
	}
}

// laterPolicy combines two observations, either of which may be empty. An object can be
// deleted again with another policy, but a request to orphan is never forgotten.
func laterPolicy(earlier, later metav1.DeletionPropagation) metav1.DeletionPropagation {
	if earlier == metav1.DeletePropagationOrphan || later == "" {
		return earlier
	}
	return later
}

// policyInFinalizers returns "" if the object has neither of the garbage collector's
// finalizers, because the collector may have removed one already.
func policyInFinalizers(obj metav1.Object) metav1.DeletionPropagation {
	if policy := kube.PropagationOf(obj); policy != metav1.DeletePropagationBackground {
		return policy
	}
	return ""
}

// A Tracker remembers what the events of each terminating object showed
// about its propagation policy, until a reconcile gets to the object.
type Tracker[T kube.Object] struct {
	mu   sync.Mutex
	seen map[kube.Key]seenDeletion
}

type seenDeletion struct {
	uid types.UID
	// policy is empty if no event showed it.
	policy metav1.DeletionPropagation
}

// Observe must be called with every event of an object.
func (t *Tracker[T]) Observe(change kube.Change[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var none T
	obj := change.New
	if obj == none || obj.GetDeletionTimestamp() == nil {
		delete(t.seen, change.Key)
		return
	}
	seen := t.seen[change.Key]
	if seen.uid != obj.GetUID() {
		seen = seenDeletion{uid: obj.GetUID()}
	}
	seen.policy = laterPolicy(seen.policy, policyShownBy(change))
	if t.seen == nil {
		t.seen = map[kube.Key]seenDeletion{}
	}
	t.seen[change.Key] = seen
}

// PolicyOf returns false if no event of the object's deletion has been observed yet.
func (t *Tracker[T]) PolicyOf(obj metav1.Object) (metav1.DeletionPropagation, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	seen, ok := t.seen[kube.KeyOf(obj)]
	if !ok || seen.uid != obj.GetUID() {
		return "", false
	}
	return seen.policy, true
}

// policyShownBy returns the policy that an event of a terminating object proves, or "".
func policyShownBy[T kube.Object](change kube.Change[T]) metav1.DeletionPropagation {
	// Having no finalizer proves a background deletion only in the very first
	// terminating version. After a new list, earlier ones may have been missed.
	var none T
	wasAlive := change.Old != none && change.Old.GetUID() == change.New.GetUID() && change.Old.GetDeletionTimestamp() == nil
	if wasAlive && !change.Relisted {
		return kube.PropagationOf(change.New)
	}
	return policyInFinalizers(change.New)
}
