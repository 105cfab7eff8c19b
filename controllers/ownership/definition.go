package ownership

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// Definition describes this worker to the tether binary.
var Definition = &worker.Definition{
	Name: "ownership",
	// These have no version, because the worker also runs on a Cluster API that
	// serves only v1beta1.
	Kinds: []schema.GroupVersionKind{
		kube.Clusters.Kind.GroupKind().WithVersion(""),
		kube.MachineDeployments.Kind.GroupKind().WithVersion(""),
		kube.MachineSets.Kind.GroupKind().WithVersion(""),
		kube.MachinePools.Kind.GroupKind().WithVersion(""),
		kube.ResourceSets.Kind.GroupKind().WithVersion(""),
		kube.Bindings.Kind.GroupKind().WithVersion(""),
	},
	Permissions: slices.Concat(
		worker.CRDsPermissions,
		worker.Require(kube.Clusters, "get", "list", "watch"),
		worker.Require(kube.ResourceSets, "get", "list", "watch"),
		worker.Require(kube.Bindings, "get", "list", "watch", "patch"),
		worker.Require(kube.MachineDeployments, "get", "list", "watch", "patch"),
		worker.Require(kube.MachineSets, "get", "list", "watch", "patch"),
		worker.Require(kube.MachinePools, "get", "list", "watch", "patch"),
		worker.Require(kube.ConfigMaps, "get", "list", "watch", "patch"),
		worker.Require(kube.Secrets, "get", "list", "watch", "patch"),
		worker.OnProviderKinds("get", "list", "watch", "patch"),
		worker.ChangeOwnersOf(kube.Bindings),
		worker.ChangeOwnersOf(kube.MachineDeployments),
		worker.ChangeOwnersOf(kube.MachineSets),
		worker.ChangeOwnersOf(kube.MachinePools),
		worker.ChangeOwnersOf(kube.ConfigMaps),
		worker.ChangeOwnersOf(kube.Secrets),
		worker.ChangeOwnersOfProviderKinds(),
		worker.BlockDeletionOf(kube.MachineDeployments),
		worker.BlockDeletionOf(kube.MachinePools),
	),
	Setup: func(*pflag.FlagSet) worker.Constructor {
		return func(env worker.Environment) worker.Runner {
			return New(Config{
				API:          env.API,
				Definitions:  env.CRDs(),
				Version:      env.ClusterAPIVersion,
				Concurrency:  5, // Repairs are never urgent, so this is low and has no flag.
				SyncPeriod:   env.SyncPeriod,
				OtherWorkers: &OtherWorkers{Kinds: runningKinds(env.Controllers), Mode: env.Mode},
				Metrics:      env.QueueMetrics,
				Registry:     env.Registry,
			})
		}
	},
}

// runningKinds picks the kinds whose workers are among the named ones. Each is named after its kind.
func runningKinds(workerNames []string) []schema.GroupKind {
	return slices.DeleteFunc([]schema.GroupKind{deploymentKind, poolKind, resourceSetKind}, func(kind schema.GroupKind) bool {
		return !slices.Contains(workerNames, strings.ToLower(kind.Kind))
	})
}
