package manager

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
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

func TestStockMonitor(t *testing.T) {
	// Stock starts off the beat of every poll.
	const stockStartsAfter = time.Hour + time.Second
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: "leases"}, "", errors.New("no rule"))
	const polls = int(stockStartsAfter/stockPollInterval) + 2
	tests := []struct {
		name string
		// watchError refuses each watch. Otherwise a watch ends after watchLasts, if that is set.
		watchError error
		watchLasts time.Duration

		wantNoticedWithin              time.Duration
		wantMostReads, wantMostWatches int
	}{
		{name: "a working watch needs no reads", wantNoticedWithin: 0, wantMostReads: 0, wantMostWatches: 1},
		{name: "a watch that ends is opened again", watchLasts: 25 * time.Minute, wantNoticedWithin: 0, wantMostReads: 2, wantMostWatches: 3},
		{name: "a refused watch is seldom tried again", watchError: forbidden, wantNoticedWithin: stockPollInterval, wantMostReads: polls, wantMostWatches: 7},
		{name: "a failing watch falls back to reads", watchError: errors.New("unavailable"), wantNoticedWithin: stockPollInterval, wantMostReads: polls, wantMostWatches: polls},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stockStarts := time.Now().Add(stockStartsAfter)
				var reads, watches int
				monitor := &stockMonitor{
					findLive: func(context.Context) (*coordinationv1.Lease, error) {
						reads++
						if time.Now().Before(stockStarts) {
							return nil, nil
						}
						return leaseRenewedAt("stock", time.Now()), nil
					},
					openWatch: func(context.Context) (watch.Interface, error) {
						watches++
						if test.watchError != nil {
							return nil, test.watchError
						}
						watcher := watch.NewRaceFreeFake()
						// Neither of these shows a running manager.
						watcher.Add(leaseRenewedAt("stock", time.Now().Add(-time.Hour)))
						watcher.Delete(leaseRenewedAt("stock", time.Now()))
						time.AfterFunc(time.Until(stockStarts), func() { watcher.Add(leaseRenewedAt("stock", time.Now())) })
						if test.watchLasts > 0 {
							time.AfterFunc(test.watchLasts, watcher.Stop)
						}
						return watcher, nil
					},
				}

				ctx, cancel := context.WithTimeout(t.Context(), 2*stockStartsAfter)
				defer cancel()
				if err := monitor.run(ctx); err == nil {
					t.Fatal("stock was not noticed")
				}
				if delay := time.Since(stockStarts); delay < 0 || delay > test.wantNoticedWithin {
					t.Errorf("stock was noticed %s after its start, want within %s", delay, test.wantNoticedWithin)
				}
				if reads > test.wantMostReads || watches > test.wantMostWatches {
					t.Errorf("got %d reads and %d watches, want at most %d and %d", reads, watches, test.wantMostReads, test.wantMostWatches)
				}
			})
		})
	}
}

func TestAnUnreadableStockLeaseDoesNotStopTether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unavailable := errors.New("unavailable")
		monitor := &stockMonitor{
			findLive:  func(context.Context) (*coordinationv1.Lease, error) { return nil, unavailable },
			openWatch: func(context.Context) (watch.Interface, error) { return nil, unavailable },
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := monitor.run(ctx); err != nil || ctx.Err() == nil {
			t.Errorf("the monitor ended early, or with an error: %v", err)
		}
	})
}
