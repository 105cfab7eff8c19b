package manager

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/kube"
)

// companionLeaseName is the same in every install.
const companionLeaseName = "tether-companion"

// A companionGate holds a worker back while the companion runs stock's controller of that name.
//
// Each program first lists a controller on its own Lease, and then reads the other's. So of two
// that start at the same moment, at least one sees the other.
type companionGate struct {
	read     func(context.Context) ([]*coordinationv1.Lease, error)
	interval time.Duration
}

// newCompanionGate looks in all namespaces or, if the role does not allow that, beside tether's own Lease.
func newCompanionGate(api *kube.API, ownNamespace string, interval time.Duration) *companionGate {
	client := kube.NewClient(api, leases)
	var warn sync.Once
	return &companionGate{interval: interval, read: func(ctx context.Context) ([]*coordinationv1.Lease, error) {
		found, err := client.List(ctx, metav1.NamespaceAll, metav1.ListOptions{FieldSelector: "metadata.name=" + companionLeaseName})
		if !apierrors.IsForbidden(err) {
			return found, err
		}
		warn.Do(func() {
			klog.FromContext(ctx).Info("Not allowed to look for the companion's Lease in other namespaces, so tether may run a controller that a companion there runs too. Apply the current deploy/manage-all")
		})
		lease, err := client.Get(ctx, kube.Key{Namespace: ownNamespace, Name: companionLeaseName})
		if lease == nil {
			return nil, err
		}
		return []*coordinationv1.Lease{lease}, nil
	}}
}

// await returns true once no live Lease of the companion lists a controller, and false if ctx ends first.
func (g *companionGate) await(ctx context.Context, controller string) bool {
	log := klog.FromContext(ctx).WithValues("controller", controller)
	renewals := leaseRenewals{}
	var lastReason string
	for {
		asked := time.Now()
		found, err := g.read(ctx)
		if apierrors.IsForbidden(err) {
			return true // The roles of an earlier release allow no more, and there was no companion then.
		}
		var reason string
		if err != nil {
			reason = "cannot read the companion's Lease: " + err.Error()
		}
		for _, lease := range found {
			if slices.Contains(strings.Split(lease.Annotations[controllersAnnotation], ","), controller) && renewals.mayBeHeld(lease, asked) {
				reason = "the companion lists it on the Lease " + kube.KeyOf(lease).String() +
					"; add it to the companion's --skip-controllers, and give both programs the same --feature-gates"
			}
		}
		if reason == "" {
			log.Info("Starting a controller")
			return true
		}
		if reason != lastReason && ctx.Err() == nil {
			log.Info("Waiting to start a controller", "reason", reason)
		}
		lastReason = reason
		select {
		case <-ctx.Done():
			return false
		case <-time.After(g.interval):
		}
	}
}

// leaseRenewals has when each Lease was first seen at its present version. Like client-go's
// elector, it does not trust the times in a Lease, which are from another machine's clock.
type leaseRenewals map[kube.Key]leaseRenewal

type leaseRenewal struct {
	resourceVersion string
	seenAt          time.Time
}

// mayBeHeld takes a Lease that was read by a request which began at asked.
func (r leaseRenewals) mayBeHeld(lease *coordinationv1.Lease, asked time.Time) bool {
	if ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return false
	}
	key := kube.KeyOf(lease)
	if r[key].resourceVersion != lease.ResourceVersion {
		r[key] = leaseRenewal{resourceVersion: lease.ResourceVersion, seenAt: time.Now()}
	}
	return asked.Sub(r[key].seenAt) < time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
}
