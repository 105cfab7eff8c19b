package release

import (
	"encoding/pem"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// rootCertificates returns Mozilla's roots, as of the version of the module in
// go.mod. tether needs them for a kubeconfig that has no CA because its server's
// certificate is publicly signed.
func rootCertificates() []file {
	var content []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say "distrusted after this date", so such a root is left out.
		if root.Constraint == nil {
			content = append(content, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	// The directories are listed so that their modes do not depend on the container runtime.
	return []file{
		{name: "etc/", mode: 0o755},
		{name: "etc/ssl/", mode: 0o755},
		{name: "etc/ssl/certs/", mode: 0o755},
		// This is the first place where Go looks on Linux.
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: content},
	}
}
