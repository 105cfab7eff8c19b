package queue

import (
	"context"
	"sync/atomic"
)

// slots is a semaphore that serves its waiters in order, but for the one that starts syncs.
type slots struct {
	held chan struct{}
	// shortcut hands a slot to the starter while hurried is true. An urgent key
	// would otherwise wait behind every sync that is back from Wait.
	shortcut chan struct{}
	hurried  func() bool
	// cutIn is set if the last slot took the shortcut. The next may not, or a
	// flood of urgent keys would keep syncs that have begun from ending.
	cutIn atomic.Bool
}

func newSlots(size int, hurried func() bool) *slots {
	return &slots{held: make(chan struct{}, size), shortcut: make(chan struct{}), hurried: hurried}
}

func (s *slots) takeBack() { s.held <- struct{}{} }

func (s *slots) give() {
	if s.hurried() && !s.cutIn.Swap(true) {
		select {
		case s.shortcut <- struct{}{}:
			return
		default:
		}
	}
	s.cutIn.Store(false)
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

// pass is what a running sync knows of its queue.
type pass struct {
	slots    *slots
	returns  *atomic.Int64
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
		defer func() {
			p.returns.Add(1)
			p.slots.takeBack()
		}()
	}
	slow(withPass(ctx, pass{priority: p.priority}))
}
