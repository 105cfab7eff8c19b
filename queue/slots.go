package queue

import "context"

// slots is the semaphore behind Config.Concurrency. A Go channel serves its
// blocked senders in order, and at most two ever block on held: Run, which wants
// to start a sync, and one sync that is back from Wait. So the two take turns. An
// urgent key does not wait for all the syncs that are back, and a flood of new
// keys does not keep those syncs from ending.
type slots struct {
	held chan struct{}
	// resuming is where the other syncs that are back from Wait line up.
	resuming chan struct{}
}

func newSlots(size int) *slots {
	return &slots{held: make(chan struct{}, size), resuming: make(chan struct{}, 1)}
}

// acquireToStart fails once ctx has ended.
func (s *slots) acquireToStart(ctx context.Context) bool {
	// select picks at random among ready cases, so look at ctx first.
	if ctx.Err() != nil {
		return false
	}
	select {
	case s.held <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *slots) acquireToResume() {
	s.resuming <- struct{}{}
	s.held <- struct{}{}
	<-s.resuming
}

func (s *slots) release() { <-s.held }
