package release

import (
	"archive/tar"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func TestTheImageHasRootCertificatesThatItsUserCanRead(t *testing.T) {
	root := t.TempDir()
	must(t, os.WriteFile(filepath.Join(root, "LICENSE"), nil, 0o600))
	image, err := Release{Root: root}.imageOf(Tether, Platform{OS: "linux", Arch: "amd64"}, []byte("binary"))
	must(t, err)

	modes := map[string]int64{}
	var bundle []byte
	for archive := tar.NewReader(mutate.Extract(image)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		name := filepath.Clean(header.Name)
		modes[name] = header.Mode
		if name == "etc/ssl/certs/ca-certificates.crt" {
			bundle, err = io.ReadAll(archive)
			must(t, err)
		}
	}
	for name, want := range map[string]int64{"etc": 0o755, "etc/ssl": 0o755, "etc/ssl/certs": 0o755, "etc/ssl/certs/ca-certificates.crt": 0o644} {
		if modes[name] != want {
			t.Errorf("/%s has the mode %o, want %o", name, modes[name], want)
		}
	}

	subjects := map[string]bool{}
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		must(t, err)
		subjects[certificate.Subject.CommonName] = true
	}
	// These sign the endpoints of Let's Encrypt's users, AWS, Azure and Google Cloud.
	for _, name := range []string{"ISRG Root X1", "Amazon Root CA 1", "DigiCert Global Root G2", "GTS Root R1"} {
		if !subjects[name] {
			t.Errorf("%q is not among the image's %d roots", name, len(subjects))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
