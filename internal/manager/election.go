package manager

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

var errNotLeading = errors.New("this replica does not hold the Lease")

type electionFlags struct {
	enabled                                   bool
	lease                                     kube.Key
	leaseDuration, renewDeadline, retryPeriod time.Duration
}

func (e *electionFlags) addTo(f *pflag.FlagSet) {
	f.BoolVar(&e.enabled, "leader-elect", false, "work only while holding a Lease, so that other replicas can stand by")
	f.DurationVar(&e.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits for a silent leader")
	f.DurationVar(&e.renewDeadline, "leader-elect-renew-deadline", 10*time.Second, "how long a leader goes on writing without renewing the Lease")
	f.DurationVar(&e.retryPeriod, "leader-elect-retry-period", 2*time.Second, "how often the Lease is renewed or tried")
	f.StringVar(&e.lease.Namespace, "leader-elect-resource-namespace", "", "namespace of the Lease (default the Pod's, or the kubeconfig context's)")
	f.StringVar(&e.lease.Name, "leader-elect-resource-name", "", `name of the Lease (default "tether", with a suffix for each choice of --namespace and --controllers)`)
}

// leaseName keeps shards from waiting for each other's Lease.
func leaseName(namespaces []string, running, controllers []*worker.Definition) string {
	shard := slices.Clone(namespaces)
	if len(running) < len(controllers) {
		shard = append(shard, "/"+strings.Join(slices.Sorted(slices.Values(worker.Names(running))), "/"))
	}
	if len(shard) == 0 {
		return "tether"
	}
	slices.Sort(shard)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(shard), ",")))
	return fmt.Sprintf("tether-%x", sum[:4])
}

// An election is this replica's part in choosing a leader.
type election struct {
	resourcelock.LeaseLock
	elector       *leaderelection.LeaderElector
	renewDeadline time.Duration
	// won is closed when this replica has the Lease.
	won chan struct{}
	// heldUntil is nil while it has not.
	heldUntil atomic.Pointer[time.Time]
	// deposed is set if the Lease, as last read, is another's. Only the elector uses it.
	deposed bool
}

func (o *Options) newElection(config *rest.Config, defaultNamespace string) (*election, error) {
	flags := o.election
	e := &election{renewDeadline: flags.renewDeadline, won: make(chan struct{})}
	e.LeaseMeta.Namespace = cmp.Or(flags.lease.Namespace, defaultNamespace)
	e.LeaseMeta.Name = cmp.Or(flags.lease.Name, leaseName(o.namespaces, o.controllers, o.available))
	if len(validation.IsDNS1123Subdomain(e.LeaseMeta.Name))+len(validation.IsDNS1123Label(e.LeaseMeta.Namespace)) > 0 {
		return nil, fmt.Errorf("%q is not a valid name for a Lease; check --leader-elect-resource-namespace and --leader-elect-resource-name", e.Describe())
	}
	host, _ := os.Hostname() // The UUID is what makes it unique.
	e.LockConfig.Identity = host + "_" + string(uuid.NewUUID())

	// One request that hangs must not use up the whole deadline.
	config = rest.CopyConfig(config)
	config.Timeout = flags.renewDeadline / 2
	var err error
	if e.Client, err = coordinationv1client.NewForConfig(config); err != nil {
		return nil, err
	}
	// A Lease stores whole seconds, and a standby goes by what is stored.
	e.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e, LeaseDuration: flags.leaseDuration.Truncate(time.Second), RenewDeadline: flags.renewDeadline, RetryPeriod: flags.retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(e.won) }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return nil, fmt.Errorf("%w; check the --leader-elect-* durations", err)
	}
	return e, nil
}

// run holds the Lease, or waits for it, until ctx ends. It then releases it.
func (e *election) run(ctx context.Context) error {
	e.elector.Run(ctx)
	e.heldUntil.Store(nil)
	return unlessStopping(ctx, fmt.Errorf("lost the Lease %s, and stopped writing; start this replica again", e.Describe()))
}

func (e *election) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := e.LeaseLock.Get(ctx)
	if err == nil {
		if e.deposed = record.HolderIdentity != e.Identity(); e.deposed {
			e.heldUntil.Store(nil)
		}
	}
	return record, raw, err
}

func (e *election) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.write(ctx, record, e.LeaseLock.Create)
}

func (e *election) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.write(ctx, record, e.LeaseLock.Update)
}

func (e *election) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	if record.HolderIdentity != e.Identity() {
		if e.heldUntil.Store(nil); e.deposed {
			return errNotLeading // After a freeze, the elector would release its successor's Lease.
		}
		return send(ctx, record)
	}
	// From before the request, since a standby's clock starts when it lands.
	until := time.Now().Add(e.renewDeadline)
	err := send(ctx, record)
	if err == nil {
		e.deposed = false
		e.heldUntil.Store(&until)
	}
	return err
}

func (e *election) isLeading() bool {
	until := e.heldUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// fence refuses writes by the clock. A process that was frozen past its Lease
// would otherwise write until the elector had noticed.
func (e *election) fence(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.Method != http.MethodGet && !e.isLeading() {
			return nil, errNotLeading
		}
		return next.RoundTrip(request)
	})
}

func (e *election) checkPermissions(ctx context.Context, api *kube.API) error {
	needs := permissions(leases, "", "get", "update")
	for i := range needs {
		needs[i].Name = e.LeaseMeta.Name
	}
	return checkPermissions(ctx, api, e.LeaseMeta.Namespace, append(needs, permissions(leases, "", "create")...))
}
