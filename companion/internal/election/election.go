// Package election elects the companion's leader, and keeps it from running a controller that
// tether or stock runs. tether's half is in internal/manager, which this module cannot import.
//
// Each program lists its controllers on its own Lease, and only then reads the other's. So of two
// that start at the same moment, at least one sees the other, and waits.
package election

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
)

// These are stored data: see docs/stored-data.md.
const (
	// LeaseName is not stock's, since tether exits when it sees that one held.
	LeaseName             = "tether-companion"
	controllersAnnotation = "tether/controllers"
	tetherLeases          = "tether/program=tether"
	stockLeases           = "metadata.name=controller-leader-election-capi"
)

var errLapsed = errors.New("the Lease was not renewed in time, so another program may have started this replica's controllers")

// Options are the flags --leader-elect*.
type Options struct {
	Enabled                                   bool
	Namespace                                 string
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration
}

// An Election is one replica's part in it.
type Election struct {
	options Options
	own     *ownLease
	others  *otherLeases
	// hasStarted is set once any controller has passed its gate.
	hasStarted atomic.Bool
}

// New takes the controllers to list on the Lease.
func New(config *rest.Config, options Options, controllers []string) (*Election, error) {
	config = rest.CopyConfig(config)
	config.Timeout = options.RenewDeadline / 2 // One request that hangs must not use up the whole deadline.
	client, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	options.LeaseDuration = options.LeaseDuration.Truncate(time.Second) // As the Lease stores it.
	return &Election{
		options: options,
		own:     &ownLease{LeaseInterface: client.Leases(options.Namespace), controllers: controllers, duration: options.LeaseDuration},
		others:  &otherLeases{list: client.Leases(metav1.NamespaceAll).List, maxAge: options.RetryPeriod / 2},
	}, nil
}

// Configure has a manager take part in the election.
func (e *Election) Configure(settings *ctrl.Options) {
	hostname, _ := os.Hostname() // It only helps people. The UUID makes the identity unique.
	settings.LeaderElection, settings.LeaderElectionID = true, LeaseName
	settings.LeaderElectionResourceLockInterface = &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.options.Namespace, Name: LeaseName},
		Client:     e.own,
		LockConfig: resourcelock.ResourceLockConfig{Identity: hostname + "_" + string(uuid.NewUUID())},
	}
	settings.LeaseDuration, settings.RenewDeadline, settings.RetryPeriod = &e.options.LeaseDuration, &e.options.RenewDeadline, &e.options.RetryPeriod
	// This is safe because the process ends as soon as the manager has stopped.
	settings.LeaderElectionReleaseOnCancel = true
}

// RefuseWritesOnceLapsed wraps a transport. A leader that was frozen for longer than its Lease
// lasts would otherwise write for seconds before it notices. A standby's access reviews pass.
func (e *Election) RefuseWritesOnceLapsed(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(request *http.Request) (*http.Response, error) {
		if request.Method != http.MethodGet && e.own.isOlderThan(e.options.RenewDeadline) {
			return nil, errLapsed
		}
		return next.RoundTrip(request)
	})
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// ownLease is the elector's client. It puts the list of controllers into each write of the
// Lease, so that there is no moment at which this replica leads and the Lease has another's list.
type ownLease struct {
	coordinationv1client.LeaseInterface
	controllers []string
	duration    time.Duration
	// renewedAt is from before the last successful write, and is nil until this replica leads.
	renewedAt atomic.Pointer[time.Time]
}

// Leases implements coordinationv1client.LeasesGetter.
func (l *ownLease) Leases(string) coordinationv1client.LeaseInterface { return l }

func (l *ownLease) Create(ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return l.write(lease, func() (*coordinationv1.Lease, error) { return l.LeaseInterface.Create(ctx, lease, options) })
}

func (l *ownLease) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return l.write(lease, func() (*coordinationv1.Lease, error) { return l.LeaseInterface.Update(ctx, lease, options) })
}

func (l *ownLease) write(lease *coordinationv1.Lease, send func() (*coordinationv1.Lease, error)) (*coordinationv1.Lease, error) {
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, controllersAnnotation, strings.Join(l.controllers, ","))
	began := time.Now()
	written, err := send()
	if err != nil {
		return nil, err
	}
	// client-go renews a Lease that has expired, if no other replica has taken it. The check
	// follows the write, since the process may be frozen in the middle of it.
	if l.isOlderThan(l.duration) {
		return nil, errLapsed
	}
	l.renewedAt.Store(&began)
	return written, nil
}

func (l *ownLease) isOlderThan(limit time.Duration) bool {
	renewedAt := l.renewedAt.Load()
	return renewedAt != nil && time.Since(*renewedAt) >= limit
}
