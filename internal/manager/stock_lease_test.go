package manager

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// leaseRenewedAt returns a Lease that lasts 15 seconds.
func leaseRenewedAt(holder string, renewed time.Time) *coordinationv1.Lease {
	return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
		HolderIdentity:       &holder,
		LeaseDurationSeconds: new(int32(15)),
		RenewTime:            &metav1.MicroTime{Time: renewed},
	}}
}

func TestIsLive(t *testing.T) {
	now := time.Now()
	tests := []struct {
		name  string
		lease *coordinationv1.Lease
		want  bool
	}{
		{name: "renewed in time", lease: leaseRenewedAt("stock", now.Add(-14*time.Second)), want: true},
		{name: "expired", lease: leaseRenewedAt("stock", now.Add(-16*time.Second))},
		{name: "released", lease: leaseRenewedAt("", now)},
		{name: "empty", lease: &coordinationv1.Lease{}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := isLive(test.lease, now); got != test.want {
				t.Errorf("got %t, want %t", got, test.want)
			}
		})
	}
}
