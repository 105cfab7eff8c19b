package remote

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	openClients            prometheus.Gauge
	failedDials, contended prometheus.Counter
}

// newMetrics registers nothing if registry is nil.
func newMetrics(registry prometheus.Registerer) metrics {
	factory := promauto.With(registry)
	return metrics{
		openClients: factory.NewGauge(prometheus.GaugeOpts{
			Name: "tether_workload_connections",
			Help: "Open connections to workload clusters.",
		}),
		failedDials: factory.NewCounter(prometheus.CounterOpts{
			Name: "tether_workload_dial_failures_total",
			Help: "Attempts to connect to a workload cluster that failed.",
		}),
		contended: factory.NewCounter(prometheus.CounterOpts{
			Name: "tether_workload_lock_contention_total",
			Help: "Requests for a connection that found its lock held.",
		}),
	}
}
