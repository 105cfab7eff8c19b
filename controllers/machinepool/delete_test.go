package machinepool

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestReasonToKeep(t *testing.T) {
	const (
		unowned = `{}`
		owned   = `{"metadata":{"ownerReferences":[{"uid":"pool","controller":true}]}}`
	)
	tests := []struct {
		name      string
		object    string
		policy    metav1.DeletionPropagation
		otherPool bool
		// restored pools have lost their status.
		restored bool
		want     keepReason
	}{
		{name: "owned", object: owned, policy: "Background", want: notKept},
		{name: "owned, policy unknown", object: owned, want: notKept},
		{name: "owned, and another pool refers to it", object: owned, policy: "Background", otherPool: true, want: notKept},
		{name: "unowned", object: unowned, policy: "Background", want: notKept},
		{name: "unowned by foreground deletion under a topology", object: unowned, policy: "Foreground", want: notKept},
		{name: "unowned, policy unknown", object: unowned, want: keptMaybeOrphaned},
		{name: "restored, policy unknown", object: unowned, restored: true, want: keptMaybeOrphaned},
		{name: "restored", object: unowned, policy: "Background", restored: true, want: notKept},
		{name: "owned by an earlier pool of the name, policy unknown", object: `{"metadata":{"ownerReferences":[{"uid":"old","controller":true}]}}`, want: keptMaybeOrphaned},
		{name: "unowned, and another pool refers to it", object: unowned, policy: "Background", otherPool: true, want: keptForAnotherPool},
		{name: "already being deleted, policy unknown", object: `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"}}`, want: notKept},
		{
			name:   "being moved",
			object: `{"metadata":{"annotations":{"clusterctl.cluster.x-k8s.io/delete-for-move":""}}}`,
			policy: "Background",
			want:   keptForMove,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool")
			if !test.restored {
				pool.Status.Initialization.InfrastructureProvisioned = new(true)
			}
			referrers := []*clusterv1.MachinePool{pool}
			if test.otherPool {
				referrers = append(referrers, newPool("other"))
			}
			if got := reasonToKeep(pool, test.policy, resolvedFrom(t, test.object), referrers); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
