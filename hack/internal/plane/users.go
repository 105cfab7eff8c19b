package plane

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/tether/tether/hack/internal/certs"
)

// User is a name that the API server authenticates. Each program has its own,
// so that the audit log tells them apart.
type User string

// All but Nobody are in system:masters. Nobody has only what RBAC grants it.
const (
	Admin     User = "admin"
	Stock     User = "stock"
	Providers User = "providers"
	Tether    User = "tether"
	Nobody    User = "nobody"

	garbageCollector User = "garbage-collector"
)

const (
	// Stock looks for these two names in its certificate directory.
	certFile  = "tls.crt"
	keyFile   = "tls.key"
	tokenFile = "tokens.csv"
)

// Config returns a client configuration for user, with no client-side rate limit.
func (p *Plane) Config(user User) *rest.Config {
	return &rest.Config{
		Host:            p.url,
		BearerToken:     p.tokens[user],
		TLSClientConfig: rest.TLSClientConfig{CAData: p.serving.CA},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
}

// Kubeconfig returns a self-contained kubeconfig for user.
func (p *Plane) Kubeconfig(user User) []byte { return p.serving.Kubeconfig(p.url, p.tokens[user]) }

// KubeconfigFile returns the path of a file that holds Kubeconfig(user).
func (p *Plane) KubeconfigFile(user User) string {
	return p.path(strings.ReplaceAll(string(user), ":", "-") + ".kubeconfig")
}

func (p *Plane) writeCredentials() (err error) {
	if p.serving, err = certs.NewServing(); err != nil {
		return err
	}
	files := map[string][]byte{p.path(certFile): p.serving.Cert, p.path(keyFile): p.serving.Key}

	p.tokens = map[User]string{}
	var table []byte
	for _, user := range []User{Admin, Stock, Providers, Tether, Nobody, garbageCollector} {
		group := "system:masters"
		if user == Nobody {
			group = "nobodies"
		}
		p.tokens[user] = rand.Text()
		table = fmt.Appendf(table, "%s,%s,%[2]s,%s\n", p.tokens[user], user, group)
		files[p.KubeconfigFile(user)] = p.Kubeconfig(user)
	}
	files[p.path(tokenFile)] = table

	for path, content := range files {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
