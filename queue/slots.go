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
	standstill = 150 * time.Millisecond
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

// window is a semaphore whose holders are let go when they seem to hang: one
// by one when patience runs out, and all at once in a standstill.
type window struct{ open slots }

// enter is for one goroutine at a time.
func (w *window) enter() (leave func()) {
	select {
	case w.open <- struct{}{}:
	case <-time.After(standstill):
		w.open = make(slots, cap(w.open))
		w.open.take()
	}
	give := sync.OnceFunc(w.open.give)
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
