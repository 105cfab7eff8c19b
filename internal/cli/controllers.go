package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/machinedeployment"
	"github.com/tether/tether/controllers/machinepool"
	"github.com/tether/tether/controllers/ownership"
	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// A controller is one worker, and the kind that is handed over to it.
type controller struct {
	// names has the proper name first, and then the others that are accepted.
	names []string
	kinds []schema.GroupVersionKind
	needs []permission
	// build registers the worker's caches, and returns what runs it.
	build func(shared, *runOptions) func(context.Context)
	// objects is nil for a worker that needs no hand-over.
	objects portableKind
}

// shared is what workers have in common. Each part is made for the first that asks.
type shared struct {
	api         *kube.API
	clusters    func() *kube.Cache[*clusterv1.Cluster]
	definitions func() *kube.DefinitionCache
	pool        func() *remote.Pool
	events      func(component string) *kube.Events
	metrics     *queue.Metrics
	registry    prometheus.Registerer
}

var eventPermissions = []permission{{Resource: "events", Verb: "create"}, {Resource: "events", Verb: "patch"}}

var controllers = []*controller{{
	names: []string{"clusterresourceset", "clusterresourcesets", "resourceset", "crs"},
	kinds: []schema.GroupVersionKind{kube.Clusters.Kind, kube.ResourceSets.Kind, kube.Bindings.Kind},
	needs: slices.Concat(
		permissions(kube.Clusters, "", "list", "watch"),
		permissions(kube.ResourceSets, "", "get", "list", "watch", "patch"),
		permissions(kube.ResourceSets, "status", "patch"),
		permissions(kube.Bindings, "", "get", "list", "watch", "create", "patch", "delete"),
		permissions(kube.ConfigMaps, "", "get", "list", "watch", "patch"),
		permissions(kube.Secrets, "", "get", "list", "watch", "patch"),
		eventPermissions,
	),
	build: func(s shared, o *runOptions) func(context.Context) {
		return resourceset.New(resourceset.Config{
			API: s.api, Clusters: s.clusters(), Pool: s.pool(), Events: s.events(kube.FieldManager), Metrics: s.metrics,
			Mode: o.mode, Concurrency: o.resourceSetConcurrency, SyncPeriod: o.syncPeriod, Registry: s.registry, TakesOver: o.election.enabled,
		}).Run
	},
	objects: portable[*addonsv1.ClusterResourceSet]{
		resource:         kube.ResourceSets,
		serves:           resourceset.Selects,
		releaseObstacles: resourceset.ReleaseObstacles,
		clearStatus:      resourceset.ClearStatus,
		afterRelease:     resourceset.ReleaseBindings,
	},
}, {
	names: []string{"machinedeployment", "machinedeployments", "md"},
	kinds: []schema.GroupVersionKind{kube.Clusters.Kind, kube.MachineDeployments.Kind, kube.MachineSets.Kind, kube.Machines.Kind},
	needs: slices.Concat(
		permissions(kube.Clusters, "", "get", "list", "watch"),
		permissions(kube.MachineDeployments, "", "get", "list", "watch", "patch"),
		permissions(kube.MachineDeployments, "status", "patch"),
		permissions(kube.MachineSets, "", "get", "list", "watch", "create", "patch", "delete"),
		permissions(kube.Machines, "", "list", "watch"),
		permissions(kube.Definitions, "", "list", "watch"),
		eventPermissions,
	),
	build: func(s shared, o *runOptions) func(context.Context) {
		return machinedeployment.New(machinedeployment.Config{
			API: s.api, Clusters: s.clusters(), Definitions: s.definitions(), Events: s.events(machinedeployment.Component), Metrics: s.metrics,
			Mode: o.mode, Concurrency: o.deploymentConcurrency, SyncPeriod: o.syncPeriod,
		}).Run
	},
	objects: portable[*clusterv1.MachineDeployment]{
		resource: kube.MachineDeployments,
		serves: func(md *clusterv1.MachineDeployment, cluster *clusterv1.Cluster) bool {
			return md.Namespace == cluster.Namespace && md.Spec.ClusterName == cluster.Name
		},
		whyUnsupported: machinedeployment.WhyUnsupported,
		releaseObstacles: func(_ context.Context, _ *kube.API, md *clusterv1.MachineDeployment) ([]string, error) {
			return templateObstacles(md.Spec.Template), nil
		},
		clearStatus: machinedeployment.ClearStatus,
	},
}, {
	names: []string{"machinepool", "machinepools", "mp"},
	kinds: []schema.GroupVersionKind{kube.Clusters.Kind, kube.MachinePools.Kind, kube.Machines.Kind},
	needs: slices.Concat(
		permissions(kube.Clusters, "", "get", "list", "watch"),
		permissions(kube.MachinePools, "", "get", "list", "watch", "patch"),
		permissions(kube.MachinePools, "status", "patch"),
		permissions(kube.Machines, "", "get", "list", "watch", "create", "patch"),
		permissions(kube.Machines, "status", "patch"),
		permissions(kube.Secrets, "", "list", "watch"),
		permissions(kube.Definitions, "", "list", "watch"),
		eventPermissions,
	),
	build: func(s shared, o *runOptions) func(context.Context) {
		return machinepool.New(machinepool.Config{
			API: s.api, Clusters: s.clusters(), Definitions: s.definitions(), Connections: s.pool(), Events: s.events(machinepool.Component), Metrics: s.metrics,
			Mode: o.mode, Concurrency: o.poolConcurrency, SyncPeriod: o.syncPeriod,
		}).Run
	},
	objects: portable[*clusterv1.MachinePool]{
		resource: kube.MachinePools,
		serves: func(pool *clusterv1.MachinePool, cluster *clusterv1.Cluster) bool {
			return pool.Namespace == cluster.Namespace && pool.Spec.ClusterName == cluster.Name
		},
		releaseObstacles: func(_ context.Context, _ *kube.API, pool *clusterv1.MachinePool) ([]string, error) {
			return templateObstacles(pool.Spec.Template), nil
		},
		clearStatus: machinepool.ClearStatus,
	},
}, {
	names: []string{"ownership"},
	kinds: anyVersion(kube.Clusters.Kind, kube.MachineDeployments.Kind, kube.MachineSets.Kind, kube.MachinePools.Kind, kube.ResourceSets.Kind, kube.Bindings.Kind),
	needs: slices.Concat(
		permissions(kube.Clusters, "", "get", "list", "watch"),
		permissions(kube.ResourceSets, "", "get", "list", "watch"),
		permissions(kube.Bindings, "", "get", "list", "watch", "patch"),
		permissions(kube.MachineDeployments, "", "get", "list", "watch", "patch"),
		permissions(kube.MachineSets, "", "get", "list", "watch", "patch"),
		permissions(kube.MachinePools, "", "get", "list", "watch", "patch"),
		permissions(kube.ConfigMaps, "", "get", "list", "watch", "patch"),
		permissions(kube.Secrets, "", "get", "list", "watch", "patch"),
		permissions(kube.Definitions, "", "list", "watch"),
	),
	build: func(s shared, o *runOptions) func(context.Context) {
		return ownership.New(ownership.Config{
			API: s.api, Definitions: s.definitions(), Version: o.apiVersion, Metrics: s.metrics, Registry: s.registry,
			Concurrency: ownershipConcurrency, SyncPeriod: o.syncPeriod,
		}).Run
	},
}}

// ownershipConcurrency is low because that work is never urgent.
const ownershipConcurrency = 5

func anyVersion(kinds ...schema.GroupVersionKind) []schema.GroupVersionKind {
	for i := range kinds {
		kinds[i].Version = ""
	}
	return kinds
}

// portableControllers are those whose objects can change hands.
func portableControllers() []*controller {
	return slices.DeleteFunc(slices.Clone(controllers), func(c *controller) bool { return c.objects == nil })
}

func namesOf(among []*controller) (names []string) {
	for _, c := range among {
		names = append(names, c.names[0])
	}
	return names
}

// findController takes a name as kubectl would: in any case, and with or without its group.
func findController(name string, among []*controller) (*controller, error) {
	bare, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ".")
	for _, c := range among {
		if slices.Contains(c.names, bare) {
			return c, nil
		}
	}
	return nil, fmt.Errorf("%q is not a kind that tether runs; use %s", name, strings.Join(namesOf(among), ", "))
}
