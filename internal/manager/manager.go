// Package manager runs the workers: it is "tether run".
package manager

import (
	"context"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// gcPercent trades a few percent of CPU for a tenth of the memory, against Go's default of 100.
const gcPercent = 70

// A manager is the parts of "tether run".
type manager struct {
	// api is the workers'. direct is for what a standby may write too.
	api, direct *kube.API
	registry    *prometheus.Registry
	// election is nil without --leader-elect, and stock without --manage=all.
	election *election
	stock    *stockWatch
	servers  []*server
	ready    atomic.Bool
}

// Run runs the workers until ctx ends.
func (o *Options) Run(ctx context.Context, config *rest.Config, namespace string) error {
	m, err := o.connect(config, namespace)
	if err == nil {
		err = o.check(ctx, m)
	}
	if err != nil {
		return unlessStopping(ctx, err)
	}
	diagnostics, err := o.diagnosticsServer(m.direct, m.registry)
	if err != nil {
		return err
	}
	m.servers, err = listen(ctx, diagnostics, &server{what: "health probes", flag: "health-addr", address: o.healthAddress, handler: healthHandler(&m.ready)})
	if err != nil {
		return err
	}

	// Caches, Events, probes and the Lease outlive the workers, whose last passes need them.
	supportCtx, stopSupport := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSupport()
	workers := o.buildWorkers(supportCtx, m.api, m.registry)

	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	klog.FromContext(ctx).Info("Starting", "version", o.version, "server", m.api.Host(), "manage", o.mode, "namespaces", o.namespaces)
	parts, partsCtx := errgroup.WithContext(ctx)
	for _, server := range m.servers {
		parts.Go(func() error { return server.serve(supportCtx) })
	}
	parts.Go(func() error { m.api.Run(supportCtx); return nil })
	if m.stock != nil {
		parts.Go(func() error { return m.stock.run(partsCtx) })
	}
	parts.Go(func() error {
		defer stopSupport()
		if err := m.api.WaitForCaches(partsCtx); err != nil {
			return unlessStopping(partsCtx, err)
		}
		m.ready.Store(true)
		context.AfterFunc(partsCtx, func() { m.ready.Store(false) })
		klog.FromContext(ctx).Info("Ready")
		if m.election != nil {
			parts.Go(func() error { return m.election.run(supportCtx) })
		}
		m.work(partsCtx, workers)
		return nil
	})
	return parts.Wait()
}

func (o *Options) connect(config *rest.Config, namespace string) (*manager, error) {
	var err error
	m := &manager{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	requests := newRequestMetrics(m.registry)
	config.Wrap(requests.measure("management"))
	o.remote.Wrap = requests.measure("workload")
	if m.direct, err = kube.NewAPI(config, o.namespaces...); err != nil {
		return nil, err
	}
	if o.mode == handover.All {
		m.stock = &stockWatch{api: m.direct}
	}
	if o.election.enabled {
		if m.election, err = o.newElection(config, namespace); err != nil {
			return nil, err
		}
		config.Wrap(m.election.fence)
		o.remote.Wrap = transport.Wrappers(o.remote.Wrap, m.election.fence)
	}
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "tether_leader", Help: "1 while this replica may write, else 0."}, func() float64 {
		if m.election == nil || m.election.isLeading() {
			return 1
		}
		return 0
	})
	config.QPS, config.Burst = o.qps, o.burst
	m.api, err = kube.NewAPI(config, o.namespaces...)
	return m, err
}

// check finds what would otherwise be retried for ever.
func (o *Options) check(ctx context.Context, m *manager) error {
	err := preflight(ctx, m.direct, o.controllers)
	if err == nil {
		o.apiVersion, err = servedVersion(ctx, m.direct.Discovery(), kube.Clusters.Kind)
	}
	if err == nil && m.election != nil {
		err = m.election.checkPermissions(ctx, m.direct)
	}
	if err == nil && m.stock != nil {
		err = m.stock.check(ctx)
	}
	return err
}

// work runs the workers from when this replica leads, until ctx ends.
func (m *manager) work(ctx context.Context, workers []func(context.Context)) {
	if m.election != nil {
		select {
		case <-m.election.won:
		case <-ctx.Done():
			return
		}
	}
	var running sync.WaitGroup
	for _, work := range workers {
		running.Go(func() { work(ctx) })
	}
	<-ctx.Done()
	klog.FromContext(ctx).Info("Stopping once the work in flight has ended")
	running.Wait()
}

func (o *Options) buildWorkers(ctx context.Context, api *kube.API, registry prometheus.Registerer) []func(context.Context) {
	s := worker.Environment{
		ClusterAPIVersion: o.apiVersion,
		Mode:              o.mode,
		Controllers:       worker.Names(o.controllers),
		SyncPeriod:        o.syncPeriod,
		LeaderElection:    o.election.enabled,
		API:               api,
		Clusters:          sync.OnceValue(func() *kube.Cache[*clusterv1.Cluster] { return kube.NewClusterCache(api) }),
		CRDs:              sync.OnceValue(func() *kube.DefinitionCache { return kube.NewDefinitionCache(api) }),
		Events:            func(component string) *kube.Events { return kube.NewEvents(ctx, api, component) },
		QueueMetrics:      queue.NewMetrics(registry),
		Registry:          registry,
	}
	o.remote.UserAgent, o.remote.Registry, o.remote.QueueMetrics = "tether/"+o.version, registry, s.QueueMetrics
	var workers []func(context.Context)
	s.Connections = sync.OnceValue(func() *remote.Pool {
		pool := remote.NewPool(api, s.Clusters(), o.remote)
		workers = append(workers, pool.Run)
		return pool
	})
	for _, c := range o.controllers {
		built := o.constructors[c](s)
		workers = append(workers, built.Run)
	}
	return workers
}

// unlessStopping drops an error that a signal caused: that is a clean exit.
func unlessStopping(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // See above.
	}
	return err
}
