// Package command is how the demo, the benchmark and the test suites begin and end.
package command

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tether/tether/hack/internal/toolchain"
)

const (
	exitFailed      = 1
	exitInterrupted = 130

	parentCheck = 200 * time.Millisecond
)

// Work is the body of a command. dir is new, and is for its data and logs. Work
// must stop what it started before it returns, which is due once ctx ends.
type Work func(ctx context.Context, tools *toolchain.Toolchain, dir string) error

// Run does the work and returns an exit code. The directory stays only after a failure.
func Run(name string, work Work) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	go stopWhenOrphaned(ctx, os.Getppid(), stop)

	tools, dir, err := prepare(name)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		return exitFailed
	}
	code := 0
	switch err := work(ctx, tools, dir); {
	case err == nil:
	case ctx.Err() != nil:
		fmt.Fprintf(os.Stderr, "\n%s: interrupted\n", name)
		code = exitInterrupted
	default:
		fmt.Fprintf(os.Stderr, "\n%s: %v\nThe logs are in %s\n", name, err, dir)
		return exitFailed
	}
	if err := os.RemoveAll(dir); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
	}
	return code
}

// prepare puts the directory in .cache, where "make clean" finds what a killed run left.
func prepare(name string) (tools *toolchain.Toolchain, dir string, err error) {
	if tools, err = toolchain.New(os.Stdout); err != nil {
		return nil, "", err
	}
	runs := filepath.Join(tools.Root(), ".cache", "runs")
	if err := os.MkdirAll(runs, 0o755); err != nil {
		return nil, "", err
	}
	dir, err = os.MkdirTemp(runs, name+"-")
	return tools, dir, err
}

// stopWhenOrphaned covers a make that was killed, and so passed on no signal.
func stopWhenOrphaned(ctx context.Context, parent int, stop func()) {
	for os.Getppid() == parent {
		select {
		case <-ctx.Done():
			return
		case <-time.After(parentCheck):
		}
	}
	stop()
}
