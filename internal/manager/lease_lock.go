package manager

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

var errNotLeader = errors.New("this replica does not hold the Lease")

// A leaseLock wraps client-go's lock to know at every instant whether this
// replica may write.
//
// client-go's elector notices a lost Lease only after its renewals have failed
// for a while. A process that was suspended for longer than the Lease lasts would
// keep writing for that time, beside the new leader. So the leaseLock records
// until when the last renewal is valid, and every write checks the clock.
type leaseLock struct {
	resourcelock.Interface
	renewDeadline time.Duration

	// heldUntil is nil while this replica does not hold the Lease.
	heldUntil atomic.Pointer[time.Time]
	// heldByOther is set if the Lease did not name this replica when it was last
	// read. Only the elector's goroutine uses it.
	heldByOther bool
}

// Get implements resourcelock.Interface.
func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	l.heldByOther = record.HolderIdentity != l.Identity()
	if l.heldByOther {
		l.markNotHeld()
	}
	return record, raw, nil
}

// Create implements resourcelock.Interface.
func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.acquireOrRenew(func() error { return l.Interface.Create(ctx, record) })
}

// Update implements resourcelock.Interface. The elector calls it to acquire or
// renew the Lease and, with an empty holder, to release it.
func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if record.HolderIdentity == l.Identity() {
		return l.acquireOrRenew(func() error { return l.Interface.Update(ctx, record) })
	}
	l.markNotHeld()
	if l.heldByOther {
		// After a suspension, the elector would release the new leader's Lease.
		return errNotLeader
	}
	return l.Interface.Update(ctx, record)
}

func (l *leaseLock) acquireOrRenew(writeLease func() error) error {
	// Count from before the request. A standby starts counting as soon as the
	// server has stored it, which may be long before the reply arrives.
	until := time.Now().Add(l.renewDeadline)
	if err := writeLease(); err != nil {
		return err
	}
	l.heldByOther = false
	l.heldUntil.Store(&until)
	return nil
}

func (l *leaseLock) markNotHeld() { l.heldUntil.Store(nil) }

func (l *leaseLock) isHeld() bool {
	until := l.heldUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// refuseWritesUnlessHeld wraps a transport. Reads always pass, so that a standby
// keeps its caches filled.
func (l *leaseLock) refuseWritesUnlessHeld(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(request *http.Request) (*http.Response, error) {
		if request.Method != http.MethodGet && !l.isHeld() {
			return nil, errNotLeader
		}
		return next.RoundTrip(request)
	})
}
