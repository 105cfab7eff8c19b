package queue

import "time"

// An Outcome says what follows a sync that returned no error.
type Outcome struct {
	kind  outcomeKind
	delay time.Duration
}

type outcomeKind int8

const (
	done outcomeKind = iota
	later
	busy
	parked
	failed
)

func (k outcomeKind) String() string {
	return [...]string{done: "done", later: "later", busy: "busy", parked: "parked", failed: "error"}[k]
}

// Done ends the work on a key and clears its backoff. It is the zero Outcome.
func Done() Outcome { return Outcome{} }

// After clears the key's backoff and syncs it again after delay.
func After(delay time.Duration) Outcome { return Outcome{kind: later, delay: delay} }

// Busy retries after 10 to 20 ms, growing to at most half a second while the
// key stays busy. The backoff for errors is left as it is.
func Busy() Outcome { return Outcome{kind: busy} }

// Parked leaves it to another party to add the key again. The backoff is kept,
// so a key that alternates between parking and failing still slows down.
func Parked() Outcome { return Outcome{kind: parked} }
