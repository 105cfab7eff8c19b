package queue

import (
	"context"
	"sync"
	"time"
)

const (
	// patience is how long a sync counts against the window. Were it shorter, a
	// process that is short of CPU would take its own syncs for hanging ones.
	patience = 2 * time.Second
	// standstill is how long a full window may go with no sync leaving it.
	standstill = 400 * time.Millisecond
)

// slots is a semaphore that serves its waiters in order.
type slots chan struct{}

func (s slots) take() { s <- struct{}{} }
func (s slots) give() { <-s }

func (s slots) takeUnlessDone(ctx context.Context) bool {
	// select picks at random among ready cases, so look at ctx first.
	if ctx.Err() != nil {
		return false
	}
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// window is a semaphore that gives way when its holders seem to hang. Each is
// let go when patience runs out. In a standstill, a batch is let past, and each
// batch is twice the last, so that no number of hanging syncs takes long.
type window struct {
	held slots
	// batch is the size of the last one in this standstill, and free is what is left of it.
	batch, free int
}

// enter is for one goroutine at a time.
func (w *window) enter() (leave func()) {
	if w.free == 0 {
		select {
		case w.held <- struct{}{}:
			w.batch = 0
			return w.hold()
		case <-time.After(standstill):
			w.batch = max(2*w.batch, cap(w.held))
			w.free = w.batch
		}
	}
	w.free--
	return func() {}
}

func (w *window) hold() (leave func()) {
	give := sync.OnceFunc(w.held.give)
	expiry := time.AfterFunc(patience, give)
	return func() {
		expiry.Stop()
		give()
	}
}

// pass is what a running sync knows of its queue.
type pass struct {
	slots    slots
	priority Priority
}

type passKey struct{}

func withPass(ctx context.Context, p pass) context.Context {
	return context.WithValue(ctx, passKey{}, p)
}

// PriorityOf returns the priority of the sync that ctx belongs to, else Bulk.
func PriorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(passKey{}).(pass)
	return p.priority
}

// Wait runs slow, which waits on some other party, without counting it against
// the queue's concurrency. Call it from the sync's own goroutine. Outside a
// sync, or with the context that slow is given, it only calls slow.
func Wait(ctx context.Context, slow func(context.Context)) {
	p, _ := ctx.Value(passKey{}).(pass)
	if p.slots != nil {
		p.slots.give()
		defer p.slots.take()
	}
	slow(withPass(ctx, pass{priority: p.priority}))
}
