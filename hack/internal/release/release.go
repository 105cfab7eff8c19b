// Package release packs the static binaries into archives and OCI images, and writes the clusterctl provider.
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
	"regexp"
	"strconv"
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

// A Program is one of a release's two binaries.
type Program struct {
	// Name is that of its archives and image, and binary that of its file.
	Name, binary string
	module, pkg  string
	// args are the image's default arguments.
	args []string
}

// The programs.
var (
	Tether    = Program{Name: "tether", binary: "tether", module: ".", pkg: "./cmd/tether", args: []string{"run"}}
	Companion = Program{Name: "tether-companion", binary: "companion", module: "companion", pkg: "."}
)

// PathInImage is the image's entry point.
func (p Program) PathInImage() string { return "/" + p.binary }

// A Release is one version of a checkout.
type Release struct {
	Root, Version string
	Platforms     []Platform
	Progress      io.Writer
}

// Build returns a static binary.
func (r Release) Build(ctx context.Context, program Program, platform Platform) ([]byte, error) {
	fmt.Fprintf(r.Progress, "Building %s %s for %s/%s\n", program.Name, r.Version, platform.OS, platform.Arch)
	// Kept, so that the next build has nothing to link.
	binary := filepath.Join(r.Root, "bin", platform.OS+"_"+platform.Arch, program.binary)
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags=-s -w -X main.release="+r.Version, "-o", binary, program.pkg)
	cmd.Dir, cmd.Env = filepath.Join(r.Root, program.module), append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Arch)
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

var appVersion = regexp.MustCompile(`(?m)^appVersion: .*$`)

// Dist writes one archive of a program for each platform to dir. The companion runs only in a Pod, so it has none but for Linux.
func (r Release) Dist(ctx context.Context, program Program, dir string) error {
	manual, err := read(r.Root, "LICENSE", "README.md", "docs", "deploy", "charts")
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	for i, f := range manual {
		if f.name == "charts/tether/Chart.yaml" { // Its appVersion is the image's default tag.
			manual[i].content = appVersion.ReplaceAll(f.content, []byte("appVersion: "+strconv.Quote(r.Version)))
		}
	}
	for _, platform := range r.Platforms {
		if program.Name == Companion.Name && platform.OS != "linux" {
			continue
		}
		binary, err := r.Build(ctx, program, platform)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%s_%s_%s_%s", program.Name, r.Version, platform.OS, platform.Arch)
		var archive bytes.Buffer
		compressed := gzip.NewWriter(&archive)
		if err := errors.Join(writeTar(compressed, name, append([]file{{program.binary, 0o755, binary}}, manual...)), compressed.Close()); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name+".tar.gz"), archive.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// WriteChecksums lists every file below dir in SHA256SUMS.
func WriteChecksums(dir string) error {
	const name = "SHA256SUMS"
	files, err := read(dir, ".")
	if err != nil {
		return err
	}
	var sums []byte
	for _, f := range files {
		if f.name != name {
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(f.content), f.name)
		}
	}
	return os.WriteFile(filepath.Join(dir, name), sums, 0o644)
}
