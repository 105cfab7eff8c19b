package manager

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	thisReplica   = "this"
	renewDeadline = 10 * time.Second
)

// fakeLease is the Lease on the server.
type fakeLease struct {
	resourcelock.Interface
	holder     string
	latency    time.Duration
	writeError error
}

func (f *fakeLease) Identity() string { return thisReplica }

func (f *fakeLease) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return &resourcelock.LeaderElectionRecord{HolderIdentity: f.holder}, nil, nil
}

func (f *fakeLease) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	if f.writeError != nil {
		return f.writeError
	}
	f.holder = record.HolderIdentity
	time.Sleep(f.latency)
	return nil
}

func TestOnlyTheLeaderWrites(t *testing.T) {
	ctx := context.Background()
	renew := func(lock *leaseLock) {
		_ = lock.Update(ctx, resourcelock.LeaderElectionRecord{HolderIdentity: thisReplica})
	}
	release := func(lock *leaseLock) { _ = lock.Update(ctx, resourcelock.LeaderElectionRecord{}) }
	tests := []struct {
		name        string
		events      func(*leaseLock, *fakeLease)
		wantAllowed bool
		wantHolder  string
	}{{
		name:   "a standby",
		events: func(*leaseLock, *fakeLease) {},
	}, {
		name: "a leader within its deadline",
		events: func(lock *leaseLock, _ *fakeLease) {
			renew(lock)
			time.Sleep(renewDeadline - time.Millisecond)
		},
		wantAllowed: true,
		wantHolder:  thisReplica,
	}, {
		name: "a leader that was suspended past its deadline",
		events: func(lock *leaseLock, _ *fakeLease) {
			renew(lock)
			time.Sleep(renewDeadline)
		},
		wantHolder: thisReplica,
	}, {
		name: "a slow reply does not extend the deadline",
		events: func(lock *leaseLock, lease *fakeLease) {
			lease.latency = renewDeadline / 2
			renew(lock)
			time.Sleep(renewDeadline / 2)
		},
		wantHolder: thisReplica,
	}, {
		name: "a failed renewal does not extend the deadline",
		events: func(lock *leaseLock, lease *fakeLease) {
			renew(lock)
			time.Sleep(renewDeadline / 2)
			lease.writeError = errors.New("unavailable")
			renew(lock)
			time.Sleep(renewDeadline / 2)
		},
		wantHolder: thisReplica,
	}, {
		name: "a leader that has released the Lease",
		events: func(lock *leaseLock, _ *fakeLease) {
			renew(lock)
			release(lock)
		},
	}, {
		name: "a leader that has seen another holder",
		events: func(lock *leaseLock, lease *fakeLease) {
			renew(lock)
			lease.holder = "other"
			_, _, _ = lock.Get(ctx)
		},
		wantHolder: "other",
	}, {
		name: "a former leader does not release the new one's Lease",
		events: func(lock *leaseLock, lease *fakeLease) {
			renew(lock)
			lease.holder = "other"
			_, _, _ = lock.Get(ctx)
			release(lock)
		},
		wantHolder: "other",
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lease := &fakeLease{}
				lock := &leaseLock{Interface: lease, renewDeadline: renewDeadline}
				test.events(lock, lease)

				if got := requestPasses(lock, http.MethodPatch); got != test.wantAllowed {
					t.Errorf("a write passes: %t, want %t", got, test.wantAllowed)
				}
				if !requestPasses(lock, http.MethodGet) {
					t.Error("a read was refused")
				}
				if lease.holder != test.wantHolder {
					t.Errorf("the holder is %q, want %q", lease.holder, test.wantHolder)
				}
			})
		})
	}
}

func requestPasses(lock *leaseLock, method string) bool {
	transport := lock.refuseWritesUnlessHeld(roundTripperFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{Body: http.NoBody}, nil
	}))
	response, err := transport.RoundTrip(httptest.NewRequestWithContext(context.Background(), method, "/", http.NoBody))
	if err != nil {
		return false
	}
	return response.Body.Close() == nil
}
