package queue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// patience is how long a sync counts against the window. Were it shorter, a
	// process that is short of CPU would take its own syncs for hanging ones.
	patience = 2 * time.Second
	// standstill is how long a full window may go with no sync leaving it, or coming back from Wait.
	standstill = 400 * time.Millisecond
)

// slots is a semaphore that serves its waiters in order, but for the one that starts syncs.
type slots struct {
	held chan struct{}
	// shortcut hands a slot to the starter while hurried is true. An urgent key
	// would otherwise wait behind every sync that is back from Wait.
	shortcut chan struct{}
	hurried  func() bool
	// returns counts the syncs that have come back from Wait.
	returns atomic.Int64
}

func newSlots(size int, hurried func() bool) *slots {
	return &slots{held: make(chan struct{}, size), shortcut: make(chan struct{}), hurried: hurried}
}

func (s *slots) takeBack() {
	s.returns.Add(1)
	s.held <- struct{}{}
}

func (s *slots) give() {
	if s.hurried() {
		select {
		case s.shortcut <- struct{}{}:
			return
		default:
		}
	}
	<-s.held
}

// takeToStart is for one goroutine at a time. It fails once ctx has ended.
func (s *slots) takeToStart(ctx context.Context) bool {
	// select picks at random among ready cases, so look at ctx first.
	if ctx.Err() != nil {
		return false
	}
	select {
	case s.held <- struct{}{}:
	case <-s.shortcut:
	case <-ctx.Done():
		return false
	}
	return true
}

// window is a semaphore that gives way when its holders seem to hang. Each is
// let go when patience runs out. In a standstill, a batch is let past, and each
// batch is twice the last, so that no number of hanging syncs takes long.
type window struct {
	held chan struct{}
	// batch is the size of the last one in this standstill, and free is what is left of it.
	batch, free int
}

// enter is for one goroutine at a time.
func (w *window) enter(returns *atomic.Int64) (leave func()) {
	for w.free == 0 {
		before := returns.Load()
		select {
		case w.held <- struct{}{}:
			w.batch = 0
			return w.hold()
		case <-time.After(standstill):
			if returns.Load() == before {
				w.batch = max(2*w.batch, cap(w.held))
				w.free = w.batch
			}
		}
	}
	w.free--
	return func() {}
}

func (w *window) hold() (leave func()) {
	give := sync.OnceFunc(func() { <-w.held })
	expiry := time.AfterFunc(patience, give)
	return func() {
		expiry.Stop()
		give()
	}
}

// pass is what a running sync knows of its queue.
type pass struct {
	slots    *slots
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
		defer p.slots.takeBack()
	}
	slow(withPass(ctx, pass{priority: p.priority}))
}
