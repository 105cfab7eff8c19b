package release

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tether/tether/hack/internal/toolchain"
)

// overlay turns stock's manifests, in ../stock, and tether's, in ../deploy, into the provider's.
//
//go:embed provider
var overlay embed.FS

// Images are the full names of the two images, with their tags.
type Images struct{ Tether, Companion string }

// ImagesNamed puts the companion's repository beside tether's.
func ImagesNamed(repository, tag string) Images {
	return Images{Tether: repository + ":" + tag, Companion: repository + "-companion:" + tag}
}

// A Provider is one version in a clusterctl repository of the core provider.
type Provider struct {
	Version string
	// Components is the path of core-components.yaml, which is what clusterctl.yaml names.
	Components string
}

// ProviderVersion has tether's version as build metadata, so that it compares equal to stock's.
// clusterctl move needs the target at the source's version or higher, and must work both ways.
func ProviderVersion(stock, tether string) string {
	identifiers := strings.FieldsFunc(strings.ReplaceAll(tether, "_", "-"), func(r rune) bool { return r == '.' })
	return stock + "+tether." + strings.Join(identifiers, ".")
}

// WriteProvider writes tether's provider to dir/cluster-api/VERSION.
func (r Release) WriteProvider(ctx context.Context, tools *toolchain.Toolchain, images Images, dir string) (Provider, error) {
	source, stockVersion, err := stockSource(ctx, tools)
	if err != nil {
		return Provider{}, err
	}
	work, err := os.MkdirTemp("", "tether-provider-")
	if err != nil {
		return Provider{}, err
	}
	defer os.RemoveAll(work)
	patch, err := fs.ReadFile(overlay, "provider/kustomization.yaml")
	patch = []byte(strings.NewReplacer("TETHER_IMAGE", images.Tether, "COMPANION_IMAGE", images.Companion).Replace(string(patch)))
	if err := errors.Join(err,
		os.CopyFS(filepath.Join(work, "stock"), os.DirFS(filepath.Join(source, "core", "config"))),
		os.CopyFS(filepath.Join(work, "deploy"), os.DirFS(filepath.Join(r.Root, "deploy"))),
		os.CopyFS(work, overlay),
		os.WriteFile(filepath.Join(work, "provider", "kustomization.yaml"), patch, 0o644),
	); err != nil {
		return Provider{}, err
	}
	return writeProvider(ctx, tools, source, filepath.Join(work, "provider"), dir, ProviderVersion(stockVersion, r.Version))
}

// WriteStockProvider writes stock's own to dir/cluster-api/VERSION, for tests that may not download it.
func WriteStockProvider(ctx context.Context, tools *toolchain.Toolchain, dir string) (Provider, error) {
	source, version, err := stockSource(ctx, tools)
	if err != nil {
		return Provider{}, err
	}
	return writeProvider(ctx, tools, source, filepath.Join(source, "core", "config", "default"), dir, version)
}

// stockSource fails unless the manifests are of the release that the companion is built from.
func stockSource(ctx context.Context, tools *toolchain.Toolchain) (dir, version string, err error) {
	if dir, err = tools.StockSource(ctx); err != nil {
		return "", "", err
	}
	_, version, _ = strings.Cut(filepath.Base(dir), "@")
	module, err := os.ReadFile(filepath.Join(tools.Root(), Companion.module, "go.mod"))
	if err == nil && !strings.Contains(string(module), "sigs.k8s.io/cluster-api "+version+"\n") {
		err = errors.New("hack/stock and companion require different versions of sigs.k8s.io/cluster-api; update both go.mod files together")
	}
	return dir, version, err
}

func writeProvider(ctx context.Context, tools *toolchain.Toolchain, source, kustomization, dir, version string) (Provider, error) {
	programs, err := tools.Kubernetes(ctx)
	if err != nil {
		return Provider{}, err
	}
	dir = filepath.Join(dir, "cluster-api", version)
	stocks, err := read(source, "metadata.yaml", "LICENSE")
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return Provider{}, err
	}
	for _, f := range stocks {
		if err := os.WriteFile(filepath.Join(dir, f.name), f.content, 0o644); err != nil {
			return Provider{}, err
		}
	}
	provider := Provider{Version: version, Components: filepath.Join(dir, "core-components.yaml")}
	if output, err := exec.CommandContext(ctx, programs.Kubectl, "kustomize", kustomization, "--output", provider.Components).CombinedOutput(); err != nil {
		return Provider{}, fmt.Errorf("kubectl kustomize: %w\n%s", err, output)
	}
	return provider, nil
}
