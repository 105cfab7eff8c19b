package queue

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

const (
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
	// Window limits the syncs in progress, those in Wait included, and so the memory
	// of a burst. It widens while they are stalled. Urgent keys have a second window of the same size. The
	// default is 100, or Concurrency if that is larger.
	Window int
	// Metrics may be nil.
	Metrics *Metrics
}

// A Queue runs a Sync for the keys added to it.
type Queue[K comparable] struct {
	name    string
	sync    Sync[K]
	metrics *Metrics

	keys     *keys[K]
	pruner   pruner[K]
	backoffs backoffs[K]

	slots                *slots
	window, urgentWindow *window
}

// New returns a Queue that collects keys until Run starts it.
func New[K comparable](cfg Config, sync Sync[K]) *Queue[K] {
	concurrency := max(cfg.Concurrency, 1)
	windowSize := cmp.Or(cfg.Window, max(defaultWindow, concurrency))
	q := &Queue[K]{
		name:         cfg.Name,
		sync:         sync,
		metrics:      cfg.Metrics,
		keys:         newKeys[K](),
		backoffs:     newBackoffs[K](),
		slots:        newSlots(concurrency),
		window:       newWindow(windowSize),
		urgentWindow: newWindow(windowSize),
	}
	cfg.Metrics.register(cfg.Name, q.keys.ready)
	return q
}

// Add asks for a sync of key. A key that is already due keeps one place, at the
// higher of its priorities. A key that is being synced is synced again afterwards.
func (q *Queue[K]) Add(key K, priority Priority) {
	q.keys.add(key, priority)
	q.pruner.pruneIfGrown(q.keys)
}

// AddAfter is Add after a delay. Of a key's pending calls with one priority, only
// the earliest takes effect. Calls with other priorities, and Add, leave it alone.
func (q *Queue[K]) AddAfter(key K, priority Priority, delay time.Duration) {
	if delay <= 0 {
		q.Add(key, priority)
		return
	}
	q.keys.setTimer(key, priority, delay, func() { q.Add(key, priority) })
}

// Resync adds every key as Bulk once in each period, until ctx ends.
func (q *Queue[K]) Resync(ctx context.Context, period time.Duration, keys func() []K) {
	ticks := time.Tick(period)
	for {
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
	q.pruner.stop()
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(q.name))
	syncCtx, cancelSyncs := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelSyncs()

	var running sync.WaitGroup
	for q.waitForKey(ctx) && q.slots.acquireToStart(ctx) {
		// The key is chosen only now, since a more urgent one may have come
		// during the wait for the slot.
		key, t := q.startNext()
		if t == nil {
			q.slots.release()
			continue
		}
		running.Go(func() {
			defer q.finish(key, t)
			q.process(context.WithValue(syncCtx, taskKey{}, t), key)
		})
	}

	q.keys.stop()
	deadline := time.AfterFunc(drainTimeout, cancelSyncs)
	defer deadline.Stop()
	running.Wait()
}

// waitForKey waits until a key is due and its window has room. It returns false
// if ctx ends first.
func (q *Queue[K]) waitForKey(ctx context.Context) bool {
	for {
		var checkForStalls <-chan time.Time
		if priority, ok := q.keys.nextPriority(); ok {
			if q.windowFor(priority).widenAndCheckRoom() {
				return true
			}
			checkForStalls = time.After(stallCheckPeriod)
		}
		select {
		case <-q.keys.changed:
		case <-checkForStalls:
		case <-ctx.Done():
			return false
		}
	}
}

// startNext takes the next key and a place in its window. The task is nil if
// there is no key, or no room.
func (q *Queue[K]) startNext() (key K, t *task) {
	priority, ok := q.keys.nextPriority()
	if !ok || !q.windowFor(priority).widenAndCheckRoom() {
		return key, nil
	}
	key, ok = q.keys.start(priority)
	if !ok {
		return key, nil
	}
	t = &task{priority: priority, started: time.Now(), slots: q.slots}
	q.windowFor(priority).enter(t)
	return key, t
}

func (q *Queue[K]) finish(key K, t *task) {
	q.windowFor(t.priority).leave(t)
	q.keys.finish(key)
	q.slots.release()
}

func (q *Queue[K]) windowFor(priority Priority) *window {
	if priority == Urgent {
		return q.urgentWindow
	}
	return q.window
}

func (q *Queue[K]) process(ctx context.Context, key K) {
	logger := klog.FromContext(ctx).WithValues("key", fmt.Sprint(key))
	started := time.Now()
	outcome, err := q.syncAndRecover(klog.NewContext(ctx, logger), key)
	if err != nil {
		outcome = Outcome{kind: failed, cause: err}
	}
	q.metrics.observe(q.name, outcome.kind, time.Since(started))
	q.requeue(logger, key, PriorityOf(ctx), outcome)
}

// syncAndRecover turns a panic into an error, so that one bad object does not stop the fleet.
func (q *Queue[K]) syncAndRecover(ctx context.Context, key K) (outcome Outcome, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return q.sync(ctx, key)
}
