package queue_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tether/tether/queue"
)

// deliver makes one request after another inside a single Wait, as the add-on worker does.
func deliver(ctx context.Context, requests int, latency func() time.Duration) {
	queue.Wait(ctx, func(ctx context.Context) {
		for range requests {
			select {
			case <-time.After(latency()):
				queue.Progress(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
}

func constant(latency time.Duration) func() time.Duration {
	return func() time.Duration { return latency }
}

// A peakCounter remembers the most syncs that were in progress at once.
type peakCounter struct {
	mu            sync.Mutex
	current, peak int
}

func (c *peakCounter) add(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current += delta
	c.peak = max(c.peak, c.current)
}

func TestHealthyDeliveriesThatTakeSecondsDoNotWidenTheWindow(t *testing.T) {
	for _, test := range []struct {
		name     string
		priority queue.Priority
		requests int
		// Each request takes a random time between these two.
		fastest, slowest time.Duration
	}{
		{name: "many quick requests", requests: 100, fastest: 50 * time.Millisecond, slowest: 51 * time.Millisecond},
		{name: "urgent keys", priority: queue.Urgent, requests: 20, fastest: 200 * time.Millisecond, slowest: 201 * time.Millisecond},
		{name: "half of the answers are slow", requests: 20, fastest: 10 * time.Millisecond, slowest: 800 * time.Millisecond},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const keys = 500
				var inProgress peakCounter
				var finished sync.WaitGroup
				finished.Add(keys)
				q := queue.New(queue.Config{Concurrency: 10}, func(ctx context.Context, key int) (queue.Outcome, error) {
					defer finished.Done()
					inProgress.add(1)
					defer inProgress.add(-1)
					random := rand.New(rand.NewPCG(uint64(key), 0))
					deliver(ctx, test.requests, func() time.Duration {
						return test.fastest + time.Duration(random.Int64N(int64(test.slowest-test.fastest)))
					})
					return queue.Done(), nil
				})
				for key := range keys {
					q.Add(key, test.priority)
				}
				start(t, q)
				finished.Wait()
				if inProgress.peak != 100 {
					t.Errorf("%d syncs were in progress at once, want the window's 100", inProgress.peak)
				}
			})
		})
	}
}

func TestSlowClustersDoNotStarveTheRest(t *testing.T) {
	const hang = time.Hour
	for _, test := range []struct {
		name     string
		clusters int
		// latency is that of each request to a cluster, whose delivery never ends.
		latency func(cluster int) time.Duration
		within  time.Duration
	}{
		{
			name:     "ten thousand that hang",
			clusters: 10_000,
			latency:  func(int) time.Duration { return hang },
			within:   4 * time.Second,
		},
		{
			name:     "a few that answer among many that hang",
			clusters: 1000,
			latency: func(cluster int) time.Duration {
				if cluster%50 == 0 {
					return 100 * time.Millisecond
				}
				return hang
			},
			within: 2 * time.Second,
		},
		{
			name:     "all answer, but never finish",
			clusters: 500,
			latency:  func(int) time.Duration { return 300 * time.Millisecond },
			within:   time.Minute,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				served := make(chan struct{})
				q := queue.New(queue.Config{}, func(ctx context.Context, key int) (queue.Outcome, error) {
					if key == test.clusters {
						close(served)
					} else {
						deliver(ctx, 1<<30, constant(test.latency(key)))
					}
					return queue.Done(), nil
				})
				for key := range test.clusters + 1 {
					q.Add(key, queue.Bulk)
				}
				start(t, q)
				select {
				case <-served:
				case <-time.After(test.within):
					t.Errorf("the healthy key was not served in %s", test.within)
				}
			})
		})
	}
}

func TestAnUrgentKeyOvertakesTheSyncsThatAreBackFromWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const urgent = -1
		const write = 10 * time.Millisecond
		served := make(chan time.Time, 1)
		q := queue.New(queue.Config{}, func(ctx context.Context, key int) (queue.Outcome, error) {
			if key == urgent {
				served <- time.Now()
			}
			queue.Wait(ctx, func(context.Context) { time.Sleep(10 * write) })
			time.Sleep(write)
			return queue.Done(), nil
		})
		for key := range 1000 {
			q.Add(key, queue.Bulk)
		}
		start(t, q)
		time.Sleep(50 * write)
		added := time.Now()
		q.Add(urgent, queue.Urgent)
		if waited := (<-served).Sub(added); waited > 5*write {
			t.Errorf("it waited for %d other syncs", waited/write)
		}
	})
}

