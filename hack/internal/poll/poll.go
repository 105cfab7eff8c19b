// Package poll waits for a condition, and says why when it never held.
package poll

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	firstInterval = 5 * time.Millisecond
	maxInterval   = 500 * time.Millisecond
)

// Until calls check until it returns nil. An error from check is the reason why
// the condition does not hold yet; the last one is returned once the timeout
// passes or ctx ends.
func Until(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer cancel()

	var reason error
	for started := time.Now(); ; {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if final, ok := errors.AsType[finalError](err); ok {
			return final.error
		}
		// A check that the deadline cut short says less than the one before it.
		if reason == nil || ctx.Err() == nil {
			reason = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), reason)
		case <-time.After(min(max(time.Since(started)/8, firstInterval), maxInterval)):
		}
	}
}

// Abort marks err as one that waiting cannot cure, so Until returns it at once.
func Abort(err error) error { return finalError{err} }

type finalError struct{ error }
