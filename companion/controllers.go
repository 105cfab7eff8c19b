package main

import (
	"context"
	"fmt"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/crdmigrator"
	"sigs.k8s.io/cluster-api/core/reconcilers/cluster"
	"sigs.k8s.io/cluster-api/core/reconcilers/clusterclass"
	"sigs.k8s.io/cluster-api/core/reconcilers/clusterresourceset"
	"sigs.k8s.io/cluster-api/core/reconcilers/clusterresourcesetbinding"
	"sigs.k8s.io/cluster-api/core/reconcilers/extensionconfig"
	"sigs.k8s.io/cluster-api/core/reconcilers/machine"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinedeployment"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinehealthcheck"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinepool"
	"sigs.k8s.io/cluster-api/core/reconcilers/machineset"
	topologycluster "sigs.k8s.io/cluster-api/core/reconcilers/topology/cluster"
	topologydeployment "sigs.k8s.io/cluster-api/core/reconcilers/topology/machinedeployment"
	topologyset "sigs.k8s.io/cluster-api/core/reconcilers/topology/machineset"
	"sigs.k8s.io/cluster-api/feature"
	"sigs.k8s.io/cluster-api/tether-companion/internal/options"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
)

// A setupFunc is the SetupWithManager of one of stock's reconcilers.
type setupFunc func(context.Context, ctrl.Manager, controller.Options) error

// addControllers adds the controllers that the flags and feature gates leave to the companion.
func (c *companion) addControllers(ctx context.Context) error {
	reconcilers := c.reconcilers()
	for _, name := range c.options.Controllers() {
		manager := c.manager
		if c.election != nil {
			manager = c.election.Gate(manager, name)
		}
		for _, setup := range reconcilers[name] {
			if err := setup(ctx, manager, controller.Options{MaxConcurrentReconciles: c.options.Concurrency(name)}); err != nil {
				return fmt.Errorf("setting up the controller %s: %w", name, err)
			}
		}
	}
	return nil
}

// reconcilers has them all, by the name of the controller that they are part of.
func (c *companion) reconcilers() map[string][]setupFunc {
	o, filter := c.options, c.options.WatchFilter
	cached, live := c.manager.GetClient(), c.manager.GetAPIReader()
	resourceSets := &clusterresourceset.Reconciler{Client: cached, ClusterCache: c.workloads, WatchFilterValue: filter}

	return map[string][]setupFunc{
		options.Cluster: {(&cluster.Reconciler{
			Client: cached, APIReader: live, ClusterCache: c.workloads, WatchFilterValue: filter,
			RemoteConnectionGracePeriod: o.ConnectionGracePeriod,
		}).SetupWithManager},
		options.ClusterClass: {(&clusterclass.Reconciler{
			Client: cached, RuntimeClient: c.extensions, WatchFilterValue: filter,
		}).SetupWithManager},
		options.ClusterResourceSet: {
			func(ctx context.Context, manager ctrl.Manager, settings controller.Options) error {
				return resourceSets.SetupWithManager(ctx, manager, settings, c.secretMetadata)
			},
			(&clusterresourcesetbinding.Reconciler{Client: cached, WatchFilterValue: filter}).SetupWithManager,
		},
		options.ClusterTopology: {
			(&topologycluster.Reconciler{
				Client: cached, APIReader: live, ClusterCache: c.workloads, RuntimeClient: c.extensions, WatchFilterValue: filter,
			}).SetupWithManager,
			(&topologydeployment.Reconciler{Client: cached, APIReader: live, WatchFilterValue: filter}).SetupWithManager,
			(&topologyset.Reconciler{Client: cached, APIReader: live, WatchFilterValue: filter}).SetupWithManager,
		},
		options.CRDMigrator: {(&crdmigrator.CRDMigrator{
			Client: cached, APIReader: live, Config: migratedKinds(), SkipCRDMigrationPhases: o.SkippedMigrationPhases,
		}).SetupWithManager},
		options.ExtensionConfig: {(&extensionconfig.Reconciler{
			Client: cached, APIReader: live, RuntimeClient: c.extensions, PartialSecretCache: c.secretMetadata, WatchFilterValue: filter,
		}).SetupWithManager},
		options.Machine: {(&machine.Reconciler{
			Client: cached, APIReader: live, ClusterCache: c.workloads, RuntimeClient: c.extensions, WatchFilterValue: filter,
			RemoteConditionsGracePeriod: o.ConditionsGracePeriod,
			AdditionalSyncMachineLabels: o.NodeLabels, AdditionalSyncMachineAnnotations: o.NodeAnnotations,
		}).SetupWithManager},
		options.MachineDeployment: {(&machinedeployment.Reconciler{
			Client: cached, APIReader: live, RuntimeClient: c.extensions, WatchFilterValue: filter,
		}).SetupWithManager},
		options.MachineHealthCheck: {(&machinehealthcheck.Reconciler{
			Client: cached, ClusterCache: c.workloads, WatchFilterValue: filter,
		}).SetupWithManager},
		options.MachinePool: {(&machinepool.Reconciler{
			Client: cached, APIReader: live, ClusterCache: c.workloads, WatchFilterValue: filter,
		}).SetupWithManager},
		options.MachineSet: {(&machineset.Reconciler{
			Client: cached, APIReader: live, ClusterCache: c.workloads, WatchFilterValue: filter, PreflightChecks: o.PreflightChecks,
		}).SetupWithManager},
	}
}

// migratedKinds includes tether's kinds. It leaves out those whose gate is off, since their webhooks refuse every write.
func migratedKinds() map[client.Object]crdmigrator.ByObjectConfig {
	kinds := map[client.Object]crdmigrator.ByObjectConfig{}
	for _, kind := range []struct {
		object          client.Object
		noStatus, isOff bool
	}{
		{object: &addonsv1.ClusterResourceSet{}},
		{object: &addonsv1.ClusterResourceSetBinding{}, noStatus: true},
		{object: &clusterv1.Cluster{}},
		{object: &clusterv1.ClusterClass{}, isOff: !feature.Gates.Enabled(feature.ClusterTopology)},
		{object: &clusterv1.Machine{}},
		{object: &clusterv1.MachineDeployment{}},
		{object: &clusterv1.MachineDrainRule{}, noStatus: true},
		{object: &clusterv1.MachineHealthCheck{}},
		{object: &clusterv1.MachinePool{}, isOff: !feature.Gates.Enabled(feature.MachinePool)},
		{object: &clusterv1.MachineSet{}},
		{object: &ipamv1.IPAddress{}, noStatus: true},
		{object: &ipamv1.IPAddressClaim{}},
		{object: &runtimev1.ExtensionConfig{}, isOff: !feature.Gates.Enabled(feature.RuntimeSDK)},
	} {
		if !kind.isOff {
			// A write to the status passes no admission webhook, which might refuse an old object.
			kinds[kind.object] = crdmigrator.ByObjectConfig{UseStatusForStorageVersionMigration: !kind.noStatus}
		}
	}
	return kinds
}