func TestAFloodOfUrgentKeysLetsWaitingSyncsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()
		var ended time.Duration
		q := queue.New(queue.Config{}, func(ctx context.Context, key int) (queue.Outcome, error) {
			time.Sleep(time.Millisecond)
			if key == 0 {
				queue.Wait(ctx, func(context.Context) { time.Sleep(50 * time.Millisecond) })
				ended = time.Since(started)
			}
			return queue.Done(), nil
		})
		q.Add(0, queue.Bulk)
		_, stop := start(t, q)
		synctest.Wait()
		for key := range 1000 {
			q.Add(1+key, queue.Urgent)
		}
		time.Sleep(time.Minute)
		stop()
		if ended == 0 || ended > 60*time.Millisecond {
			t.Errorf("a sync that waited for 50ms ended after %s", ended)
		}
	})
}

func TestAnUrgentKeyPassesAFullWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const urgent = -1
		served := make(chan time.Time, 1)
		q := queue.New(queue.Config{Concurrency: 10}, func(ctx context.Context, key int) (queue.Outcome, error) {
			if key == urgent {
				served <- time.Now()
				return queue.Done(), nil
			}
			// They keep coming back, so none is stalled.
			for range 50 {
				queue.Wait(ctx, func(context.Context) { time.Sleep(100 * time.Millisecond) })
			}
			return queue.Done(), nil
		})
		for key := range 200 {
			q.Add(key, queue.Bulk)
		}
		start(t, q)
		time.Sleep(10 * time.Millisecond)
		added := time.Now()
		q.Add(urgent, queue.Urgent)
		if waited := (<-served).Sub(added); waited > 0 {
			t.Errorf("the urgent key waited for %s", waited)
		}
	})
}

func TestUrgentKeysDoNotHideHangingSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hanging = 5000
		var served atomic.Bool
		q := queue.New(queue.Config{}, func(ctx context.Context, key int) (queue.Outcome, error) {
			switch {
			case key < 0:
				queue.Wait(ctx, func(context.Context) { time.Sleep(20 * time.Millisecond) })
			case key < hanging:
				queue.Wait(ctx, func(context.Context) { time.Sleep(time.Minute) })
			default:
				served.Store(true)
			}
			return queue.Done(), nil
		})
		for key := range hanging + 1 {
			q.Add(key, queue.Bulk)
		}
		start(t, q)
		for key := range 100 {
			time.Sleep(100 * time.Millisecond)
			q.Add(-1-key, queue.Urgent)
		}
		if !served.Load() {
			t.Errorf("the key behind %d hanging ones was not served in 10 seconds", hanging)
		}
		time.Sleep(time.Hour)
	})
}

func TestPastStallsDoNotWidenTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hanging = 801
		const window = 100
		var healthy atomic.Int64
		q := queue.New(queue.Config{}, func(ctx context.Context, key int) (queue.Outcome, error) {
			if key >= hanging {
				healthy.Add(1)
			}
			queue.Wait(ctx, func(context.Context) { time.Sleep(time.Minute) })
			return queue.Done(), nil
		})
		start(t, q)
		for key := range hanging {
			q.Add(key, queue.Bulk)
		}
		time.Sleep(time.Hour)
		for key := range 1000 {
			q.Add(hanging+key, queue.Bulk)
		}
		synctest.Wait()
		if healthy.Load() != window {
			t.Errorf("%d syncs started at once, want %d", healthy.Load(), window)
		}
		time.Sleep(time.Hour)
	})
}

func TestSyncsThatAreSlowTogetherDoNotWidenTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const window = 10
		var started atomic.Int32
		q := queue.New(queue.Config{Concurrency: window, Window: window}, func(ctx context.Context, _ int) (queue.Outcome, error) {
			started.Add(1)
			queue.Wait(ctx, func(context.Context) { time.Sleep(300 * time.Millisecond) })
			queue.Wait(ctx, func(context.Context) { time.Sleep(300 * time.Millisecond) })
			return queue.Done(), nil
		})
		for key := range 10 * window {
			q.Add(key, queue.Bulk)
		}
		start(t, q)
		time.Sleep(590 * time.Millisecond)
		if got := started.Load(); got != window {
			t.Errorf("%d syncs have started, with a window of %d", got, window)
		}
	})
}

func TestHangingSyncsDoNotStarveTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hanging = 1000
		served := make(chan struct{})
		q := queue.New(queue.Config{Concurrency: 2}, func(ctx context.Context, key int) (queue.Outcome, error) {
			if key == hanging {
				close(served)
			} else {
				queue.Wait(ctx, func(ctx context.Context) { <-ctx.Done() })
			}
			return queue.Done(), nil
		})
		for key := range hanging + 1 {
			q.Add(key, queue.Bulk)
		}
		start(t, q)
		select {
		case <-served:
		case <-time.After(2 * time.Second):
			t.Error("the healthy key is still behind the hanging ones")
		}
	})
}
