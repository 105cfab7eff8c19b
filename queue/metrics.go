package queue

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics measures any number of queues with distinct names.
type Metrics struct {
	factory   promauto.Factory
	syncs     *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

// NewMetrics registers the queue metrics.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	return &Metrics{
		factory: factory,
		syncs: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "tether_syncs_total",
			Help: "Finished syncs, by outcome.",
		}, []string{"queue", "outcome"}),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "tether_sync_duration_seconds",
			Help:    "Time that a sync took, waiting included.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, []string{"queue"}),
	}
}

// register creates all of a queue's series, so that rate() sees the first
// increment of each, and a missing series always means a missing queue.
func (m *Metrics) register(queue string, depth func() int) {
	if m == nil {
		return
	}
	for _, outcome := range outcomeLabels {
		m.syncs.WithLabelValues(queue, outcome)
	}
	m.durations.WithLabelValues(queue)
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "tether_queue_depth",
		Help:        "Keys that are due and waiting for a sync.",
		ConstLabels: prometheus.Labels{"queue": queue},
	}, func() float64 { return float64(depth()) })
}

func (m *Metrics) observe(queue string, outcome outcomeKind, took time.Duration) {
	if m == nil {
		return
	}
	m.syncs.WithLabelValues(queue, outcomeLabels[outcome]).Inc()
	m.durations.WithLabelValues(queue).Observe(took.Seconds())
}
