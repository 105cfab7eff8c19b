package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tether/tether/hack/internal/node"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/process"
	"github.com/tether/tether/hack/internal/release"
)

// The ServiceAccounts in the provider's manifests. The companion has the same one as stock.
const (
	tetherAccount plane.User = "system:serviceaccount:capi-system:capi-system-tether"
	coreAccount   plane.User = "system:serviceaccount:capi-system:capi-manager"
)

// stockImage is the name in stock's sources, which its own release replaces.
const stockImage = "gcr.io/k8s-staging-cluster-api/cluster-api-controller:main"

var images = release.ImagesNamed("registry.example.com/tether", "v1")

// A coreProvider writes one of the two repositories.
type coreProvider func(*suite, context.Context) (release.Provider, error)

func (s *suite) tetherProvider(ctx context.Context) (release.Provider, error) {
	r := release.Release{Root: s.tools.Root(), Version: cmp.Or(s.tetherVersion, "v1"), Progress: io.Discard}
	return r.WriteProvider(ctx, s.tools, images, filepath.Join(s.dir, "tether"))
}

func (s *suite) stockProvider(ctx context.Context) (release.Provider, error) {
	return release.WriteStockProvider(ctx, s.tools, filepath.Join(s.dir, "stock"))
}

// initWith installs a core provider with "clusterctl init".
func initWith(core coreProvider) func(*suite, context.Context) error {
	return func(s *suite, ctx context.Context) error {
		stock, stockErr := s.tools.Stock(ctx)
		companion, companionErr := s.tools.Companion(ctx)
		err := errors.Join(stockErr, companionErr)
		if err != nil {
			return err
		}
		s.node, err = node.Start(ctx, s.management, map[string]node.Image{
			stockImage:       {Entrypoint: "/manager", Binary: stock},
			images.Companion: {Entrypoint: release.Companion.PathInImage(), Binary: companion},
			images.Tether:    {Entrypoint: release.Tether.PathInImage(), Binary: s.commands.Binary, LeaseNamespaceFlag: "--leader-elect-resource-namespace"},
		})
		if err != nil {
			return err
		}
		return s.installCore(ctx, core, "init", "--bootstrap=-", "--control-plane=-")
	}
}

// installCore runs a clusterctl command as docs/core-provider.md has it.
func (s *suite) installCore(ctx context.Context, core coreProvider, command ...string) error {
	provider, err := core(s, ctx)
	if err != nil {
		return err
	}
	config := fmt.Sprintf("providers:\n- {name: cluster-api, type: CoreProvider, url: %q}\nCLUSTER_TOPOLOGY: \"true\"\nEXP_RUNTIME_SDK: \"%t\"\n",
		provider.Components, s.install.withExtension)
	if s.tetherControllers != "" {
		config += "TETHER_CONTROLLERS: " + s.tetherControllers + "\n"
	}
	return s.clusterctl(ctx, config, append(command, "--core=cluster-api:"+provider.Version, "--wait-providers")...)
}

func (s *suite) clusterctl(ctx context.Context, config string, args ...string) error {
	program, err := s.tools.Clusterctl(ctx)
	path := filepath.Join(s.management.Dir(), "clusterctl.yaml")
	if err := errors.Join(err, os.WriteFile(path, []byte(config), 0o600)); err != nil {
		return err
	}
	ctx, cancel := process.WithCommandTimeout(ctx)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, append(args, "--config="+path, "--kubeconfig="+s.management.KubeconfigFile(plane.Admin))...)
	cmd.Env = []string{"HOME=" + s.dir, "CLUSTERCTL_DISABLE_VERSIONCHECK=true"}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("clusterctl %s: %w\n%s", strings.Join(args, " "), errors.Join(err, context.Cause(ctx), s.node.Err()), output)
	}
	return nil
}
