// Package testhook lets a test in another package bring about a race that it
// could otherwise only hope for. The tether binary never sets a hook.
package testhook

import "context"

type connectionLockKey struct{}

// OnConnectionLock returns a context with which remote.Pool.Acquire calls hook
// while it holds the cluster's lock. Until hook returns, every other caller finds
// the connection busy.
func OnConnectionLock(ctx context.Context, hook func()) context.Context {
	return context.WithValue(ctx, connectionLockKey{}, hook)
}

// ConnectionLocked calls the hook of OnConnectionLock, if ctx has one.
func ConnectionLocked(ctx context.Context) {
	if hook, ok := ctx.Value(connectionLockKey{}).(func()); ok {
		hook()
	}
}
