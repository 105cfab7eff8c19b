package resourceset

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// registerMetrics sums over all sets. Many installs have a set for each Cluster,
// so a set's name would be a per-cluster label.
func registerMetrics(registry prometheus.Registerer, c *catalog) {
	sum := func(count func(*edition) int) func() float64 {
		return func() (total float64) {
			for _, e := range c.all() {
				total += float64(count(e))
			}
			return total
		}
	}
	for name, states := range map[string][]state{"applied": {applied}, "failed": {failed}, "waiting": {unchecked, delivering, waiting}} {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
			Name: "tether_addon_deliveries", Help: "Pairs of a set and a matching cluster, by state.", ConstLabels: prometheus.Labels{"state": name},
		}, sum(func(e *edition) (pairs int) {
			counts := e.ledger.tally().counts
			for _, s := range states {
				pairs += counts[s]
			}
			return pairs
		}))
	}
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "tether_addon_faults", Help: "Faults of sets and their sources, such as a source that is missing or does not parse.",
	}, sum(func(e *edition) int { return len(e.faults) }))
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "tether_addon_halted_rollouts", Help: "Sets whose rollout is halted.",
	}, sum(func(e *edition) int {
		if r := e.rollout.Load(); r != nil && r.halted() {
			return 1
		}
		return 0
	}))
}
