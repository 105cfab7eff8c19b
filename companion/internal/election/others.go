package election

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// A holder is a Lease of tether or stock that may be held.
type holder struct {
	lease string
	// Stock lists no controllers, and runs them all.
	isStock     bool
	controllers []string
	// isRenewed is set once the Lease has been seen to change. Until then its holder may be dead.
	isRenewed bool
}

func (h holder) runs(controller string) bool {
	return h.isStock || slices.Contains(h.controllers, controller)
}

// otherLeases reads the Leases of tether and stock, in all namespaces. Use it only while this
// replica leads: an earlier result would be from before its own Lease had its list.
type otherLeases struct {
	list func(context.Context, metav1.ListOptions) (*coordinationv1.LeaseList, error)
	// maxAge lets the controllers that wait share one read.
	maxAge time.Duration

	mu      sync.Mutex
	readAt  time.Time
	holders []holder
	// versions has when each Lease was first seen as it is now. Like client-go's elector, this
	// does not trust the times in a Lease, which are from another machine's clock.
	versions map[types.UID]leaseVersion
}

type leaseVersion struct {
	resourceVersion string
	seenAt          time.Time
	isRenewal       bool
}

func (o *otherLeases) read(ctx context.Context) ([]holder, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	asked := time.Now()
	if asked.Sub(o.readAt) < o.maxAge {
		return o.holders, nil
	}
	var holders []holder
	versions := map[types.UID]leaseVersion{}
	for _, query := range []metav1.ListOptions{{FieldSelector: stockLeases}, {LabelSelector: tetherLeases}} {
		found, err := o.list(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, lease := range found.Items {
			version, isKnown := o.versions[lease.UID]
			if version.resourceVersion != lease.ResourceVersion {
				version = leaseVersion{resourceVersion: lease.ResourceVersion, seenAt: time.Now(), isRenewal: isKnown}
			}
			versions[lease.UID] = version
			duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
			if ptr.Deref(lease.Spec.HolderIdentity, "") == "" || asked.Sub(version.seenAt) >= duration {
				continue
			}
			isStock := query.FieldSelector == stockLeases
			if isStock && hasLongExpired(&lease) {
				continue
			}
			holders = append(holders, holder{
				lease: lease.Namespace + "/" + lease.Name, isStock: isStock, isRenewed: version.isRenewal,
				controllers: strings.Split(lease.Annotations[controllersAnnotation], ","),
			})
		}
	}
	o.readAt, o.holders, o.versions = asked, holders, versions
	return holders, nil
}

// hasLongExpired allows for a clock that is an hour off. Stock never releases its Lease, so
// without this every later leader of the companion would wait that out once more.
func hasLongExpired(lease *coordinationv1.Lease) bool {
	return lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) > time.Hour
}
