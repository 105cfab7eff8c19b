// Command release is behind "make dist" and "make image".
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/pflag"

	"github.com/tether/tether/hack/internal/release"
	"github.com/tether/tether/hack/internal/toolchain"
)

// validVersion also fits an image tag and a file name.
var validVersion = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

var defaultPlatforms = map[string][]string{
	"image": {"linux/amd64", "linux/arm64"},
	"dist":  {"linux/amd64", "linux/arm64", "darwin/arm64"},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	version := pflag.String("version", "devel", "what the binary and the files call themselves")
	platforms := pflag.StringSlice("platforms", nil, "OS/ARCH to build for (default linux/amd64 and linux/arm64, and darwin/arm64 for dist)")
	push := pflag.String("push", "", "REGISTRY/REPOSITORY:TAG to push the image to, in place of a tarball")
	pflag.Parse()
	product := pflag.Arg(0)
	switch {
	case pflag.NArg() != 1 || defaultPlatforms[product] == nil:
		return errors.New("say what to build: dist or image")
	case !validVersion.MatchString(*version):
		return fmt.Errorf("the version %q may have only letters, digits, dots, dashes and underscores", *version)
	case len(*platforms) == 0:
		*platforms = defaultPlatforms[product]
	}
	destination, err := name.NewTag(*push, name.StrictValidation)
	if *push != "" && err != nil {
		return fmt.Errorf("%q is not of the form REGISTRY/REPOSITORY:TAG", *push)
	}

	tools, err := toolchain.New(os.Stdout)
	if err != nil {
		return err
	}
	r := release.Release{Root: tools.Root(), Version: *version, Progress: os.Stdout}
	for _, text := range *platforms {
		platform, err := release.ParsePlatform(text)
		if err != nil {
			return err
		}
		r.Platforms = append(r.Platforms, platform)
	}

	written := filepath.Join(r.Root, "dist")
	if product == "dist" {
		return announce(written, r.Dist(ctx, written))
	}
	image, err := r.Image(ctx)
	if err != nil {
		return err
	} else if *push != "" {
		return announce(*push, release.Push(ctx, image, destination))
	}
	written = filepath.Join(written, "tether_"+r.Version+"_image.tar")
	return announce(written, r.Save(image, written))
}

func announce(written string, err error) error {
	if err == nil {
		fmt.Println("Wrote", written)
	}
	return err
}
