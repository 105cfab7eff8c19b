package main

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/hack/internal/poll"
)

func (s *suite) deleteCluster(ctx context.Context) error {
	if err := s.client.Clusters(namespace).Delete(ctx, clusterName, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if s.extension != nil {
		if err := s.expectDeletionHeld(ctx); err != nil {
			return err
		}
	}
	// Listing every kind is costly, so that starts only once the Cluster is gone.
	err := s.await(ctx, func(ctx context.Context) error {
		_, err := s.client.Clusters(namespace).Get(ctx, clusterName)
		return checkGone("the Cluster", err)
	})
	if err != nil {
		return err
	}
	return s.awaitObjects(ctx, s.classObjects.Clone().Insert(
		"clusterresourceset.addons.cluster.x-k8s.io/"+addonName,
		"configmap/"+addonName,
	))
}

// deleteResourceSet expects the source to go too, since the ClusterResourceSet owns it.
func (s *suite) deleteResourceSet(ctx context.Context) error {
	if err := s.client.ResourceSets(namespace).Delete(ctx, addonName, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return s.awaitObjects(ctx, s.classObjects)
}

// awaitObjects waits until the namespace has exactly these objects.
func (s *suite) awaitObjects(ctx context.Context, want sets.Set[string]) error {
	return s.await(ctx, func(ctx context.Context) error {
		got, err := s.listObjects(ctx)
		if err != nil {
			return err
		}
		if deleted := want.Difference(got); deleted.Len() > 0 {
			return poll.Abort(fmt.Errorf("these objects were deleted too: %v", sets.List(deleted)))
		}
		if left := got.Difference(want); left.Len() > 0 {
			return fmt.Errorf("these objects still exist: %v", sets.List(left))
		}
		return nil
	})
}

// listObjects names the namespace's Secrets and ConfigMaps, and its objects of Cluster API and the providers.
func (s *suite) listObjects(ctx context.Context) (sets.Set[string], error) {
	listing, err := s.management.Kubectl(ctx, "", "get", "cluster-api,secrets,configmaps", "--namespace", namespace, "--output=name")
	if err != nil {
		return nil, err
	}
	names := sets.New[string]()
	for line := range strings.Lines(listing) {
		// The server warns of each deprecated kind.
		if !strings.HasPrefix(line, "Warning:") {
			names.Insert(strings.TrimSpace(line))
		}
	}
	return names, nil
}

// checkGone takes the error of a Get.
func checkGone(object string, err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	default:
		return fmt.Errorf("%s still exists", object)
	}
}
