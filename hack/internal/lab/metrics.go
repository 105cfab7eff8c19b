package lab

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ErrNoSuchMetric means that no series matches. It is not a 0, because a check
// that a counter is 0 would then pass for a metric that was misspelled or removed.
var ErrNoSuchMetric = errors.New("tether serves no such metric")

// Metrics returns the manager's metrics in Prometheus's text format.
func (m *Manager) Metrics(ctx context.Context) (string, error) { return m.Diagnostic(ctx, "/metrics") }

// Metric adds up the series that match a selector. The selector is a metric's whole
// name, optionally followed by its first labels as served, in alphabetical order:
//
//	tether_syncs_total
//	tether_syncs_total{outcome="error"
func (m *Manager) Metric(ctx context.Context, selector string) (float64, error) {
	page, err := m.Metrics(ctx)
	if err != nil {
		return 0, err
	}
	return sumSeries(page, selector)
}

func sumSeries(page, selector string) (float64, error) {
	wantName, _, _ := strings.Cut(selector, "{")
	sum := 0.0
	found := false
	for line := range strings.Lines(page) {
		nameEnd := strings.IndexAny(line, "{ ")
		if nameEnd < 0 || line[:nameEnd] != wantName || !strings.HasPrefix(line, selector) {
			continue
		}
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		if err != nil {
			return 0, err
		}
		sum += value
		found = true
	}
	if !found {
		return 0, fmt.Errorf("%w: %s", ErrNoSuchMetric, selector)
	}
	return sum, nil
}

// AwaitSyncs returns when a queue has finished count more reconciles.
func (m *Manager) AwaitSyncs(ctx context.Context, timeout time.Duration, queue string, count int) error {
	before, err := m.finishedSyncs(ctx, queue)
	if err != nil {
		return err
	}
	return m.Await(ctx, timeout, func(ctx context.Context) error {
		now, err := m.finishedSyncs(ctx, queue)
		if err != nil {
			return err
		}
		if finished := int(now - before); finished < count {
			return fmt.Errorf("the queue %s has finished %d of %d reconciles", queue, finished, count)
		}
		return nil
	})
}

func (m *Manager) finishedSyncs(ctx context.Context, queue string) (float64, error) {
	page, err := m.Metrics(ctx)
	if err != nil {
		return 0, err
	}
	finished, err := sumSeries(page, fmt.Sprintf("tether_sync_duration_seconds_count{queue=%q", queue))
	if errors.Is(err, ErrNoSuchMetric) {
		// The first release has that series only after the queue's first reconcile.
		// The queue's depth is there from the start, and shows that the name is right.
		_, err = sumSeries(page, fmt.Sprintf("tether_queue_depth{queue=%q", queue))
	}
	return finished, err
}
