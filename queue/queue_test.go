package queue_test

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/tether/tether/queue"
)

// These tests run in synctest bubbles, where sleeping only moves a fake clock.

// start runs q until stop is called, which waits for Run to return.
func start[K comparable](t *testing.T, q *queue.Queue[K]) (log ktesting.Buffer, stop func()) {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logger))
	var running sync.WaitGroup
	running.Go(func() { q.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return logger.GetSink().(ktesting.Underlier).GetBuffer(), stop
}

type step func() (queue.Outcome, error)

func fail() (queue.Outcome, error) { return queue.Done(), errors.New("refused") }

func end(outcome queue.Outcome) step { return func() (queue.Outcome, error) { return outcome, nil } }

// replay syncs one key through the steps, and returns the pause after each.
func replay(t *testing.T, steps ...step) (pauses []time.Duration, log string) {
	synctest.Test(t, func(t *testing.T) {
		var times []time.Time
		q := queue.New(queue.Config{}, func(context.Context, string) (queue.Outcome, error) {
			times = append(times, time.Now())
			if len(times) > len(steps) {
				return queue.Done(), nil
			}
			return steps[len(times)-1]()
		})
		buffer, stop := start(t, q)
		q.Add("key", queue.Bulk)
		time.Sleep(time.Hour)
		stop()
		for i := 1; i < len(times); i++ {
			pauses = append(pauses, times[i].Sub(times[i-1]))
		}
		log = buffer.String()
	})
	return pauses, log
}

func TestOutcomesSetTheNextSync(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		name       string
		steps      []step
		wantPauses []time.Duration
	}{
		{name: "done is not repeated", steps: []step{end(queue.Done())}},
		{name: "parked is not repeated", steps: []step{end(queue.Parked())}},
		{name: "errors back off", steps: []step{fail, fail, fail}, wantPauses: []time.Duration{100 * ms, 200 * ms, 400 * ms}},
		{
			name:       "a delay ends the backoff",
			steps:      []step{fail, fail, end(queue.After(time.Minute)), fail},
			wantPauses: []time.Duration{100 * ms, 200 * ms, time.Minute, 100 * ms},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			pauses, _ := replay(t, test.steps...)
			if !slices.Equal(pauses, test.wantPauses) {
				t.Errorf("got %v, want %v", pauses, test.wantPauses)
			}
		})
	}
}

func TestAKeyIsNeverGivenUp(t *testing.T) {
	pauses, _ := replay(t, slices.Repeat([]step{fail}, 40)...)
	if len(pauses) != 40 || slices.Max(pauses) != time.Minute {
		t.Errorf("got %v, want 40 retries at most a minute apart", pauses)
	}
}

func TestBusyCostsMillisecondsAndNoBackoff(t *testing.T) {
	pauses, log := replay(t, append(slices.Repeat([]step{end(queue.Busy())}, 20), fail)...)
	if pauses[0] < 10*time.Millisecond || pauses[0] > 20*time.Millisecond || slices.Max(pauses) > 500*time.Millisecond {
		t.Errorf("busy keys waited %v", pauses)
	}
	if first := pauses[20]; first != 100*time.Millisecond {
		t.Errorf("the first error waited %s", first)
	}
	if logged := strings.Count(log, "Sync failed"); logged != 1 {
		t.Errorf("%d failures were logged, want 1", logged)
	}
}

func TestAConflictThatPersistsBacksOffAndIsLogged(t *testing.T) {
	lose := end(queue.Conflict(errors.New("the object has been modified")))

	pauses, log := replay(t, lose, lose, end(queue.After(time.Second)), lose, lose, lose)
	for _, first := range []time.Duration{pauses[0], pauses[3]} {
		if first < 10*time.Millisecond || first > 20*time.Millisecond {
			t.Errorf("a first conflict waited %s, want 10 to 20 ms", first)
		}
	}
	if log != "" {
		t.Errorf("brief conflicts were logged:\n%s", log)
	}

	pauses, log = replay(t, slices.Repeat([]step{lose}, 20)...)
	if !slices.IsSorted(pauses) || pauses[19] != time.Minute {
		t.Errorf("got retries after %v, want them to slow down to one a minute", pauses)
	}
	if !strings.Contains(log, "the object has been modified") {
		t.Errorf("the cause is not in the log:\n%s", log)
	}
}

