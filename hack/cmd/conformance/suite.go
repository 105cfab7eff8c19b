package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/process"
	"github.com/tether/tether/hack/internal/toolchain"
)

const (
	// waitTimeout bounds each wait. The longest, for the upgrade, takes about two minutes.
	waitTimeout = 10 * time.Minute
	// auditLogDelay bounds how long a request that was answered may be missing from the audit log.
	auditLogDelay = 30 * time.Second
)

// A suite is the management cluster of one install, and the steps that run on it.
type suite struct {
	install install
	tools   *toolchain.Toolchain
	started time.Time

	management *plane.Plane
	client     *lab.Client
	// managers must all keep running. They include tether.
	managers []*process.Process
	// tether is nil in an install without it.
	tether   *lab.Manager
	commands lab.Tether

	// classObjects are the ClusterClass and its templates, which must outlive the Cluster.
	classObjects sets.Set[string]
}

func (s *suite) start(ctx context.Context, dir string) error {
	var err error
	s.management, err = plane.Start(ctx, s.tools, dir, plane.EnforceOwnerPermissions)
	if err != nil {
		return err
	}
	s.client, err = lab.NewClient(s.management.Config(plane.Admin))
	if err != nil {
		return err
	}
	if err := s.startClusterAPI(ctx); err != nil {
		return err
	}
	// The garbage collector comes after the CRDs, since it is slow to notice new ones.
	if err := s.management.StartGarbageCollector(ctx); err != nil {
		return err
	}
	return s.startTether(ctx)
}

func (s *suite) startClusterAPI(ctx context.Context) error {
	if err := s.management.InstallCore(ctx); err != nil {
		return err
	}
	if err := s.management.InstallProviderInventory(ctx); err != nil {
		return err
	}
	core, err := s.install.startCore(ctx, s.management)
	if err != nil {
		return err
	}
	s.managers = append(s.managers, core.Process)
	for _, provider := range toolchain.Providers {
		manager, err := s.management.StartProvider(ctx, provider)
		if err != nil {
			return err
		}
		s.managers = append(s.managers, manager)
	}
	return nil
}

// startTether runs tether as the ServiceAccount of deploy/. Its commands run as an administrator.
func (s *suite) startTether(ctx context.Context) error {
	binary, err := s.tools.Tether(ctx)
	if err != nil {
		return err
	}
	s.commands = lab.NewTether(binary, s.management)
	if !s.install.runsTether() {
		return nil
	}
	if err := s.management.Deploy(ctx); err != nil {
		return err
	}
	s.commands.RunKubeconfig = s.management.KubeconfigFile(plane.Deployed)
	election := []string{"--leader-elect-resource-namespace=" + plane.TetherNamespace}
	s.tether, err = s.commands.Start(ctx, slices.Concat(s.install.tetherArgs, leaderElection, election)...)
	if err != nil {
		return err
	}
	s.managers = append(s.managers, s.tether.Process)
	return nil
}

func (s *suite) stop() {
	if s.tether != nil {
		s.tether.Kill()
	}
	if s.management != nil {
		s.management.Stop()
	}
}

func (s *suite) runSteps(ctx context.Context) error {
	s.logf("Started the management cluster")
	for _, step := range steps {
		if err := s.runStep(ctx, step); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		s.logf("ok  %s", step.name)
	}
	if s.tether != nil {
		// The race detector reports through the exit code.
		if err := s.tether.Stop(); err != nil {
			return err
		}
	}
	s.logf("PASSED")
	return nil
}

func (s *suite) runStep(ctx context.Context, step step) error {
	earlier, err := s.management.Requests()
	if err != nil {
		return err
	}
	if err := step.run(s, ctx); err != nil {
		return err
	}
	if err := s.checkManagersRunning(); err != nil {
		return err
	}
	return poll.Until(ctx, auditLogDelay, func(context.Context) error {
		requests, err := s.management.Requests()
		if err != nil {
			return poll.Abort(err)
		}
		if err := checkDivisionOfWork(requests, s.install.tetherWrites); err != nil {
			return poll.Abort(err)
		}
		return checkTetherWrote(requests[len(earlier):], step.writes, s.install.tetherWrites)
	})
}

// await returns once check passes, and gives up at once if a manager ends.
func (s *suite) await(ctx context.Context, check func(context.Context) error) error {
	return poll.Until(ctx, waitTimeout, func(ctx context.Context) error {
		if err := s.checkManagersRunning(); err != nil {
			return poll.Abort(err)
		}
		return check(ctx)
	})
}

func (s *suite) checkManagersRunning() error {
	for _, manager := range s.managers {
		if manager.Exited() {
			return fmt.Errorf("a manager has exited; %s ends with:\n%s", manager.LogPath(), manager.Tail())
		}
	}
	return nil
}

func (s *suite) logf(format string, args ...any) {
	elapsed := time.Since(s.started).Round(time.Second)
	fmt.Printf("%-12s %6s  %s\n", s.install.name, elapsed, fmt.Sprintf(format, args...))
}
