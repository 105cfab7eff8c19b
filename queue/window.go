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
// batch is twice the last, so that no number of hanging syncs takes long. Syncs
// that are merely slow count too, or a fleet of them would starve the rest.
type window struct {
	held chan struct{}
	// reserve is a tenth more, for while hurried is true.
	reserve chan struct{}
	hurried func() bool
	// batch is the size of the last one in this standstill, and free is what is
	// left of it. That lapses, or it would swell some later burst.
	batch, free int
	lapses      time.Time
}

func newWindow(size int, hurried func() bool) window {
	return window{held: make(chan struct{}, size), reserve: make(chan struct{}, size/10), hurried: hurried}
}

// enter is for one goroutine at a time.
func (w *window) enter(returns *atomic.Int64) (leave func()) {
	if w.free > 0 && time.Now().After(w.lapses) {
		w.batch, w.free = 0, 0
	}
	for w.free == 0 {
		var reserve chan struct{}
		if w.hurried() {
			reserve = w.reserve
		}
		before := returns.Load()
		select {
		case w.held <- struct{}{}:
			w.batch = 0
			return hold(w.held)
		case reserve <- struct{}{}:
			return hold(reserve)
		case <-time.After(standstill):
			if returns.Load() == before {
				w.batch = max(2*w.batch, cap(w.held))
				w.free, w.lapses = w.batch, time.Now().Add(patience)
			}
		}
	}
	w.free--
	return func() {}
}

func hold(places chan struct{}) (leave func()) {
	give := sync.OnceFunc(func() { <-places })
	expiry := time.AfterFunc(patience, give)
	return func() {
		expiry.Stop()
		give()
	}
}
