package queue

import "time"

// An Outcome says what follows a sync that returned no error.
type Outcome struct {
	kind  outcomeKind
	delay time.Duration
	// cause is set for a conflict.
	cause error
}

type outcomeKind int8

const (
	done outcomeKind = iota
	later
	busy
	conflict
	parked
	failed
)

func (k outcomeKind) String() string {
	return [...]string{done: "done", later: "later", busy: "busy", conflict: "busy", parked: "parked", failed: "error"}[k]
}

// Done ends the work on a key and clears its backoff. It is the zero Outcome.
func Done() Outcome { return Outcome{} }

// After clears the key's backoff and syncs it again after delay.
func After(delay time.Duration) Outcome { return Outcome{kind: later, delay: delay} }

// Busy retries after 10 to 20 ms, growing to at most half a second while the
// key stays busy. The backoff for errors is left as it is.
func Busy() Outcome { return Outcome{kind: busy} }

// Conflict is for a write that lost a race, which err describes. The first retry
// comes after 10 to 20 ms, and the delay doubles up to a minute while the key
// keeps losing. From the fifth conflict in a row, err is logged. The metrics
// count it as "busy".
func Conflict(err error) Outcome { return Outcome{kind: conflict, cause: err} }

// Parked leaves it to another party to add the key again. The backoff is kept,
// so a key that alternates between parking and failing still slows down.
func Parked() Outcome { return Outcome{kind: parked} }
