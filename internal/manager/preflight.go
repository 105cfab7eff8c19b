package manager

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

const (
	reachTimeout  = 10 * time.Second
	reviewsAtOnce = 16
)

type permission = authorizationv1.ResourceAttributes

var accessReviews = kube.Resource[*authorizationv1.SelfSubjectAccessReview]{
	Kind:   authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"),
	Plural: "selfsubjectaccessreviews",
	Empty:  &authorizationv1.SelfSubjectAccessReview{},
}

func permissions[T kube.Object](resource kube.Resource[T], subresource string, verbs ...string) (needs []permission) {
	for _, verb := range verbs {
		needs = append(needs, permission{Group: resource.Kind.Group, Resource: resource.Plural, Subresource: subresource, Verb: verb})
	}
	return needs
}

func preflight(ctx context.Context, api *kube.API, running []*worker.Definition) error {
	if err := CheckKinds(ctx, api, worker.Kinds(running)); err != nil {
		return err
	}
	var needs, clusterWide []permission
	for _, c := range running {
		for _, declared := range c.Permissions {
			if declared.Need != worker.Required || declared.OnProviders {
				continue
			}
			need := permission{Group: declared.Group, Resource: declared.Resource, Subresource: declared.Subresource, Verb: declared.Verb}
			scope := &needs
			if need.Resource == kube.Definitions.Plural {
				scope = &clusterWide
			}
			if !slices.Contains(*scope, need) {
				*scope = append(*scope, need)
			}
		}
	}
	for _, namespace := range api.Namespaces() {
		if err := checkPermissions(ctx, api, namespace, needs); err != nil {
			return err
		}
	}
	return checkPermissions(ctx, api, "", clusterWide)
}

// CheckKinds takes a kind that has no version at either of Cluster API's.
func CheckKinds(ctx context.Context, api *kube.API, kinds []schema.GroupVersionKind) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	discovery := api.Discovery()
	for _, kind := range kinds {
		switch served, err := servedVersion(ctx, discovery, kind); {
		case err == nil && (kind.Version == "" || kind.Version == served):
		case err == nil:
			return fmt.Errorf("%s serves %s only at %s; upgrade Cluster API to v1.14, or until then run only --controllers=ownership", api.Host(), kind.Kind, served)
		case meta.IsNoMatchError(err):
			return fmt.Errorf("%s does not serve %s in %s; install the CRDs of Cluster API v1.14, or choose the management cluster with --kubeconfig or --context",
				api.Host(), kind.Kind, kind.Group)
		case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
			return fmt.Errorf("%s refused the credentials (%s); renew them, or pass another --kubeconfig", api.Host(), remote.Explain(err))
		default:
			return fmt.Errorf("cannot reach the management cluster at %s: %s; check that it is up, and --kubeconfig and --context", api.Host(), remote.Explain(err))
		}
	}
	return nil
}

// servedVersion is the kind's own version or v1beta2, or else v1beta1.
func servedVersion(ctx context.Context, discovery *kube.Discovery, kind schema.GroupVersionKind) (string, error) {
	kind.Version = cmp.Or(kind.Version, "v1beta2")
	_, err := discovery.Find(ctx, kind)
	if meta.IsNoMatchError(err) {
		kind.Version = "v1beta1"
		_, err = discovery.Find(ctx, kind)
	}
	return kind.Version, err
}

func checkPermissions(ctx context.Context, api *kube.API, namespace string, needs []permission) error {
	client := kube.NewClient(api, accessReviews)
	allowed := make([]bool, len(needs))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(reviewsAtOnce)
	for i, need := range needs {
		need.Namespace = namespace
		reviews.Go(func() error {
			review, err := client.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &need},
			})
			allowed[i] = err == nil && review.Status.Allowed
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return fmt.Errorf("cannot check permissions: %w; let this user create selfsubjectaccessreviews", err)
	}

	var denied []permission
	for i, need := range needs {
		if !allowed[i] {
			denied = append(denied, need)
		}
	}
	switch {
	case len(denied) == 0:
		return nil
	case denied[0].Resource == kube.Definitions.Plural:
		return fmt.Errorf("missing permissions: %s; grant them with a ClusterRole", describePermissions(denied))
	case namespace == "":
		return fmt.Errorf("missing permissions in all namespaces: %s; grant them with a ClusterRole, or limit tether with --namespace", describePermissions(denied))
	}
	return fmt.Errorf("missing permissions in namespace %s: %s; grant them with a Role there", namespace, describePermissions(denied))
}

// describePermissions joins the verbs of each resource: "secrets (get, list), events (create)".
func describePermissions(needs []permission) string {
	var resources []string
	verbs := map[string][]string{}
	for _, need := range needs {
		resource := schema.GroupResource{Group: need.Group, Resource: need.Resource}.String()
		if need.Subresource != "" {
			resource += "/" + need.Subresource
		}
		if verbs[resource] == nil {
			resources = append(resources, resource)
		}
		verbs[resource] = append(verbs[resource], need.Verb)
	}
	for i, resource := range resources {
		resources[i] = fmt.Sprintf("%s (%s)", resource, strings.Join(verbs[resource], ", "))
	}
	return strings.Join(resources, ", ")
}
