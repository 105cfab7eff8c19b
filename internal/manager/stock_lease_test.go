package manager

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyALiveLeaseIsHeld(t *testing.T) {
	now := time.Now()
	for _, test := range []struct {
		holder string
		age    time.Duration
		want   bool
	}{{"stock", 14 * time.Second, true}, {"stock", 16 * time.Second, false}, {"", 0, false}} {
		lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &test.holder, LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: now.Add(-test.age)},
		}}
		if got := isHeld(lease, now); got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
	if isHeld(&coordinationv1.Lease{}, now) {
		t.Error("an empty Lease is held")
	}
}
