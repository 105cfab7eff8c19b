package manager

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/kube"
)

const stockCheckInterval = 2 * time.Second

var (
	stockLease = kube.Key{Namespace: "capi-system", Name: "controller-leader-election-capi"}

	leases = kube.Resource[*coordinationv1.Lease]{
		Kind: coordinationv1.SchemeGroupVersion.WithKind("Lease"), Plural: "leases",
		Empty: &coordinationv1.Lease{}, EmptyList: &coordinationv1.LeaseList{},
	}
)

// A stockWatch ends --manage=all when a stock manager appears, since the two
// would then write the same objects.
type stockWatch struct {
	api            *kube.API
	warnedOfAccess bool
}

func (s *stockWatch) run(ctx context.Context) error {
	return unlessStopping(ctx, wait.PollUntilContextCancel(ctx, stockCheckInterval, false, func(ctx context.Context) (bool, error) {
		return false, s.check(ctx)
	}))
}

func (s *stockWatch) check(ctx context.Context) error {
	found, err := s.findLeases(ctx)
	if err != nil && ctx.Err() == nil && !s.warnedOfAccess {
		klog.FromContext(ctx).Error(err, "Cannot read stock Cluster API's Lease, and so cannot tell whether a stock manager runs too", "lease", stockLease)
	}
	s.warnedOfAccess = err != nil
	for _, lease := range found {
		if isHeld(lease, time.Now()) {
			return fmt.Errorf("a stock Cluster API manager holds the Lease %s, and --manage=all would fight it; stop that manager, or use --manage=handed-over", kube.KeyOf(lease))
		}
	}
	return nil
}

// findLeases looks in every namespace if it may, else in stock's usual one.
func (s *stockWatch) findLeases(ctx context.Context) ([]*coordinationv1.Lease, error) {
	client := kube.NewClient(s.api, leases)
	found, err := client.List(ctx, metav1.NamespaceAll, metav1.ListOptions{FieldSelector: "metadata.name=" + stockLease.Name})
	if !apierrors.IsForbidden(err) {
		return found, err
	}
	lease, err := client.Get(ctx, stockLease)
	if lease == nil {
		return nil, err
	}
	return []*coordinationv1.Lease{lease}, nil
}

func isHeld(lease *coordinationv1.Lease, now time.Time) bool {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && now.Before(lease.Spec.RenewTime.Add(duration))
}
