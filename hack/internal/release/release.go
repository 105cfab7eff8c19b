// Package release packs the static tether binary into archives and an OCI image.
// The same sources and toolchain give the same bytes.
package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// A Platform is a GOOS and a GOARCH.
type Platform struct{ OS, Arch string }

// ParsePlatform reads OS/ARCH.
func ParsePlatform(text string) (Platform, error) {
	system, arch, _ := strings.Cut(text, "/")
	if system == "" || arch == "" {
		return Platform{}, fmt.Errorf("%q is not of the form OS/ARCH, such as linux/arm64", text)
	}
	return Platform{system, arch}, nil
}

// A Release is one version of a checkout.
type Release struct {
	Root, Version string
	Platforms     []Platform
	Progress      io.Writer
}

// Build returns the static binary.
func (r Release) Build(ctx context.Context, platform Platform) ([]byte, error) {
	fmt.Fprintf(r.Progress, "Building tether %s for %s/%s\n", r.Version, platform.OS, platform.Arch)
	// Kept, so that the next build has nothing to link.
	binary := filepath.Join(r.Root, "bin", platform.OS+"_"+platform.Arch, "tether")
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags=-s -w -X main.release="+r.Version, "-o", binary, "./cmd/tether")
	cmd.Dir, cmd.Env = r.Root, append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Arch)
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("go build: %w\n%s", err, output)
	}
	return os.ReadFile(binary)
}

// A file is an entry of an archive. A name that ends in a slash is a directory.
type file struct {
	name    string
	mode    int64
	content []byte
}

func writeTar(to io.Writer, folder string, files []file) error {
	archive := tar.NewWriter(to)
	for _, f := range files {
		header := &tar.Header{Name: path.Join(folder, f.name), Mode: f.mode, Size: int64(len(f.content))}
		if strings.HasSuffix(f.name, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// read returns the files under some paths of a directory.
func read(dir string, paths ...string) (files []file, err error) {
	for _, top := range paths {
		err = errors.Join(err, fs.WalkDir(os.DirFS(dir), top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := os.ReadFile(filepath.Join(dir, name))
			files = append(files, file{name, 0o644, content})
			return err
		}))
	}
	return files, err
}

// Dist writes one archive for each platform to dir, and SHA256SUMS.
func (r Release) Dist(ctx context.Context, dir string) error {
	manual, err := read(r.Root, "LICENSE", "README.md", "docs", "deploy")
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range r.Platforms {
		binary, err := r.Build(ctx, platform)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("tether_%s_%s_%s", r.Version, platform.OS, platform.Arch)
		var archive bytes.Buffer
		compressed := gzip.NewWriter(&archive)
		if err := errors.Join(writeTar(compressed, name, append([]file{{"tether", 0o755, binary}}, manual...)), compressed.Close()); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name+".tar.gz"), archive.Bytes(), 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s.tar.gz\n", sha256.Sum256(archive.Bytes()), name)
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
