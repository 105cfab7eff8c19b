package queue

import (
	"container/list"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Priority orders the keys that are due. Within one priority, the first in is the first out.
type Priority int8

const (
	// Bulk is for fleet-wide work: start-up, resyncs, fan-outs and retries after an error.
	Bulk Priority = iota
	// Resumed is for a key that was parked and can now go on, as when its cluster has
	// connected. Work that has begun should end before more begins.
	Resumed
	// Urgent is for a change to one object.
	Urgent
)

// keys does the job of client-go's delaying workqueue, with priorities. The
// workqueue cannot pass a priority along with a key or a timer, cannot show what
// is next without removing it, and cannot drop a key.
type keys[K comparable] struct {
	// changed is signalled when a key becomes due or a sync ends.
	changed chan struct{}

	mu  sync.Mutex
	due map[K]*dueKey
	// order has a list for each priority, of the keys that are due and not running.
	order   [Urgent + 1]list.List
	running sets.Set[K]
	timers  map[timerID[K]]*timer
	stopped bool
}

type dueKey struct {
	priority Priority
	// element is nil if the key was added during its own sync. It joins the
	// order when that sync ends.
	element *list.Element
	// adds counts how often the key was added since it became due.
	adds int
}

// A key has one timer for each priority, so that an urgent timer does not make
// a bulk one urgent, nor an early bulk timer delay an urgent one.
type timerID[K comparable] struct {
	key      K
	priority Priority
}

type timer struct {
	*time.Timer
	firesAt time.Time
}

func newKeys[K comparable]() *keys[K] {
	return &keys[K]{
		changed: make(chan struct{}, 1),
		due:     map[K]*dueKey{},
		running: sets.New[K](),
		timers:  map[timerID[K]]*timer{},
	}
}

// add makes key due. If it already is, it can only move to a higher priority.
func (k *keys[K]) add(key K, priority Priority) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped {
		return
	}
	due := k.due[key]
	if due == nil {
		due = &dueKey{priority: priority}
		k.due[key] = due
	}
	due.adds++
	if priority > due.priority {
		k.unlist(due)
		due.priority = priority
	}
	if due.element == nil && !k.running.Has(key) {
		due.element = k.order[due.priority].PushBack(key)
		k.signal()
	}
}

// setTimer calls fire after delay, unless the key's timer of that priority fires sooner.
func (k *keys[K]) setTimer(key K, priority Priority, delay time.Duration, fire func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped {
		return
	}
	id := timerID[K]{key: key, priority: priority}
	next := &timer{firesAt: time.Now().Add(delay)}
	if existing := k.timers[id]; existing != nil {
		if !next.firesAt.Before(existing.firesAt) {
			return
		}
		existing.Stop()
	}
	next.Timer = time.AfterFunc(delay, func() {
		k.forgetTimer(id, next)
		fire()
	})
	k.timers[id] = next
}

func (k *keys[K]) forgetTimer(id timerID[K], fired *timer) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timers[id] == fired {
		delete(k.timers, id)
	}
}

// nextPriority returns the highest priority at which a key is ready to start.
func (k *keys[K]) nextPriority() (Priority, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for priority := Urgent; priority >= Bulk; priority-- {
		if k.order[priority].Len() > 0 {
			return priority, true
		}
	}
	return Bulk, false
}

// start marks the first key of a priority as running, until finish is called.
func (k *keys[K]) start(priority Priority) (key K, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	first := k.order[priority].Front()
	if first == nil {
		return key, false
	}
	key = k.order[priority].Remove(first).(K)
	delete(k.due, key)
	k.running.Insert(key)
	return key, true
}

func (k *keys[K]) finish(key K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.running.Delete(key)
	if due := k.due[key]; due != nil {
		due.element = k.order[due.priority].PushBack(key)
	}
	k.signal()
}

// ready counts the keys that are due and not running.
func (k *keys[K]) ready() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	count := 0
	for priority := range k.order {
		count += k.order[priority].Len()
	}
	return count
}

// drop removes the due keys for which exists is false.
func (k *keys[K]) drop(exists func(K) bool) {
	k.mu.Lock()
	addsBefore := make(map[K]int, len(k.due))
	for key, due := range k.due {
		addsBefore[key] = due.adds
	}
	k.mu.Unlock()

	for key, adds := range addsBefore {
		if !exists(key) {
			k.dropUnlessAddedAgain(key, adds)
		}
	}
}

// dropUnlessAddedAgain keeps a key whose object was created just after it was looked for.
func (k *keys[K]) dropUnlessAddedAgain(key K, adds int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if due := k.due[key]; due != nil && due.adds == adds {
		k.unlist(due)
		delete(k.due, key)
	}
}

// stop cancels the timers, and makes later adds do nothing.
func (k *keys[K]) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopped = true
	for _, timer := range k.timers {
		timer.Stop()
	}
	clear(k.timers)
}

func (k *keys[K]) unlist(due *dueKey) {
	if due.element != nil {
		k.order[due.priority].Remove(due.element)
		due.element = nil
	}
}

func (k *keys[K]) signal() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}
