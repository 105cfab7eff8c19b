package queue

import (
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

// window is a semaphore that gives way when its holders seem to hang. Each is
// let go when patience runs out. In a standstill, a batch is let past, and each
// batch is twice the last, so that no number of hanging syncs takes long.
type window struct {
	held chan struct{}
	// reserve is a tenth more, for while hurried is true. urged says to ask again.
	reserve chan struct{}
	hurried func() bool
	urged   <-chan struct{}

	// returns counts the syncs that have come back from Wait. When due fires,
	// there is a standstill if it still equals before.
	returns atomic.Int64
	before  int64
	due     <-chan time.Time
	// batch is the size of the last one in this standstill, and free is what is
	// left of it. That lapses, or it would swell some later burst.
	batch, free int
	lapses      time.Time
}

// A ticket is one sync's admission to the window.
type ticket struct {
	returns *atomic.Int64
	leave   func()
}

func newWindow(size int, hurried func() bool, urged <-chan struct{}) *window {
	return &window{held: make(chan struct{}, size), reserve: make(chan struct{}, size/10), hurried: hurried, urged: urged}
}

// enter is for one goroutine at a time.
func (w *window) enter() ticket {
	if w.free > 0 && time.Now().After(w.lapses) {
		w.batch, w.free = 0, 0
	}
	for w.free == 0 {
		full := len(w.held) == cap(w.held)
		if w.due == nil || !full {
			w.before, w.due = w.returns.Load(), time.After(standstill)
		}
		var reserve chan struct{}
		if full && w.hurried() {
			reserve = w.reserve
		}
		select {
		case w.held <- struct{}{}:
			w.batch, w.due = 0, nil
			return ticket{returns: &w.returns, leave: hold(w.held)}
		case reserve <- struct{}{}:
			return unwatched(hold(reserve))
		case <-w.urged:
		case <-w.due:
			if w.due = nil; w.returns.Load() == w.before {
				w.batch = max(2*w.batch, cap(w.held))
				w.free, w.lapses = w.batch, time.Now().Add(patience)
			}
		}
	}
	if w.free--; w.hurried() {
		return unwatched(func() {})
	}
	return ticket{returns: &w.returns, leave: func() {}}
}

// unwatched is for a sync that passes a full window in a hurry. If its returns
// counted, a trickle of urgent keys would hide a standstill.
func unwatched(leave func()) ticket { return ticket{returns: new(atomic.Int64), leave: leave} }

func hold(places chan struct{}) (leave func()) {
	give := sync.OnceFunc(func() { <-places })
	expiry := time.AfterFunc(patience, give)
	return func() {
		expiry.Stop()
		give()
	}
}
