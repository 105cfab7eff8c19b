package queue

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxSilence is how long a sync may go without an answer before it is stalled.
	maxSilence = 400 * time.Millisecond
	// maxSyncAge catches a cluster that does answer, but takes minutes in all.
	maxSyncAge = 20 * time.Second
	// stallCheckPeriod is how often a full window is checked while a key waits for it.
	stallCheckPeriod = 50 * time.Millisecond
)

// A window bounds the syncs in progress. The package documentation has its rules.
type window struct {
	size int

	mu sync.Mutex
	// counted has the syncs that take up a place.
	counted sets.Set[*task]
	// extra is the number of syncs that left as stalled and have not ended.
	extra int
}

func newWindow(size int) *window {
	return &window{size: size, counted: sets.New[*task]()}
}

// widenAndCheckRoom reports whether another sync may start, after widening the window if
// it is full of stalled syncs.
func (w *window) widenAndCheckRoom() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.full() {
		return true
	}

	now := time.Now()
	var stalled []*task
	for t := range w.counted {
		if t.stalled(now) {
			stalled = append(stalled, t)
		}
	}
	// Some slow answers are normal, above all in a process that is short of CPU,
	// where a wider window would make them slower still. But one healthy cluster
	// must not hide 99 hanging ones, so not all need to be stalled.
	if 10*len(stalled) < 9*len(w.counted) {
		return false
	}
	// Each stalled sync gives up its place and adds another, so batches double.
	w.counted.Delete(stalled...)
	w.extra += len(stalled)
	return !w.full()
}

func (w *window) full() bool { return len(w.counted) >= w.size+w.extra }

func (w *window) enter(t *task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counted.Insert(t)
}

func (w *window) leave(t *task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.counted.Has(t) {
		w.counted.Delete(t)
	} else {
		w.extra--
	}
}
