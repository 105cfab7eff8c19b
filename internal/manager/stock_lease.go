package manager

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/kube"
)

const (
	// stockPollInterval is how often stock's Lease is read while it cannot be watched.
	stockPollInterval = 10 * time.Second
	// refusedWatchRetry keeps 403s rare under a role that grants only "list", and
	// still picks up a corrected role without a restart.
	refusedWatchRetry = 10 * time.Minute
	// stockWatchTimeout has the server end each watch, so that a silently broken one does not last.
	stockWatchTimeout = 10 * time.Minute
)

var (
	// stockLease is the leader election Lease of stock Cluster API, in its usual namespace.
	stockLease         = kube.Key{Namespace: "capi-system", Name: "controller-leader-election-capi"}
	stockLeaseSelector = "metadata.name=" + stockLease.Name

	leases = kube.Resource[*coordinationv1.Lease]{
		Kind:      coordinationv1.SchemeGroupVersion.WithKind("Lease"),
		Plural:    "leases",
		Empty:     &coordinationv1.Lease{},
		EmptyList: &coordinationv1.LeaseList{},
	}
)

// FindLiveStockLease returns the Lease that a running stock manager holds, or nil
// if there is none. It looks in all namespaces or, if the user may not, in stock's
// usual one.
func FindLiveStockLease(ctx context.Context, api *kube.API) (*coordinationv1.Lease, error) {
	client := kube.NewClient(api, leases)
	found, err := client.List(ctx, metav1.NamespaceAll, metav1.ListOptions{FieldSelector: stockLeaseSelector})
	if apierrors.IsForbidden(err) {
		var lease *coordinationv1.Lease
		lease, err = client.Get(ctx, stockLease)
		if lease != nil {
			found = append(found, lease)
		}
	}
	for _, lease := range found {
		if isLive(lease, time.Now()) {
			return lease, nil
		}
	}
	return nil, err
}

// isLive reports whether a Lease has a holder and has not expired.
func isLive(lease *coordinationv1.Lease, now time.Time) bool {
	if ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		return false
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return now.Before(lease.Spec.RenewTime.Add(duration))
}

// A stockMonitor stops --manage=all when a stock manager appears, because both
// would reconcile the same objects.
//
// It is not an informer, because the Lease is optional: tether must start, and
// stay quiet, under a role that allows no watch or no access at all.
type stockMonitor struct {
	findLive func(context.Context) (*coordinationv1.Lease, error)
	// openWatch starts with an event for each Lease that exists.
	openWatch func(context.Context) (watch.Interface, error)
	// unreadable keeps a lasting failure from being logged at every poll.
	unreadable bool
}

func newStockMonitor(api *kube.API) *stockMonitor {
	source := kube.NewClient(api, leases).Source(metav1.NamespaceAll, "", stockLeaseSelector)
	return &stockMonitor{
		findLive: func(ctx context.Context) (*coordinationv1.Lease, error) {
			return FindLiveStockLease(ctx, api)
		},
		openWatch: func(ctx context.Context) (watch.Interface, error) {
			return source.WatchWithContext(ctx, metav1.ListOptions{TimeoutSeconds: new(int64(stockWatchTimeout.Seconds()))})
		},
	}
}

// run returns an error when a stock manager runs, or nil when ctx ends.
//
// It watches the Lease. Whenever the watch is down, because it has ended, failed
// or been refused, it reads the Lease every stockPollInterval instead.
func (s *stockMonitor) run(ctx context.Context) error {
	var nextWatch time.Time
	for {
		if !time.Now().Before(nextWatch) {
			lease, err := s.watchUntilLive(ctx)
			if lease != nil {
				return stockIsRunning(lease)
			}
			if apierrors.IsForbidden(err) {
				nextWatch = time.Now().Add(refusedWatchRetry)
				klog.FromContext(ctx).Info("Not allowed to watch stock Cluster API's Lease, so polling it instead. Apply the current deploy/manage-all to grant the watch",
					"lease", stockLease.Name, "interval", stockPollInterval)
			}
		}
		if err := s.check(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(stockPollInterval):
		}
	}
}

// watchUntilLive returns nil if the watch ends before it has shown a live Lease.
func (s *stockMonitor) watchUntilLive(ctx context.Context) (*coordinationv1.Lease, error) {
	watcher, err := s.openWatch(ctx)
	if err != nil {
		return nil, err
	}
	defer watcher.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case event, open := <-watcher.ResultChan():
			if !open || event.Type == watch.Error {
				return nil, nil
			}
			lease, isLease := event.Object.(*coordinationv1.Lease)
			if isLease && event.Type != watch.Deleted && isLive(lease, time.Now()) {
				return lease, nil
			}
		}
	}
}

// check reads the Lease once, and fails only if a stock manager runs.
func (s *stockMonitor) check(ctx context.Context) error {
	lease, err := s.findLive(ctx)
	if lease != nil {
		return stockIsRunning(lease)
	}
	if err != nil && ctx.Err() == nil && !s.unreadable {
		klog.FromContext(ctx).Error(err, "Cannot read stock Cluster API's Lease, so tether cannot tell whether a stock manager runs too. deploy/manage-all grants the permission",
			"lease", stockLease)
	}
	s.unreadable = err != nil
	return nil
}

func stockIsRunning(lease *coordinationv1.Lease) error {
	return fmt.Errorf("a stock Cluster API manager holds the Lease %s, and with --manage=all both would reconcile the same objects; stop that manager, or use --manage=handed-over", kube.KeyOf(lease))
}
