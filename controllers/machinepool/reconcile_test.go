package machinepool

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

func TestPostponeFirstStatus(t *testing.T) {
	tests := []struct {
		name          string
		age           time.Duration
		access        nodeAccess
		wantPostponed bool
		wantOutcome   queue.Outcome
	}{
		{name: "a dial is under way", age: time.Second, access: nodeAccess{outcome: queue.Parked()}, wantPostponed: true, wantOutcome: queue.After(14 * time.Second)},
		{name: "the connection is busy", age: time.Second, access: nodeAccess{outcome: queue.Busy()}, wantPostponed: true, wantOutcome: queue.Busy()},
		{name: "the dial has failed", age: time.Second, access: nodeAccess{outcome: queue.Parked(), failure: "refused"}},
		{name: "the Nodes are known", age: time.Second, access: nodeAccess{view: &remote.NodeView{}}},
		{name: "the pool is not new", age: time.Minute, access: nodeAccess{outcome: queue.Parked()}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool", "a")
			pool.CreationTimestamp = metav1.NewTime(now.Add(-test.age))
			outcome, postponed := postponeFirstStatus(pool, test.access, now)
			if postponed != test.wantPostponed || outcome != test.wantOutcome {
				t.Errorf("got %+v and %v, want %+v and %v", outcome, postponed, test.wantOutcome, test.wantPostponed)
			}
		})
	}
}

func TestALostRaceDoesNotHideAFailure(t *testing.T) {
	failure := errors.New("refused")
	if got := firstFailure(nil, guard.ErrOvertaken, failure); !errors.Is(got, failure) || guard.Raced(got) {
		t.Errorf("got %v, want %v", got, failure)
	}
	if got := firstFailure(nil, guard.ErrOvertaken); !guard.Raced(got) {
		t.Errorf("got %v, want the lost race", got)
	}
}
