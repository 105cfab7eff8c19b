package applier

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tether/tether/controllers/resourceset/internal/object"
)

const (
	firstRetry = 250 * time.Millisecond
	maxRetry   = time.Minute
	// maxRetryAfter bounds how long a server can keep tether away with one answer.
	maxRetryAfter = 5 * time.Minute
	// unservedRetry is how soon a custom resource follows a CRD that someone else installs.
	unservedRetry = 5 * time.Second
	// terminatingRetry is how soon an object is created again once its deletion has finished.
	terminatingRetry = time.Second
)

// An Attempt is how far one step, such as applying one object, has got over all passes.
// The zero Attempt has not been tried.
type Attempt struct {
	Done bool
	// Err is how the last try failed. It may quote a Secret: see problem.Explain.
	Err error
	// FailingSince is the first of the tries that have failed in a row.
	FailingSince, LastTried time.Time
	// RetryAt is the earliest time for the next try.
	RetryAt time.Time

	// failures counts the tries that have failed in a row, and throttled those that got 429.
	failures, throttled int
	// wasPutBack is set once recreating the object has failed: see [object.WasPutBack].
	wasPutBack bool
	// slow is set if the last try used up the time that a set may spend on failures.
	slow bool
}

// FailingFor is the time between the first and the last of the failed tries.
func (a *Attempt) FailingFor() time.Duration {
	if a.Err == nil {
		return 0
	}
	return a.LastTried.Sub(a.FailingSince)
}

func (a *Attempt) isDue(now time.Time) bool { return !a.Done && !now.Before(a.RetryAt) }

func (a *Attempt) succeed(now time.Time) { *a = Attempt{Done: true, LastTried: now} }

func (a *Attempt) fail(err error, now time.Time) {
	if a.Err == nil {
		a.FailingSince = now
	}
	a.Done = false
	a.Err = err
	a.LastTried = now
	a.failures++
	// Objects that fail together are retried in one pass, and not in one each.
	a.RetryAt = now.Add(a.retryDelay()).Truncate(firstRetry).Add(firstRetry)
}

// retryDelay grows to a minute. It does so slowly for what is likely to end by itself.
func (a *Attempt) retryDelay() time.Duration {
	switch {
	case meta.IsNoMatchError(a.Err):
		return min(max(unservedRetry, a.FailingFor()/20), maxRetry)
	case errors.Is(a.Err, object.ErrTerminating):
		return min(max(terminatingRetry, a.FailingFor()/10), maxRetry)
	}
	const maxDoublings = 8
	backoff := min(firstRetry<<min(a.failures-1, maxDoublings), maxRetry)
	seconds, _ := apierrors.SuggestsClientDelay(a.Err)
	return max(backoff, min(time.Duration(seconds)*time.Second, maxRetryAfter))
}
