package queue

import (
	"container/list"
	"sync"
)

// Priority orders waiting keys. Within one priority, the first in is the first out.
type Priority int8

const (
	// Bulk is for fleet-wide work: start-up, resyncs, fan-outs and retries.
	Bulk Priority = iota
	// Resumed is for work that has begun, and should end before more begins.
	Resumed
	// Urgent is for a change to one object.
	Urgent
)

// lanes orders a workqueue by priority. The workqueue has no way to pass a
// priority along with a key, so it is requested here just before the add.
type lanes[K comparable] struct {
	mu        sync.Mutex
	lanes     [Urgent + 1]list.List
	places    map[K]place
	requested map[K]Priority
	popped    Priority
	// urged is signalled when an Urgent key arrives.
	urged chan struct{}
}

type place struct {
	lane    Priority
	element *list.Element
}

func newLanes[K comparable]() *lanes[K] {
	return &lanes[K]{places: map[K]place{}, requested: map[K]Priority{}, urged: make(chan struct{}, 1)}
}

func (l *lanes[K]) request(key K, priority Priority) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if priority > l.requested[key] {
		l.requested[key] = priority
	}
}

// lastPopped is the priority of the key that Pop last returned. It has meaning
// because one goroutine does all the popping.
func (l *lanes[K]) lastPopped() Priority {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.popped
}

// urgent reports whether an Urgent key is waiting, or was the last to be popped.
func (l *lanes[K]) urgent() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.popped == Urgent || l.lanes[Urgent].Len() > 0
}

func (l *lanes[K]) Push(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.push(key)
}

func (l *lanes[K]) push(key K) {
	lane := l.requested[key]
	l.places[key] = place{lane: lane, element: l.lanes[lane].PushBack(key)}
	if lane == Urgent {
		select {
		case l.urged <- struct{}{}:
		default:
		}
	}
}

// Touch is called when a waiting key is added again.
func (l *lanes[K]) Touch(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := l.places[key]; l.requested[key] > at.lane {
		l.lanes[at.lane].Remove(at.element)
		l.push(key)
	}
}

// Pop is only called while Len is positive.
func (l *lanes[K]) Pop() K {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.popped = Urgent
	for l.lanes[l.popped].Len() == 0 {
		l.popped--
	}
	lane := &l.lanes[l.popped]
	key := lane.Remove(lane.Front()).(K)
	delete(l.places, key)
	delete(l.requested, key)
	return key
}

func (l *lanes[K]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.places)
}
