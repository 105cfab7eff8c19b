package e2e

import (
	"context"
	"errors"
	"flag"
	"os"
	"testing"

	"github.com/tether/tether/hack/internal/command"
	"github.com/tether/tether/hack/internal/toolchain"
)

func TestMain(m *testing.M) {
	// Tests mostly wait, so more of them run at once than there are cores. With more than
	// this, the tests that roll Machines fill two cores, and each request takes seconds.
	_ = flag.Set("test.parallel", "9")
	flag.Parse()
	os.Exit(command.Run("e2e", func(ctx context.Context, found *toolchain.Toolchain, dir string) error {
		suiteCtx = ctx
		suiteDir = dir
		tools = found
		if err := findPrograms(ctx); err != nil {
			return err
		}
		defer stopServers()
		return runTests(ctx, m)
	}))
}

func findPrograms(ctx context.Context) (err error) {
	binary, err = tools.TetherWithRaceDetector(ctx)
	if err != nil {
		return err
	}
	clusterctl, err = tools.Clusterctl(ctx)
	return err
}

func runTests(ctx context.Context, m *testing.M) error {
	ended := make(chan int, 1)
	go func() { ended <- m.Run() }()
	select {
	case code := <-ended:
		if code != 0 {
			return errors.New("a test failed")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
