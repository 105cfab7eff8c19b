package election

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// monitorInterval is how often the leader looks at the other Leases once its controllers run.
const monitorInterval = 10 * time.Second

var (
	waitingControllers = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "tether_waiting_controllers",
		Help: "Controllers that this replica has not started, because another program lists them.",
	})
	missingControllers = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "tether_missing_controllers",
		Help: "Controllers that the companion leaves to tether, and that no tether lists.",
	})
)

// Gate returns a manager whose runnables start only once no other program runs a controller.
func (e *Election) Gate(m manager.Manager, controller string) manager.Manager {
	return gatedManager{Manager: m, election: e, controller: controller}
}

type gatedManager struct {
	manager.Manager
	election   *Election
	controller string
}

func (m gatedManager) Add(runnable manager.Runnable) error {
	if r, says := runnable.(manager.LeaderElectionRunnable); says && !r.NeedLeaderElection() {
		return m.Manager.Add(runnable)
	}
	return m.Manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if !m.election.await(ctx, m.controller) {
			return nil
		}
		m.election.hasStarted.Store(true)
		return runnable.Start(ctx)
	}))
}

// await returns false if ctx ends first.
func (e *Election) await(ctx context.Context, controller string) bool {
	waitingControllers.Inc()
	defer waitingControllers.Dec()
	var lastReason string
	err := wait.PollUntilContextCancel(ctx, e.options.RetryPeriod, true, func(ctx context.Context) (bool, error) {
		reason := e.reasonToWait(ctx, controller)
		if reason != "" && reason != lastReason && ctx.Err() == nil {
			klog.InfoS("Waiting to start a controller", "controller", controller, "reason", reason)
		}
		lastReason = reason
		return reason == "", nil
	})
	return err == nil
}

func (e *Election) reasonToWait(ctx context.Context, controller string) string {
	holders, err := e.others.read(ctx)
	if err != nil {
		return "cannot list Leases in all namespaces: " + err.Error()
	}
	switch at := slices.IndexFunc(holders, func(h holder) bool { return h.runs(controller) }); {
	case at < 0:
		return ""
	case holders[at].isStock:
		return "a stock Cluster API manager holds the Lease " + holders[at].lease + "; if it has stopped, that Lease will expire"
	default:
		return "tether lists it on the Lease " + holders[at].lease + "; give --skip-controllers the value of tether's --controllers, and both programs the same --feature-gates"
	}
}

// Monitor ends the process if a stock manager starts, since that waits for nobody. It also
// logs the controllers that are left to tether, while no tether runs them.
func (e *Election) Monitor(leftToTether []string) manager.Runnable {
	return manager.RunnableFunc(func(ctx context.Context) error {
		var lastMissing []string
		err := wait.PollUntilContextCancel(ctx, monitorInterval, true, func(ctx context.Context) (bool, error) {
			holders, err := e.others.read(ctx)
			if err != nil {
				return false, nil //nolint:nilerr // The elector notices a lasting outage.
			}
			stock := slices.IndexFunc(holders, func(h holder) bool { return h.isStock })
			if stock >= 0 && e.hasStarted.Load() && holders[stock].isRenewed {
				return false, fmt.Errorf("a stock Cluster API manager holds the Lease %s, and both would reconcile the same objects; stop one of them", holders[stock].lease)
			}
			missing := slices.DeleteFunc(slices.Clone(leftToTether), func(controller string) bool {
				return slices.ContainsFunc(holders, func(h holder) bool { return h.runs(controller) })
			})
			if len(missing) > 0 && !slices.Equal(missing, lastMissing) {
				klog.InfoS("No Lease of tether lists some skipped controllers; check that it runs with --manage=all and --leader-elect", "controllers", missing)
			}
			lastMissing = missing
			missingControllers.Set(float64(len(missing)))
			return false, nil
		})
		if wait.Interrupted(err) {
			return nil
		}
		return err
	})
}
