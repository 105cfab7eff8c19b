package resourceset

import (
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/selector"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// Definition describes this worker to the tether binary.
var Definition = &worker.Definition{
	Name:    "clusterresourceset",
	Aliases: []string{"clusterresourcesets", "resourceset", "crs"},
	Kinds:   []schema.GroupVersionKind{kube.Clusters.Kind, kube.ResourceSets.Kind, kube.Bindings.Kind},
	Permissions: slices.Concat(
		worker.ClustersPermissions,
		worker.ConnectionsPermissions,
		worker.EventsPermissions,
		worker.Require(kube.ResourceSets, "get", "list", "watch", "patch"),
		worker.RequireStatusPatch(kube.ResourceSets),
		worker.Require(kube.Bindings, "get", "list", "watch", "create", "patch", "delete"),
		worker.Require(kube.ConfigMaps, "get", "list", "watch", "patch"),
		worker.Require(kube.Secrets, "get", "list", "watch", "patch"),
		worker.UseIfGranted(kube.Clusters, "get"),             // Before an uninstall.
		worker.UseIfGranted(kube.Secrets, "create", "delete"), // For a set's last good revision.
		worker.RequireForFleetNamespaces(selector.Namespaces, "get", "list", "watch"),
		worker.ChangeOwnersOf(kube.ConfigMaps),
		worker.ChangeOwnersOf(kube.Secrets),
	),
	Setup: func(flags *pflag.FlagSet) worker.Constructor {
		concurrency := worker.ConcurrencyFlag(flags, "clusterresourceset-concurrency", 100,
			"number of ClusterResourceSets, and of Clusters, to reconcile at once; a reconcile that waits for a workload cluster does not count")
		uninstallDelay := worker.IntervalFlag(flags, "uninstall-delay", defaultUninstallDelay,
			"how long a Cluster must have stopped matching a ClusterResourceSet with tether/uninstall, or the set been deleted, before anything is removed")
		return func(env worker.Environment) worker.Runner {
			return New(Config{
				API:            env.API,
				Clusters:       env.Clusters(),
				Pool:           env.Connections(),
				Events:         env.Events(kube.FieldManager),
				Mode:           env.Mode,
				Fleet:          &FleetConfig{Namespaces: env.FleetNamespaces},
				Concurrency:    *concurrency,
				SyncPeriod:     env.SyncPeriod,
				UninstallDelay: *uninstallDelay,
				TakesOver:      env.LeaderElection,
				Metrics:        env.QueueMetrics,
				Registry:       env.Registry,
			})
		}
	},
	HandOver: worker.HandOverHooks[*addonsv1.ClusterResourceSet]{
		Resource:         kube.ResourceSets,
		AppliesTo:        Selects,
		Preflight:        preflight,
		ReleaseObstacles: ReleaseObstacles,
		ClearStatus:      ClearStatus,
		AfterRelease:     ReleaseBindings,
	},
}
