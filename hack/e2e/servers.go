package e2e

import (
	"context"
	"path/filepath"

	"golang.org/x/sync/errgroup"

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
