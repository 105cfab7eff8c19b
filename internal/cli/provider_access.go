package cli

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

const (
	// deploy/ gives this label to the ServiceAccount of every shard.
	serviceAccountSelector = "app.kubernetes.io/name=tether"
	installNamespace       = "tether-system"
)

var serviceAccounts = kube.ResourceOf(corev1.SchemeGroupVersion.WithKind("ServiceAccount"), "serviceaccounts", &metav1.PartialObjectMetadata{})

// providerAccess finds out, before a hand-over, whether tether may work on the
// provider kinds that an object refers to. If it may not, the object would have
// no working manager: stock ignores it, and tether gets a 403.
//
// It reports only what it is sure of. If it finds no ServiceAccount of tether, or
// the user may not ask about one, it reports no problem.
type providerAccess struct {
	workers []*worker.Definition

	// These three ask the server.
	listAccounts func() ([]kube.Key, error)
	reviewerFor  func(account kube.Key) access.Reviewer
	locate       func(context.Context, schema.GroupKind) (kube.Endpoint, error)

	// problems caches the answers, since a fleet has thousands of objects and few kinds.
	problems map[providerUse]string
}

// A providerUse is a provider kind that objects of one resource refer to in one namespace.
type providerUse struct {
	namespace string
	resource  schema.GroupResource
	provider  schema.GroupKind
}

func newProviderAccess(ctx context.Context, api *kube.API, workers []*worker.Definition) *providerAccess {
	return &providerAccess{
		workers:      workers,
		listAccounts: sync.OnceValues(func() ([]kube.Key, error) { return listTetherAccounts(ctx, api) }),
		reviewerFor:  func(account kube.Key) access.Reviewer { return access.ForServiceAccount(api, account) },
		locate:       api.Discovery().Locate,
		problems:     map[providerUse]string{},
	}
}

// listTetherAccounts looks in all namespaces or, if the user may not, in tether's usual one.
func listTetherAccounts(ctx context.Context, api *kube.API) ([]kube.Key, error) {
	client := kube.NewClient(api, serviceAccounts)
	options := metav1.ListOptions{LabelSelector: serviceAccountSelector}
	accounts, err := client.List(ctx, metav1.NamespaceAll, options)
	if apierrors.IsForbidden(err) {
		accounts, err = client.List(ctx, installNamespace, options)
	}
	var keys []kube.Key
	for _, account := range accounts {
		keys = append(keys, kube.KeyOf(account))
	}
	return keys, err
}

// problem describes the first provider kind of an object on which tether lacks
// permissions. It returns "" if it knows of none.
func (p *providerAccess) problem(ctx context.Context, object worker.Object) (string, error) {
	template := object.MachineTemplate()
	if template == nil {
		return "", nil
	}
	for _, ref := range []clusterv1.ContractVersionedObjectReference{template.Spec.InfrastructureRef, template.Spec.Bootstrap.ConfigRef} {
		if !ref.IsDefined() {
			continue
		}
		use := providerUse{namespace: object.Metadata().GetNamespace(), resource: object.Resource(), provider: ref.GroupKind()}
		if _, cached := p.problems[use]; !cached {
			problem, err := p.check(ctx, use)
			if err != nil {
				return "", fmt.Errorf("cannot check tether's access to %s: %w; try again, or skip the check with --force", use.provider, err)
			}
			p.problems[use] = problem
		}
		if p.problems[use] != "" {
			return p.problems[use], nil
		}
	}
	return "", nil
}

func (p *providerAccess) check(ctx context.Context, use providerUse) (string, error) {
	problem, err := p.reviewAccounts(ctx, use)
	// A kind that is not installed is reported in the object's status, by either manager.
	cannotTell := apierrors.IsForbidden(err) || meta.IsNoMatchError(err)
	if cannotTell {
		return "", nil
	}
	return problem, err
}

// reviewAccounts returns a problem if some ServiceAccount of tether could run the
// object, and none of those that could has the permissions on the provider's kind.
func (p *providerAccess) reviewAccounts(ctx context.Context, use providerUse) (problem string, err error) {
	accounts, err := p.listAccounts()
	if err != nil || len(accounts) == 0 {
		return "", err
	}
	endpoint, err := p.locate(ctx, use.provider)
	if err != nil {
		return "", err
	}
	runsObject := []worker.Permission{{Verb: "patch", Group: use.resource.Group, Resource: use.resource.Resource}}
	required := worker.ProviderPermissions(p.workersOf(use.resource), endpoint.Resource.GroupResource())

	for _, account := range accounts {
		reviewer := p.reviewerFor(account)
		missing, err := reviewer.Missing(ctx, use.namespace, runsObject)
		if err != nil {
			return "", err
		}
		if len(missing) > 0 {
			continue // It is the account of another shard.
		}
		missing, err = reviewer.Missing(ctx, use.namespace, required)
		if err != nil || len(missing) == 0 {
			return "", err
		}
		problem = fmt.Sprintf("it refers to a %s, and tether's ServiceAccount %s lacks permissions on %s; grant them, for example with deploy/aggregated-role",
			use.provider.Kind, account, access.Describe(missing))
	}
	return problem, nil
}

// workersOf returns the workers to which objects of a resource are handed over.
func (p *providerAccess) workersOf(resource schema.GroupResource) []*worker.Definition {
	return slices.DeleteFunc(slices.Clone(p.workers), func(w *worker.Definition) bool { return w.HandOver.GroupResource() != resource })
}
