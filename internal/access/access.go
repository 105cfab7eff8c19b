// Package access asks the management cluster which permissions a user lacks.
package access

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

const concurrentReviews = 16

// SubjectAccessReviews is the resource through which one user asks about another.
var SubjectAccessReviews = kube.Resource[*authorizationv1.SubjectAccessReview]{
	Kind:          authorizationv1.SchemeGroupVersion.WithKind("SubjectAccessReview"),
	Plural:        "subjectaccessreviews",
	ClusterScoped: true,
	Empty:         &authorizationv1.SubjectAccessReview{},
}

var selfSubjectAccessReviews = kube.Resource[*authorizationv1.SelfSubjectAccessReview]{
	Kind:          authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"),
	Plural:        "selfsubjectaccessreviews",
	ClusterScoped: true,
	Empty:         &authorizationv1.SelfSubjectAccessReview{},
}

// A Reviewer reports whether one user may make a request. It is called concurrently.
type Reviewer func(ctx context.Context, request authorizationv1.ResourceAttributes) (allowed bool, err error)

// ForSelf returns the Reviewer for the user of api.
func ForSelf(api *kube.API) Reviewer {
	client := kube.NewClient(api, selfSubjectAccessReviews)
	return func(ctx context.Context, request authorizationv1.ResourceAttributes) (bool, error) {
		review, err := client.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &request},
		})
		if err != nil {
			return false, err
		}
		return review.Status.Allowed, nil
	}
}

// ForServiceAccount returns the Reviewer for a ServiceAccount. The user of api
// must be allowed to create SubjectAccessReviews.
func ForServiceAccount(api *kube.API, account kube.Key) Reviewer {
	client := kube.NewClient(api, SubjectAccessReviews)
	return func(ctx context.Context, request authorizationv1.ResourceAttributes) (bool, error) {
		review, err := client.Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				ResourceAttributes: &request,
				// The server does not look up a user's groups. These are the ones that a token of the account has.
				User:   "system:serviceaccount:" + account.Namespace + ":" + account.Name,
				Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + account.Namespace, "system:authenticated"},
			},
		})
		if err != nil {
			return false, err
		}
		return review.Status.Allowed, nil
	}
}

// Missing returns those of the permissions that the user lacks in a namespace,
// in their original order. An empty namespace stands for all namespaces.
func (review Reviewer) Missing(ctx context.Context, namespace string, permissions []worker.Permission) ([]worker.Permission, error) {
	allowed := make([]bool, len(permissions))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(concurrentReviews)
	for i, permission := range permissions {
		reviews.Go(func() (err error) {
			allowed[i], err = review(ctx, authorizationv1.ResourceAttributes{
				Namespace:   namespace,
				Verb:        permission.Verb,
				Group:       permission.Group,
				Resource:    permission.Resource,
				Subresource: permission.Subresource,
				Name:        permission.Name,
			})
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, err
	}

	var missing []worker.Permission
	for i, permission := range permissions {
		if !allowed[i] {
			missing = append(missing, permission)
		}
	}
	return missing, nil
}

// Describe groups permissions by resource: "secrets (get, list), events (create)".
func Describe(permissions []worker.Permission) string {
	var resources []string
	verbs := map[string][]string{}
	for _, permission := range permissions {
		resource := schema.GroupResource{Group: permission.Group, Resource: permission.Resource}.String()
		if permission.Subresource != "" {
			resource += "/" + permission.Subresource
		}
		if verbs[resource] == nil {
			resources = append(resources, resource)
		}
		verbs[resource] = append(verbs[resource], permission.Verb)
	}

	var descriptions []string
	for _, resource := range resources {
		descriptions = append(descriptions, fmt.Sprintf("%s (%s)", resource, strings.Join(verbs[resource], ", ")))
	}
	return strings.Join(descriptions, ", ")
}
