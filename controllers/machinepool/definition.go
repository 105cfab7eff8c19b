package machinepool

import (
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// Definition describes this worker to the tether binary.
var Definition = &worker.Definition{
	Name:    "machinepool",
	Aliases: []string{"machinepools", "mp"},
	Kinds:   []schema.GroupVersionKind{kube.Clusters.Kind, kube.MachinePools.Kind, kube.Machines.Kind},
	Permissions: slices.Concat(
		worker.ClustersPermissions,
		worker.CRDsPermissions,
		worker.ConnectionsPermissions,
		worker.EventsPermissions,
		worker.Require(kube.Clusters, "get"),
		worker.Require(kube.MachinePools, "get", "list", "watch", "patch"),
		worker.RequireStatusPatch(kube.MachinePools),
		worker.Require(kube.Machines, "get", "list", "watch", "create", "patch"),
		worker.RequireStatusPatch(kube.Machines),
		// A pool's bootstrap config and InfraMachinePool are deleted with it.
		worker.OnProviderKinds("get", "list", "watch", "patch", "delete"),
		worker.ChangeOwnersOf(kube.MachinePools),
		worker.ChangeOwnersOf(kube.Machines),
		worker.BlockDeletionOf(kube.MachinePools),
		worker.BlockDeletionOf(kube.Machines),
	),
	GateAgainst: func(gates worker.FeatureGates) string {
		if gates.IsOff(worker.MachinePoolGate) {
			return "the feature gate MachinePool is off"
		}
		return ""
	},
	Setup: func(flags *pflag.FlagSet) worker.Constructor {
		concurrency := worker.ConcurrencyFlag(flags, "machinepool-concurrency", 20,
			"number of MachinePools to reconcile at once; a reconcile that waits for a workload cluster does not count")
		return func(env worker.Environment) worker.Runner {
			return New(Config{
				API:         env.API,
				Clusters:    env.Clusters(),
				Definitions: env.CRDs(),
				Connections: env.Connections(),
				Events:      env.Events(Component),
				Mode:        env.Mode,
				Concurrency: *concurrency,
				SyncPeriod:  env.SyncPeriod,
				Metrics:     env.QueueMetrics,
			})
		}
	},
	HandOver: worker.HandOverHooks[*clusterv1.MachinePool]{
		Resource: kube.MachinePools,
		AppliesTo: func(mp *clusterv1.MachinePool, cluster *clusterv1.Cluster) bool {
			return mp.Namespace == cluster.Namespace && mp.Spec.ClusterName == cluster.Name
		},
		MachineTemplate: func(mp *clusterv1.MachinePool) *clusterv1.MachineTemplateSpec { return &mp.Spec.Template },
		ClearStatus:     ClearStatus,
	},
}
