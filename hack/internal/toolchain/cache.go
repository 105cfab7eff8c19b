package toolchain

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	lockRetry = 100 * time.Millisecond
	heartbeat = 20 * time.Second
)

// cached returns the cache directory called name, and has fill create it unless
// it already holds this version. The version is recorded last, so an interrupted
// fill starts over.
func (t *Toolchain) cached(ctx context.Context, name, version, activity string, fill func(dir string) error) (string, error) {
	unlock, err := t.lock(ctx, name)
	if err != nil {
		return "", err
	}
	defer unlock()

	dir := filepath.Join(t.root, ".cache", name)
	stamp := filepath.Join(dir, ".version")
	if have, err := os.ReadFile(stamp); err == nil && string(have) == version {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := t.step(activity, func() error { return fill(dir) }); err != nil {
		return "", err
	}
	return dir, os.WriteFile(stamp, []byte(version), 0o644)
}

// lock excludes other goroutines and processes from name. The kernel releases
// it if this process dies.
func (t *Toolchain) lock(ctx context.Context, name string) (unlock func(), err error) {
	path := filepath.Join(t.root, ".cache", name+".lock")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }

	// A blocking flock could not be cancelled.
	for waited := time.Duration(0); ctx.Err() == nil; waited += lockRetry {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			unlock()
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		if waited == time.Second {
			fmt.Fprintf(t.progress, "Waiting for another process to provide %s\n", name)
		}
		time.Sleep(lockRetry)
	}
	unlock()
	return nil, context.Cause(ctx)
}

// step announces work, and shows signs of life while it lasts.
func (t *Toolchain) step(activity string, work func() error) error {
	fmt.Fprintln(t.progress, activity)
	start := time.Now()
	done := make(chan error)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(heartbeat):
			fmt.Fprintf(t.progress, "  still at it after %s\n", time.Since(start).Round(time.Second))
		}
	}
}
