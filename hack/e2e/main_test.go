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
	// Tests mostly wait, so more of them run at once than there are cores.
	_ = flag.Set("test.parallel", "12")
	flag.Parse()
	os.Exit(command.Run("e2e", func(ctx context.Context, found *toolchain.Toolchain, dir string) error {
		tools = found
		defer stopServers()
		if err := startServers(ctx, dir); err != nil {
			return err
		}
		return runTests(ctx, m)
	}))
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
