// Command peer is what the benchmark compares tether with: stock's reconcilers
// for ClusterResourceSets, their bindings, MachineDeployments and MachinePools,
// at stock's default concurrency, and nothing else.
package main

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/core/reconcilers/clusterresourceset"
	"sigs.k8s.io/cluster-api/core/reconcilers/clusterresourcesetbinding"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinedeployment"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinepool"
	"sigs.k8s.io/cluster-api/tether-lab/internal/base"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

func main() { base.Main("peer", addReconcilers) }

func addReconcilers(ctx context.Context, manager ctrl.Manager, clusterCache clustercache.ClusterCache) error {
	secretMetadata, err := cache.New(manager.GetConfig(), cache.Options{
		Scheme:           manager.GetScheme(),
		Mapper:           manager.GetRESTMapper(),
		HTTPClient:       manager.GetHTTPClient(),
		SyncPeriod:       new(base.SyncPeriod),
		DefaultTransform: trimMetadata,
	})
	if err != nil {
		return err
	}
	if err := manager.Add(secretMetadata); err != nil {
		return err
	}
	cached := manager.GetClient()
	live := manager.GetAPIReader()
	return errors.Join(
		(&clusterresourceset.Reconciler{Client: cached, ClusterCache: clusterCache}).SetupWithManager(ctx, manager, base.Concurrency(10), secretMetadata),
		(&clusterresourcesetbinding.Reconciler{Client: cached}).SetupWithManager(ctx, manager, base.Concurrency(10)),
		(&machinedeployment.Reconciler{Client: cached, APIReader: live}).SetupWithManager(ctx, manager, base.Concurrency(50)),
		(&machinepool.Reconciler{Client: cached, APIReader: live, ClusterCache: clusterCache}).SetupWithManager(ctx, manager, base.Concurrency(50)),
	)
}

// trimMetadata keeps the peer's cache of Secrets as small as stock's.
func trimMetadata(obj any) (any, error) {
	if metadata, ok := obj.(metav1.Object); ok {
		metadata.SetManagedFields(nil)
		metadata.SetAnnotations(nil)
	}
	return obj, nil
}
