package toolchain

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// stockBinary is the released name, from which API servers derive the field manager.
const stockBinary = "manager"

// stockModule is the Go module that pins stock Cluster API and etcd.
func (t *Toolchain) stockModule() string { return filepath.Join(t.root, "hack", "stock") }

// Etcd returns the path of the etcd server.
func (t *Toolchain) Etcd(ctx context.Context) (string, error) {
	return t.buildTool(ctx, "etcd", "go.etcd.io/etcd/server/v3")
}

// Clusterctl returns the path of stock's clusterctl.
func (t *Toolchain) Clusterctl(ctx context.Context) (string, error) {
	return t.buildTool(ctx, "clusterctl", "sigs.k8s.io/cluster-api/cmd/clusterctl")
}

func (t *Toolchain) buildTool(ctx context.Context, name, pkg string) (string, error) {
	version, err := t.fingerprint("go.mod")
	if err != nil {
		return "", err
	}
	dir, err := t.cached(ctx, name, version, "Building "+name+" (a minute or two the first time)", func(dir string) error {
		_, err := run(ctx, t.stockModule(), "go", "build", "-o", filepath.Join(dir, name), pkg)
		return err
	})
	return filepath.Join(dir, name), err
}

// Stock returns the path of the stock Cluster API manager.
func (t *Toolchain) Stock(ctx context.Context) (string, error) {
	version, err := t.fingerprint("go.mod", "manager/loopback.go")
	if err != nil {
		return "", err
	}
	dir, err := t.cached(ctx, "stock", version, "Building stock Cluster API (a few minutes the first time)", func(dir string) error {
		overlay, err := t.writeStockOverlay(ctx, dir)
		if err != nil {
			return err
		}
		_, err = run(ctx, t.stockModule(), "go", "build", "-overlay", overlay, "-o", filepath.Join(dir, stockBinary), "./manager")
		return err
	})
	return filepath.Join(dir, stockBinary), err
}

// Companion builds the companion from the checkout, and returns the binary's path.
func (t *Toolchain) Companion(ctx context.Context) (string, error) {
	module := filepath.Join(t.root, "companion")
	sources := []string{"go.mod"}
	for _, pattern := range []string{"*.go", "internal/*/*.go"} {
		matches, _ := fs.Glob(os.DirFS(module), pattern) // The pattern is valid.
		sources = append(sources, matches...)
	}
	version, err := fingerprintFiles(module, sources...)
	if err != nil {
		return "", err
	}
	dir, err := t.cached(ctx, "companion", version, "Building the companion (a few minutes the first time)", func(dir string) error {
		_, err := run(ctx, module, "go", "build", "-o", filepath.Join(dir, "companion"), ".")
		return err
	})
	return filepath.Join(dir, "companion"), err
}

// Peer returns the path of a manager with only stock's counterparts of tether's controllers.
func (t *Toolchain) Peer(ctx context.Context) (string, error) {
	return t.buildOnStock(ctx, "peer", "Building the benchmark's peer")
}

// buildOnStock builds a program of the stock module, under the name of stock's binary.
func (t *Toolchain) buildOnStock(ctx context.Context, name, activity string) (string, error) {
	version, err := t.fingerprint("go.mod", "internal/base/base.go", name+"/main.go")
	if err != nil {
		return "", err
	}
	dir, err := t.cached(ctx, name, version, activity, func(dir string) error {
		_, err := run(ctx, t.stockModule(), "go", "build", "-o", filepath.Join(dir, stockBinary), "./"+name)
		return err
	})
	return filepath.Join(dir, stockBinary), err
}

// Stripped builds "tether", "peer" or "stock" in dir as a release would be, without symbols.
func (t *Toolchain) Stripped(ctx context.Context, name, dir string) (string, error) {
	path := filepath.Join(dir, name)
	module, pkg := t.stockModule(), "./"+name
	switch name {
	case "tether":
		module, pkg = t.root, "./cmd/tether"
	case "stock":
		pkg = "sigs.k8s.io/cluster-api/core"
	}
	return path, t.step("Building "+name, func() error {
		_, err := run(ctx, module, "go", "build", "-ldflags=-s -w", "-o", path, pkg)
		return err
	})
}

// writeStockOverlay makes the compiler see stock's main.go beside loopback.go.
func (t *Toolchain) writeStockOverlay(ctx context.Context, dir string) (string, error) {
	source, err := t.StockSource(ctx)
	if err != nil {
		return "", err
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{
		filepath.Join("manager", "main.go"): filepath.Join(source, "core", "main.go"),
	}})
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o644)
}

// StockSource returns the read-only directory of the Cluster API module, which
// has the CRD and webhook manifests under core/config.
func (t *Toolchain) StockSource(ctx context.Context) (string, error) {
	out, err := run(ctx, t.stockModule(), "go", "mod", "download", "-json", "sigs.k8s.io/cluster-api")
	if err != nil {
		return "", err
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(out, &module); err != nil {
		return "", fmt.Errorf("reading the output of go mod download: %w", err)
	}
	return module.Dir, nil
}

// fingerprint changes whenever one of these files of the stock module does.
func (t *Toolchain) fingerprint(files ...string) (string, error) {
	return fingerprintFiles(t.stockModule(), files...)
}

func fingerprintFiles(dir string, files ...string) (string, error) {
	hash := sha256.New()
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			return "", err
		}
		hash.Write(content)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
