package queue

import (
	"context"
	"sync"
	"time"
)

// A task is one sync in progress. The sync's context carries it.
type task struct {
	priority Priority
	started  time.Time
	slots    *slots

	mu sync.Mutex
	// waiting is set while the sync is inside Wait.
	waiting bool
	// lastProgress is when the sync entered Wait, or last had an answer.
	lastProgress time.Time
}

type (
	taskKey struct{}
	// insideWaitKey marks the context that Wait passes on.
	insideWaitKey struct{}
)

// taskOf returns nil outside a sync.
func taskOf(ctx context.Context) *task {
	t, _ := ctx.Value(taskKey{}).(*task)
	return t
}

// PriorityOf returns the priority of the sync that ctx belongs to, else Bulk.
func PriorityOf(ctx context.Context) Priority {
	if t := taskOf(ctx); t != nil {
		return t.priority
	}
	return Bulk
}

// Wait runs slow, which waits on some other party, without counting it against
// the queue's concurrency. Call it from the sync's own goroutine. Outside a
// sync, or with the context that slow is given, it only calls slow.
func Wait(ctx context.Context, slow func(context.Context)) {
	t := taskOf(ctx)
	if t == nil || ctx.Value(insideWaitKey{}) == t {
		slow(ctx)
		return
	}
	t.setWaiting(true)
	t.slots.release()
	defer func() {
		t.setWaiting(false)
		t.slots.acquireToResume()
	}()
	slow(context.WithValue(ctx, insideWaitKey{}, t))
}

// Progress tells the queue that a request of the sync that ctx belongs to has
// been answered, so that the sync is not taken for a stalled one. Connections
// from package remote call it for every answer. It may be called from any
// goroutine, and does nothing outside a sync.
func Progress(ctx context.Context) {
	if t := taskOf(ctx); t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lastProgress = time.Now()
	}
}

func (t *task) setWaiting(waiting bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting = waiting
	t.lastProgress = time.Now()
}

// stalled is never true outside Wait. A sync there needs a slot or the CPU, and
// starting more syncs would only slow it down.
func (t *task) stalled(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	silent := now.Sub(t.lastProgress) >= maxSilence
	overdue := now.Sub(t.started) >= maxSyncAge
	return t.waiting && (silent || overdue)
}
