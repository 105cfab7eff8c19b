// Package queue is the worker loop: it calls a sync function for each key that
// is added, one call per key at a time, and retries with backoff.
//
// Each sync has its own goroutine and holds one of a fixed number of slots.
// It gives the slot back while it is in [Wait], so that any number of slow
// peers leaves the concurrency to the others.
package queue

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	firstBackoff   = 100 * time.Millisecond
	maxBackoff     = time.Minute
	firstBusyDelay = 10 * time.Millisecond
	maxBusyDelay   = 250 * time.Millisecond
	// conflictsBeforeLogging keeps ordinary lost races out of the log.
	conflictsBeforeLogging = 5
	// drainTimeout fits in a Pod's default grace period of 30 seconds.
	drainTimeout  = 20 * time.Second
	defaultWindow = 100
)

// Sync brings one key to its desired state. An error retries it with backoff.
type Sync[K comparable] func(ctx context.Context, key K) (Outcome, error)

// Config sizes a Queue.
type Config struct {
	// Name labels logs and metrics.
	Name string
	// Concurrency bounds the syncs that run outside Wait. The default is 1.
	Concurrency int
	// Window bounds the recently started syncs, those in Wait included, and so
	// the memory of a burst. The default is 100, or Concurrency if larger.
	// It is a tenth wider while an Urgent key waits.
	Window int
	// Metrics may be nil.
	Metrics *Metrics
}

// A Queue runs a Sync for the keys added to it.
type Queue[K comparable] struct {
	name      string
	sync      Sync[K]
	lanes     *lanes[K]
	keys      workqueue.TypedRateLimitingInterface[K]
	busy      workqueue.TypedRateLimiter[K]
	conflicts workqueue.TypedRateLimiter[K]
	slots     *slots
	window    *window
	metrics   *Metrics
}

// New returns a Queue that collects keys until Run starts it.
func New[K comparable](cfg Config, sync Sync[K]) *Queue[K] {
	concurrency := max(cfg.Concurrency, 1)
	lanes := newLanes[K]()
	cfg.Metrics.register(cfg.Name, lanes.Len)
	// Backoff is per key only: client-go's default limiter also caps all
	// retries together at 10 a second, which a fleet would exhaust.
	keys := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstBackoff, maxBackoff),
		workqueue.TypedRateLimitingQueueConfig[K]{
			DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{
				Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Queue: lanes}),
			}),
		})
	return &Queue[K]{
		name:      cfg.Name,
		sync:      sync,
		lanes:     lanes,
		keys:      keys,
		busy:      workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstBusyDelay, maxBusyDelay),
		conflicts: workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstBusyDelay, maxBackoff),
		slots:     newSlots(concurrency, lanes.urgent),
		window:    newWindow(cmp.Or(cfg.Window, max(defaultWindow, concurrency)), lanes.urgent, lanes.urged),
		metrics:   cfg.Metrics,
	}
}

// Add asks for a sync of key. A key that is already waiting keeps one place,
// at the higher of its priorities.
func (q *Queue[K]) Add(key K, priority Priority) {
	q.AddAfter(key, priority, 0)
}

// AddAfter is Add after a delay. Calls made during the delay join the earliest.
func (q *Queue[K]) AddAfter(key K, priority Priority, delay time.Duration) {
	q.lanes.request(key, priority)
	q.keys.AddAfter(key, delay)
}

// Resync adds every key as Bulk once in each period, until ctx ends.
func (q *Queue[K]) Resync(ctx context.Context, period time.Duration, keys func() []K) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			for _, key := range keys() {
				q.Add(key, Bulk)
			}
		}
	}
}

// Run syncs keys until ctx ends. It then starts no more, and returns when the
// syncs in flight have finished; their contexts end 20 seconds after ctx.
func (q *Queue[K]) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(q.name))
	context.AfterFunc(ctx, q.keys.ShutDown)
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	var running sync.WaitGroup
	for {
		key, shutDown := q.keys.Get()
		if shutDown {
			break
		}
		priority := q.lanes.lastPopped()
		ticket := q.window.enter()
		if !q.slots.takeToStart(ctx) {
			ticket.leave()
			break
		}
		running.Go(func() {
			defer ticket.leave()
			defer q.slots.give()
			defer q.keys.Done(key)
			q.process(withPass(work, pass{slots: q.slots, returns: ticket.returns, priority: priority}), key)
		})
	}
	defer time.AfterFunc(drainTimeout, abandon).Stop()
	running.Wait()
}

func (q *Queue[K]) process(ctx context.Context, key K) {
	logger := klog.FromContext(ctx).WithValues("key", fmt.Sprint(key))
	started := time.Now()
	outcome, err := q.syncRecovering(klog.NewContext(ctx, logger), key)
	if err != nil {
		outcome = Outcome{kind: failed}
	}
	q.metrics.observe(q.name, outcome.kind, time.Since(started))

	if outcome.kind != busy {
		q.busy.Forget(key)
	}
	if outcome.kind != conflict {
		q.conflicts.Forget(key)
	}
	switch outcome.kind {
	case conflict:
		delay := min(wait.Jitter(q.conflicts.When(key), 1), maxBackoff)
		if conflicts := q.conflicts.NumRequeues(key); conflicts >= conflictsBeforeLogging {
			logger.Error(outcome.cause, "A write keeps conflicting and will be retried; check whether another controller writes the same object", "conflicts", conflicts)
		}
		q.AddAfter(key, PriorityOf(ctx), delay)
	case failed:
		logger.Error(err, "Sync failed and will be retried")
		q.keys.AddRateLimited(key)
	case busy:
		q.AddAfter(key, PriorityOf(ctx), wait.Jitter(q.busy.When(key), 1))
	case later:
		q.keys.Forget(key)
		q.keys.AddAfter(key, outcome.delay)
	case done:
		q.keys.Forget(key)
	case parked:
	}
}

func (q *Queue[K]) syncRecovering(ctx context.Context, key K) (outcome Outcome, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return q.sync(ctx, key)
}
