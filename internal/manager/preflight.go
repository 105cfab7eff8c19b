package manager

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

const discoveryTimeout = 10 * time.Second

// preflight turns mistakes in the installation, which informers and the elector
// would retry for ever, into one error that says what to fix. It returns the
// version at which Clusters are served.
func (m *manager) preflight(ctx context.Context) (clusterAPIVersion string, err error) {
	api := m.directAPI
	if err := CheckKinds(ctx, api, worker.Kinds(m.options.enabled)); err != nil {
		return "", err
	}
	self := access.ForSelf(api)
	if err := checkWorkerPermissions(ctx, self, api.Namespaces(), m.options.enabled); err != nil {
		return "", err
	}
	if len(m.options.fleetNamespaces) > 0 {
		if err := checkFleetPermissions(ctx, self, m.options.enabled); err != nil {
			return "", err
		}
	}
	if m.election != nil {
		if err := checkElectionPermissions(ctx, self, m.election.lease); err != nil {
			return "", err
		}
	}
	if m.stock != nil {
		if err := m.stock.check(ctx); err != nil {
			return "", err
		}
	}
	return servedVersion(ctx, api.Discovery(), kube.Clusters.Kind)
}

// CheckKinds fails unless the management cluster answers and serves every kind.
// A kind without a version may be served at v1beta2 or at v1beta1.
func CheckKinds(ctx context.Context, api *kube.API, kinds []schema.GroupVersionKind) error {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	discovery := api.Discovery()
	for _, kind := range kinds {
		served, err := servedVersion(ctx, discovery, kind)
		switch {
		case meta.IsNoMatchError(err):
			return fmt.Errorf("%s does not serve %s in %s; install the CRDs of Cluster API v1.14, or choose the management cluster with --kubeconfig or --context",
				api.Host(), kind.Kind, kind.Group)
		case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
			return fmt.Errorf("%s refused the credentials (%s); renew them, or pass another --kubeconfig",
				api.Host(), remote.Explain(err))
		case err != nil:
			return fmt.Errorf("cannot reach the management cluster at %s: %s; check that it is up, and that --kubeconfig and --context are right",
				api.Host(), remote.Explain(err))
		case kind.Version != "" && kind.Version != served:
			return fmt.Errorf("%s serves %s only at %s; upgrade Cluster API to v1.14, and until then run only --controllers=ownership",
				api.Host(), kind.Kind, served)
		}
	}
	return nil
}

// servedVersion looks for a kind at its own version (v1beta2 if it has none),
// and then at v1beta1.
func servedVersion(ctx context.Context, discovery *kube.Discovery, kind schema.GroupVersionKind) (string, error) {
	kind.Version = cmp.Or(kind.Version, "v1beta2")
	_, err := discovery.Find(ctx, kind)
	if meta.IsNoMatchError(err) {
		kind.Version = "v1beta1"
		_, err = discovery.Find(ctx, kind)
	}
	return kind.Version, err
}
