// Package e2e runs the tether binary against real API servers.
//
// The tests share four control planes. Each test has a namespace of its own on
// them, and a tether that watches only that namespace. It runs as the
// ServiceAccount of deploy/, and the commands as an administrator.
package e2e

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tether/tether/hack/internal/command"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/toolchain"
)

// A server is a control plane, and an administrator's client for it.
type server struct {
	*plane.Plane
	client *lab.Client
}

var (
	tools              *toolchain.Toolchain
	binary, clusterctl string
	// withStock has the stock manager and its webhooks, and bare has only their CRDs.
	withStock, bare server
	// withRemainder has a manager that leaves out tether's controllers.
	withRemainder server
	// workload is the real workload cluster.
	workload server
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

func startServers(ctx context.Context, dir string) (err error) {
	if binary, err = tools.TetherWithRaceDetector(ctx); err != nil {
		return err
	}
	if clusterctl, err = tools.Clusterctl(ctx); err != nil {
		return err
	}
	var starting errgroup.Group
	starting.Go(func() error {
		if err := withStock.manage(ctx, filepath.Join(dir, "with-stock")); err != nil {
			return err
		}
		_, err := withStock.StartStock(ctx, "--leader-elect", "--leader-elect-lease-duration=2m", "--leader-elect-renew-deadline=100s")
		return err
	})
	starting.Go(func() error {
		if err := withRemainder.manage(ctx, filepath.Join(dir, "with-remainder")); err != nil {
			return err
		}
		_, err := withRemainder.StartRemainder(ctx)
		return err
	})
	starting.Go(func() error { return bare.manage(ctx, filepath.Join(dir, "bare")) })
	starting.Go(func() error {
		if err := workload.adopt(plane.Start(ctx, tools, filepath.Join(dir, "workload"), plane.EnforceOwnerPermissions)); err != nil {
			return err
		}
		return workload.Deploy(ctx) // One test makes it a management cluster of an older Cluster API.
	})
	return starting.Wait()
}

// manage starts a management cluster with deploy/ applied.
func (s *server) manage(ctx context.Context, dir string) error {
	if err := s.adopt(plane.StartManagement(ctx, tools, dir, plane.EnforceOwnerPermissions)); err != nil {
		return err
	}
	return s.Deploy(ctx)
}

func (s *server) adopt(started *plane.Plane, err error) error {
	if s.Plane = started; err == nil {
		s.client, err = lab.NewClient(s.Config(plane.Admin))
	}
	return err
}

func stopServers() {
	for _, s := range []server{withStock, withRemainder, bare, workload} {
		if s.Plane != nil {
			s.Stop()
		}
	}
}
