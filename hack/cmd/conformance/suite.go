package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/node"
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

// A suite is the management clusters of one install, and the steps that run on them.
type suite struct {
	install install
	tools   *toolchain.Toolchain
	started time.Time

	// dir has a folder for each management cluster.
	dir string
	// site is the management cluster that has the Cluster, and sites has every one that was started.
	*site
	sites []*site
	// These two are empty until a step changes them from their defaults.
	tetherVersion, tetherControllers string
	// extension is nil unless the install has one.
	extension *extension

	// classObjects are the ClusterClass and its templates, which must outlive the Cluster.
	classObjects sets.Set[string]
}

// A site is one management cluster, with its providers.
type site struct {
	management *plane.Plane
	client     *lab.Client
	// managers must all keep running.
	managers []*process.Process
	// infrastructure holds the workload cluster in its memory.
	infrastructure *plane.ProviderManager
	// node is nil unless clusterctl has installed the core provider.
	node *node.Node
	// tether is nil unless it runs beside stock.
	tether   *lab.Manager
	commands lab.Tether
}

// addSite starts a management cluster, all but its infrastructure provider, and makes it the current one.
func (s *suite) addSite(ctx context.Context, startCore func(*suite, context.Context) error) error {
	number := byte(len(s.sites) + 1)
	management, err := plane.Start(ctx, s.tools, filepath.Join(s.dir, fmt.Sprint("management-", number)), plane.EnforceOwnerPermissions, node.ServiceRange(number))
	if err != nil {
		return err
	}
	s.site = &site{management: management}
	s.sites = append(s.sites, s.site)
	binary, err := s.tools.Tether(ctx)
	if err != nil {
		return err
	}
	s.commands = lab.NewTether(binary, management)
	if s.client, err = lab.NewClient(management.Config(plane.Admin)); err != nil {
		return err
	}
	// The same process aggregates the core provider's ClusterRole. It finds the later CRDs within 30 seconds.
	if err := management.StartGarbageCollector(ctx); err != nil {
		return err
	}
	if err := startCore(s, ctx); err != nil {
		return err
	}
	for _, provider := range toolchain.Providers {
		manager, err := management.InstallProvider(ctx, provider)
		if err != nil {
			return err
		}
		if provider == toolchain.Development {
			s.infrastructure = manager
			continue
		}
		if err := manager.Start(ctx); err != nil {
			return err
		}
		s.managers = append(s.managers, manager.Process)
	}
	return nil
}

func (s *suite) start(ctx context.Context) error {
	if err := s.addSite(ctx, s.install.startCore); err != nil {
		return err
	}
	return s.infrastructure.Start(ctx)
}

func (s *suite) stop() {
	if s.extension != nil {
		s.extension.Close()
	}
	for _, each := range s.sites {
		if each.tether != nil {
			each.tether.Kill()
		}
		if each.node != nil {
			each.node.Stop()
		}
		each.management.Stop()
	}
}

func (s *suite) runSteps(ctx context.Context) error {
	s.logf("Started the management cluster")
	for _, step := range s.install.steps {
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
	management := s.management // The step may move the Cluster.
	earlier, err := management.Requests()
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
		requests, err := management.Requests()
		if err != nil {
			return poll.Abort(err)
		}
		if err := checkDivisionOfWork(requests, s.install.tether, s.install.tetherWrites); err != nil {
			return poll.Abort(err)
		}
		return checkTetherWrote(requests[len(earlier):], s.install.tether, step.writes, s.install.tetherWrites)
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
	if s.node != nil && s.node.Err() != nil {
		return s.node.Err()
	}
	for _, manager := range append(slices.Clone(s.managers), s.infrastructure.Process) {
		if manager.Exited() {
			return fmt.Errorf("a manager has exited; %s ends with:\n%s", manager.LogPath(), manager.Tail())
		}
	}
	return nil
}

func (s *suite) logf(format string, args ...any) {
	elapsed := time.Since(s.started).Round(time.Second)
	fmt.Printf("%-13s %6s  %s\n", s.install.name, elapsed, fmt.Sprintf(format, args...))
}
