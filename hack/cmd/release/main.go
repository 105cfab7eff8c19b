// Command release is behind "make dist" and "make image".
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"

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
	push := pflag.String("push", "", "REGISTRY/REPOSITORY:TAG to push tether's image to, in place of a tarball; the companion's goes to REPOSITORY-companion")
	image := pflag.String("image", "", "REGISTRY/REPOSITORY:TAG of tether's image, for the provider (default that of --push, or else localhost/tether:VERSION)")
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
	images := release.ImagesNamed("localhost/tether", *version)
	if named := cmp.Or(*push, *image); named != "" {
		tag, err := name.NewTag(named, name.StrictValidation)
		if err != nil {
			return fmt.Errorf("%q is not of the form REGISTRY/REPOSITORY:TAG", named)
		}
		images = release.ImagesNamed(strings.TrimSuffix(named, ":"+tag.TagStr()), tag.TagStr())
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

	dist := filepath.Join(r.Root, "dist")
	for _, each := range []struct {
		program release.Program
		image   string
	}{{release.Tether, images.Tether}, {release.Companion, images.Companion}} {
		switch {
		case product == "dist":
			err = r.Dist(ctx, each.program, dist)
		case *push != "":
			err = pushImage(ctx, r, each.program, each.image)
		default:
			err = saveImage(ctx, r, each.program, dist)
		}
		if err != nil {
			return err
		}
	}
	provider, err := r.WriteProvider(ctx, tools, images, dist)
	if err := announce(provider.Components+", with the image "+images.Tether, err); err != nil {
		return err
	}
	return announce(dist, release.WriteChecksums(dist))
}

func pushImage(ctx context.Context, r release.Release, program release.Program, to string) error {
	tag, err := name.NewTag(to)
	if err != nil {
		return err
	}
	image, err := r.Image(ctx, program)
	if err != nil {
		return err
	}
	return announce(to, release.Push(ctx, image, tag))
}

func saveImage(ctx context.Context, r release.Release, program release.Program, dir string) error {
	image, err := r.Image(ctx, program)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, program.Name+"_"+r.Version+"_image.tar")
	return announce(path, r.Save(program, image, path))
}

func announce(written string, err error) error {
	if err == nil {
		fmt.Println("Wrote", written)
	}
	return err
}
