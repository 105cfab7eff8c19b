package queue

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	firstErrorDelay = 100 * time.Millisecond
	maxErrorDelay   = time.Minute
	// Jitter can double these two.
	firstBusyDelay = 10 * time.Millisecond
	maxBusyDelay   = 250 * time.Millisecond
	// conflictsBeforeLogging keeps ordinary lost races out of the log.
	conflictsBeforeLogging = 5
)

// An Outcome says whether and when to requeue a key whose sync returned no error.
type Outcome struct {
	kind  outcomeKind
	delay time.Duration
	// cause is set for a conflict or a failure.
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

// outcomeLabels has each kind's label value in tether_syncs_total. A conflict counts as
// "busy", since both are contention and not errors, and dashboards know these five values.
var outcomeLabels = [...]string{
	done:     "done",
	later:    "later",
	busy:     "busy",
	conflict: "busy",
	parked:   "parked",
	failed:   "error",
}

// Done ends the work on a key and clears its backoff. It is the zero Outcome.
func Done() Outcome { return Outcome{} }

// After clears the key's backoff and syncs it again after delay, as Bulk.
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

// backoffs are per key only. client-go's default limiter also caps all retries
// together at 10 a second, which a fleet would exhaust.
type backoffs[K comparable] struct {
	errors, conflicts, busy workqueue.TypedRateLimiter[K]
}

func newBackoffs[K comparable]() backoffs[K] {
	return backoffs[K]{
		errors:    workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstErrorDelay, maxErrorDelay),
		conflicts: workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstBusyDelay, maxErrorDelay),
		busy:      workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstBusyDelay, maxBusyDelay),
	}
}

// requeue carries out the outcome of a sync that ran at the given priority.
func (q *Queue[K]) requeue(logger klog.Logger, key K, priority Priority, outcome Outcome) {
	if outcome.kind != busy {
		q.backoffs.busy.Forget(key)
	}
	if outcome.kind != conflict {
		q.backoffs.conflicts.Forget(key)
	}

	switch outcome.kind {
	case done:
		q.backoffs.errors.Forget(key)
	case later:
		q.backoffs.errors.Forget(key)
		q.AddAfter(key, Bulk, outcome.delay)
	case busy:
		q.AddAfter(key, priority, wait.Jitter(q.backoffs.busy.When(key), 1))
	case conflict:
		delay := min(wait.Jitter(q.backoffs.conflicts.When(key), 1), maxErrorDelay)
		conflicts := q.backoffs.conflicts.NumRequeues(key)
		if conflicts >= conflictsBeforeLogging {
			logger.Error(outcome.cause, "A write keeps conflicting and will be retried; check whether another controller writes the same object", "conflicts", conflicts)
		}
		q.AddAfter(key, priority, delay)
	case parked:
		// Another party adds the key.
	case failed:
		logger.Error(outcome.cause, "Sync failed and will be retried")
		q.AddAfter(key, Bulk, q.backoffs.errors.When(key))
	}
}
