package main

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

func (o *runOptions) run(ctx context.Context) error {
	config, _, err := o.connection.load()
	if err != nil {
		return err
	}
	config.QPS, config.Burst = o.qps, o.burst
	api, err := kube.NewAPI(config, o.namespaces...)
	if err != nil {
		return err
	}
	stock := &stockWatch{api: api}
	err = preflight(ctx, api, o.controllers)
	if err == nil {
		o.apiVersion, err = servedVersion(ctx, api.Discovery(), kube.Clusters.Kind)
	}
	if err == nil && o.mode == handover.All {
		err = stock.check(ctx)
	}
	if err != nil {
		return unlessStopping(ctx, err)
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	var ready atomic.Bool
	diagnostics := http.NewServeMux()
	diagnostics.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	servers, err := listen(ctx,
		&server{what: "health probes", flag: "health-addr", address: o.healthAddress, handler: healthHandler(&ready)},
		&server{what: "diagnostics", flag: "diagnostics-address", address: o.diagnosticsAddress, handler: diagnostics})
	if err != nil {
		return err
	}

	// Caches, Events and probes outlive the workers, whose last passes need them.
	supportCtx, stopSupport := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSupport()
	workers := o.buildWorkers(supportCtx, api, registry)

	logger := klog.FromContext(ctx)
	logger.Info("Starting", "version", version(), "server", api.Host(), "manage", o.mode, "namespaces", o.namespaces)
	parts, partsCtx := errgroup.WithContext(ctx)
	for _, server := range servers {
		parts.Go(func() error { return server.serve(supportCtx) })
	}
	parts.Go(func() error { api.Run(supportCtx); return nil })
	if o.mode == handover.All {
		parts.Go(func() error { return stock.run(partsCtx) })
	}
	parts.Go(func() error {
		defer stopSupport()
		if err := api.WaitForCaches(partsCtx); err != nil {
			return unlessStopping(partsCtx, err)
		}
		ready.Store(true)
		logger.Info("Ready")
		var running errgroup.Group
		for _, work := range workers {
			running.Go(func() error { work(partsCtx); return nil })
		}
		<-partsCtx.Done()
		ready.Store(false)
		logger.Info("Stopping once the work in flight has ended")
		return running.Wait()
	})
	return parts.Wait()
}

func (o *runOptions) buildWorkers(ctx context.Context, api *kube.API, registry prometheus.Registerer) []func(context.Context) {
	s := shared{
		api:         api,
		clusters:    sync.OnceValue(func() *kube.Cache[*clusterv1.Cluster] { return kube.NewClusterCache(api) }),
		definitions: sync.OnceValue(func() *kube.DefinitionCache { return kube.NewDefinitionCache(api) }),
		events:      func(component string) *kube.Events { return kube.NewEvents(ctx, api, component) },
		metrics:     queue.NewMetrics(registry),
		registry:    registry,
	}
	o.remote.UserAgent, o.remote.Registry, o.remote.QueueMetrics = userAgent(), registry, s.metrics
	var workers []func(context.Context)
	s.pool = sync.OnceValue(func() *remote.Pool {
		pool := remote.NewPool(api, s.clusters(), o.remote)
		workers = append(workers, pool.Run)
		return pool
	})
	for _, c := range o.controllers {
		worker := c.build(s, o)
		workers = append(workers, worker)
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
