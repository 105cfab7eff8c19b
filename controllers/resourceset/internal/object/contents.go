package object

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

var errNoVersionServed = errors.New("it serves no version, so its objects cannot be listed")

// A Match selects objects by their metadata.
type Match func(*metav1.ObjectMeta) bool

// FindInNamespace names a matching object among all that deleting a Namespace would delete.
// It returns "" if there is none, and an error if some API cannot be asked.
func FindInNamespace(ctx context.Context, c *remote.Connection, namespace string, match Match) (string, error) {
	served, err := discovery.NewDiscoveryClient(c.Client).ServerPreferredNamespacedResourcesWithContext(ctx)
	if err != nil {
		return "", err
	}
	resources, err := deletableResources(served)
	if err != nil {
		return "", err
	}
	for _, resource := range resources {
		if found, err := findFirst(ctx, c, resource, namespace, match); found != "" || err != nil {
			return found, err
		}
	}
	return "", nil
}

// FindDefinedBy is FindInNamespace for the objects that deleting a CRD would delete.
func FindDefinedBy(ctx context.Context, c *remote.Connection, crdName string, match Match) (string, error) {
	served, err := discovery.NewDiscoveryClient(c.Client).ServerPreferredResourcesWithContext(ctx)
	// An unavailable APIService of another group hides nothing of this CRD.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return "", err
	}
	resources, err := deletableResources(served)
	if err != nil {
		return "", err
	}
	for _, resource := range resources {
		if resource.GroupResource().String() == crdName {
			return findFirst(ctx, c, resource, metav1.NamespaceAll, match)
		}
	}
	return "", errNoVersionServed
}

func deletableResources(served []*metav1.APIResourceList) ([]schema.GroupVersionResource, error) {
	deletable := discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served)
	resources, err := discovery.GroupVersionResources(deletable)
	// The order keeps an error the same from one try to the next.
	byName := func(a, b schema.GroupVersionResource) int { return strings.Compare(a.String(), b.String()) }
	return slices.SortedFunc(maps.Keys(resources), byName), err
}

func findFirst(ctx context.Context, c *remote.Connection, resource schema.GroupVersionResource, namespace string, match Match) (found string, err error) {
	query := listQuery{endpoint: kube.Endpoint{Resource: resource}, namespace: namespace, accept: metadataListOnly}
	err = eachPage(ctx, c, query, func(items []metav1.PartialObjectMetadata) {
		for i := range items {
			if found == "" && match(&items[i].ObjectMeta) {
				found = resource.GroupResource().String() + "/" + items[i].Name
			}
		}
	})
	// NotFound means that the kind has gone since discovery, and its objects with it.
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	return found, nil
}