func TestEverySeriesStartsAtZero(t *testing.T) {
	registry := prometheus.NewRegistry()
	queue.New[int](queue.Config{Name: "sets", Metrics: queue.NewMetrics(registry)}, nil)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]int{}
	for _, family := range families {
		got[family.GetName()] = len(family.GetMetric())
	}
	want := map[string]int{"tether_syncs_total": 5, "tether_sync_duration_seconds": 1, "tether_queue_depth": 1}
	if !maps.Equal(got, want) {
		t.Errorf("got series %v, want %v", got, want)
	}
}

func TestAPanicIsLoggedAndRetried(t *testing.T) {
	pauses, log := replay(t, func() (queue.Outcome, error) { panic("out of range") })
	if len(pauses) != 1 || !strings.Contains(log, "panic: out of range") || !strings.Contains(log, "queue_test.go") {
		t.Errorf("got retries %v and this log, want one retry and a stack:\n%s", pauses, log)
	}
}

func TestUrgentKeysGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		q := queue.New(queue.Config{}, func(_ context.Context, key string) (queue.Outcome, error) {
			order = append(order, key)
			return queue.Done(), nil
		})
		q.Add("bulk", queue.Bulk)
		q.Add("promoted", queue.Bulk)
		q.Add("resumed", queue.Resumed)
		q.Add("urgent", queue.Urgent)
		q.Add("promoted", queue.Urgent)
		q.Add("urgent", queue.Bulk)
		start(t, q)
		synctest.Wait()
		if want := []string{"urgent", "promoted", "resumed", "bulk"}; !slices.Equal(order, want) {
			t.Errorf("got %v, want %v", order, want)
		}
	})
}

func TestTimersAndEventsKeepTheirOwnPriorities(t *testing.T) {
	type request struct {
		priority queue.Priority
		after    time.Duration
	}
	for _, test := range []struct {
		name string
		adds []request
		want []request
	}{
		{
			name: "an urgent timer and then a bulk event",
			adds: []request{{priority: queue.Urgent, after: time.Minute}, {priority: queue.Bulk}},
			want: []request{{priority: queue.Bulk}, {priority: queue.Urgent, after: time.Minute}},
		},
		{
			name: "a bulk timer and then an urgent event",
			adds: []request{{priority: queue.Bulk, after: time.Minute}, {priority: queue.Urgent}},
			want: []request{{priority: queue.Urgent}, {priority: queue.Bulk, after: time.Minute}},
		},
		{
			name: "timers of two priorities",
			adds: []request{{priority: queue.Urgent, after: time.Minute}, {priority: queue.Bulk, after: time.Second}},
			want: []request{{priority: queue.Bulk, after: time.Second}, {priority: queue.Urgent, after: time.Minute}},
		},
		{
			name: "timers of one priority join the earliest",
			adds: []request{{after: time.Minute}, {after: time.Second}, {after: 2 * time.Second}},
			want: []request{{after: time.Second}},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				started := time.Now()
				var got []request
				q := queue.New(queue.Config{}, func(ctx context.Context, _ string) (queue.Outcome, error) {
					got = append(got, request{priority: queue.PriorityOf(ctx), after: time.Since(started)})
					return queue.Done(), nil
				})
				for _, add := range test.adds {
					q.AddAfter("key", add.priority, add.after)
				}
				_, stop := start(t, q)
				time.Sleep(time.Hour)
				stop()
				if !slices.Equal(got, test.want) {
					t.Errorf("got syncs %+v, want %+v", got, test.want)
				}
			})
		})
	}
}

func TestAStandbyKeepsNoKeysOfDeletedObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const kept = 10
		const deleted = 10_000
		existing := sets.New[int]()
		synced := sets.New[int]()
		q := queue.New(queue.Config{}, func(_ context.Context, key int) (queue.Outcome, error) {
			synced.Insert(key)
			return queue.Done(), nil
		})
		q.PruneBeforeRun(existing.Has)
		for key := range kept + deleted {
			existing.Insert(key)
			q.Add(key, queue.Urgent)
			if key >= kept {
				existing.Delete(key)
				q.Add(key, queue.Urgent)
			}
		}
		start(t, q)
		synctest.Wait()
		if !synced.IsSuperset(existing) || synced.Len() > 100 {
			t.Errorf("%d keys were synced, without %v; want the %d that exist and few others", synced.Len(), existing.Difference(synced), kept)
		}

		// A running worker has to hear of every deletion.
		synced.Clear()
		for key := range deleted {
			q.Add(kept+key, queue.Bulk)
		}
		synctest.Wait()
		if synced.Len() != deleted {
			t.Errorf("%d of %d keys were synced after Run began", synced.Len(), deleted)
		}
	})
}

