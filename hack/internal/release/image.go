package release

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image has nothing but the binary, its licence and root certificates, for each platform.
func (r Release) Image(ctx context.Context, program Program) (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, platform := range r.Platforms {
		binary, err := r.Build(ctx, program, platform)
		if err != nil {
			return nil, err
		}
		image, err := r.imageOf(program, platform, binary)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: platform.OS, Architecture: platform.Arch}},
		})
	}
	return index, nil
}

func (r Release) imageOf(program Program, platform Platform, binary []byte) (v1.Image, error) {
	licence, err := read(r.Root, "LICENSE")
	if err != nil {
		return nil, err
	}
	files := []file{{name: program.binary, mode: 0o755, content: binary}}
	files = append(files, licence...)
	files = append(files, rootCertificates()...)
	var content bytes.Buffer
	if err := writeTar(&content, "", files); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			// A number, so that the kubelet can check runAsNonRoot.
			User: "65532:65532", Entrypoint: []string{program.PathInImage()}, Cmd: program.args,
			Labels: map[string]string{"org.opencontainers.image.version": r.Version, "org.opencontainers.image.licenses": "Apache-2.0"},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// Save writes an image as a tarball in the OCI layout, under the name PROGRAM:VERSION.
func (r Release) Save(program Program, image v1.ImageIndex, path string) error {
	dir, err := os.MkdirTemp("", "tether-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"org.opencontainers.image.ref.name": program.Name + ":" + r.Version}
	if err := store.AppendIndex(image, layout.WithAnnotations(names)); err != nil {
		return err
	}
	files, err := read(dir, ".")
	var archive bytes.Buffer
	if err := errors.Join(err, writeTar(&archive, "", files), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(path, archive.Bytes(), 0o644)
}

// Push uses the credentials of "docker login".
func Push(ctx context.Context, image v1.ImageIndex, to name.Reference) error {
	return remote.WriteIndex(to, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
