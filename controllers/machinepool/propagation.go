package machinepool

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// maxEventAge tells an event that was watched from one that a new list revealed.
const maxEventAge = 5 * time.Second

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
	if policy := policyShownBy(change); policy != "" {
		seen.policy = policy
	}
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
	policy := kube.PropagationOf(change.New)
	if policy != metav1.DeletePropagationBackground {
		return policy
	}
	wasAlive := change.Old != nil && change.Old.UID == change.New.UID && change.Old.DeletionTimestamp == nil
	if wasAlive && time.Since(change.New.DeletionTimestamp.Time) < maxEventAge {
		return policy
	}
	return ""
}