func TestPruningKeepsAKeyThatIsAddedWhileItIsLookedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const recreated = 0
		synced := sets.New[int]()
		q := queue.New(queue.Config{}, func(_ context.Context, key int) (queue.Outcome, error) {
			synced.Insert(key)
			return queue.Done(), nil
		})
		exists := false
		q.PruneBeforeRun(func(key int) bool {
			if key == recreated && !exists {
				exists = true
				q.Add(recreated, queue.Bulk)
				return false
			}
			return key == recreated
		})
		for key := range 1000 {
			q.Add(key, queue.Bulk)
		}
		start(t, q)
		synctest.Wait()
		if !exists || !synced.Has(recreated) {
			t.Errorf("looked for: %t, synced: %t; want both", exists, synced.Has(recreated))
		}
	})
}

func TestStoppingDrains(t *testing.T) {
	for name, test := range map[string]struct {
		work, wantStop time.Duration
		wantFinished   int32
	}{
		"work in flight ends":     {work: 5 * time.Second, wantStop: 5 * time.Second, wantFinished: 1},
		"endless work is cut off": {work: time.Hour, wantStop: 20 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			var started, finished atomic.Int32
			q := queue.New(queue.Config{}, func(ctx context.Context, _ int) (queue.Outcome, error) {
				started.Add(1)
				select {
				case <-time.After(test.work):
					finished.Add(1)
				case <-ctx.Done():
				}
				return queue.Done(), nil
			})
			q.Add(1, queue.Bulk)
			q.Add(2, queue.Bulk)
			_, stop := start(t, q)
			synctest.Wait()
			asked := time.Now()
			stop()
			if took := time.Since(asked); took != test.wantStop || started.Load() != 1 || finished.Load() != test.wantFinished {
				t.Errorf("%s: stopped after %s, with %d started and %d finished", name, took, started.Load(), finished.Load())
			}
		})
	}
}

func TestRandomLoadLosesNoKeyAndKeepsItsLimits(t *testing.T) {
	const keys, concurrency = 12, 3
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			var (
				active         atomic.Int32
				inSync, wanted [keys]atomic.Bool
			)
			work := func() {
				if active.Add(1) > concurrency {
					t.Errorf("seed %d: over the concurrency limit", seed)
				}
				time.Sleep(time.Millisecond)
				active.Add(-1)
			}
			q := queue.New(queue.Config{Concurrency: concurrency}, func(ctx context.Context, key int) (queue.Outcome, error) {
				if inSync[key].Swap(true) {
					t.Errorf("seed %d: key %d is in two syncs", seed, key)
				}
				defer inSync[key].Store(false)
				wanted[key].Store(false)
				work()
				queue.Wait(ctx, func(context.Context) { time.Sleep(time.Duration(key) * time.Millisecond) })
				work()
				return queue.Done(), nil
			})
			start(t, q)
			random := rand.New(rand.NewPCG(seed, 0))
			for range 200 {
				key := random.IntN(keys)
				wanted[key].Store(true)
				q.AddAfter(key, queue.Priority(random.IntN(3)), time.Duration(random.IntN(3))*time.Millisecond)
				time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
			}
			time.Sleep(time.Minute)
			for key := range wanted {
				if wanted[key].Load() {
					t.Errorf("seed %d: key %d had no sync after its last add", seed, key)
				}
			}
		})
	}
}

func TestMetricsCountOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		steps := []step{fail, fail, end(queue.Busy()), end(queue.Done())}
		q := queue.New(queue.Config{Name: "sets", Metrics: queue.NewMetrics(registry)}, func(context.Context, int) (queue.Outcome, error) {
			next := steps[0]
			steps = steps[1:]
			return next()
		})
		start(t, q)
		q.Add(1, queue.Bulk)
		time.Sleep(time.Minute)

		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		counts := map[string]float64{}
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == "tether_syncs_total" {
					counts[metric.GetLabel()[0].GetValue()] = metric.GetCounter().GetValue()
				}
			}
		}
		if counts["error"] != 2 || counts["busy"] != 1 || counts["done"] != 1 {
			t.Errorf("got %v", counts)
		}
	})
}
