package machinepool

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
)

var now = time.Unix(1_800_000_000, 0)

// resolvedFrom returns a reference to the provider's object that text describes in JSON.
func resolvedFrom(t *testing.T, text string) resolvedRef {
	t.Helper()
	resolved := resolvedRef{ref: clusterv1.ContractVersionedObjectReference{Kind: "Kind", Name: "name"}, object: &caches.ProviderObject{}}
	if err := json.Unmarshal([]byte(text), resolved.object); err != nil {
		t.Fatal(err)
	}
	return resolved
}

// newPool returns a pool that wants as many replicas as it lists.
func newPool(name string, providerIDs ...string) *clusterv1.MachinePool {
	return &clusterv1.MachinePool{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       clusterv1.MachinePoolSpec{Replicas: new(int32(len(providerIDs))), ProviderIDList: providerIDs},
	}
}

// newNode returns a Node that has just become ready.
func newNode(name, providerID string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)},
		}},
	}
}

func expectCondition(t *testing.T, pool *clusterv1.MachinePool, conditionType string, status metav1.ConditionStatus, reason string) {
	t.Helper()
	got := meta.FindStatusCondition(pool.Status.Conditions, conditionType)
	if got == nil || got.Status != status || got.Reason != reason {
		t.Errorf("%s is %+v, want %s with the reason %s", conditionType, got, status, reason)
	}
}
