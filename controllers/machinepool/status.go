package machinepool

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

// observedState is what a reconcile has found. The status is computed from it and from the pool alone.
type observedState struct {
	config, infra resolvedRef
	// nodes is nil if the pool's Nodes are not known.
	nodes *poolNodes
	// nodesFailure says why the cluster's Nodes cannot be watched.
	nodesFailure string
	// connecting is true while an attempt to watch them has no result yet.
	connecting bool
	machines   poolMachines
	// reconciled is true if every step succeeded for the pool's generation.
	reconciled bool
}

func desiredReplicas(pool *clusterv1.MachinePool) int32 {
	return ptr.Deref(pool.Spec.Replicas, 1)
}

// setStatus sets all of the status but the Paused condition. While the Nodes are
// not known, the fields that come from them keep their values.
func setStatus(pool *clusterv1.MachinePool, state observedState, now time.Time) {
	// The order matters: each step reads what those before it have set.
	setInitialization(pool, state)
	pool.Status.Replicas = reportedReplicas(pool, state.infra)
	setNodeRefs(pool, state.nodes)
	setDeprecatedStatus(pool, state, now)
	setReplicaCounts(pool, state)
	pool.Status.Phase = string(phaseOf(pool))
	status.Set(&pool.Status.Conditions, pool.Generation, metav1.NewTime(now), conditionsOf(pool, state, now)...)
	if state.reconciled {
		pool.Status.ObservedGeneration = pool.Generation
	}
}

func setInitialization(pool *clusterv1.MachinePool, state observedState) {
	initialization := &pool.Status.Initialization
	switch {
	case state.config.reporting():
		initialization.BootstrapDataSecretCreated = new(state.config.ready() && state.config.object.Status.DataSecretName != "")
	case !state.config.ref.IsDefined():
		initialization.BootstrapDataSecretCreated = new(pool.Spec.Template.Spec.Bootstrap.DataSecretName != nil)
	}
	if state.infra.reporting() {
		initialization.InfrastructureProvisioned = new(state.infra.ready())
	}
}

func setNodeRefs(pool *clusterv1.MachinePool, nodes *poolNodes) {
	if nodes == nil {
		return
	}
	// Cluster API's topology controller takes a pool without nodeRefs as fully
	// upgraded. So the old refs stay while no listed instance has a Node.
	if len(nodes.current) == 0 && len(pool.Spec.ProviderIDList) > 0 {
		return
	}
	pool.Status.NodeRefs = nodes.refs()
}

// setReplicaCounts counts the pool's Machines if its provider supports them, and otherwise its Nodes.
func setReplicaCounts(pool *clusterv1.MachinePool, state observedState) {
	switch {
	case state.machines.reason != "":
		// The Machines are not known, so the last counts stay.
	case state.machines.supported:
		countMachines(pool, state.machines.items)
	default:
		countNodes(pool, state.nodes)
	}
}

func countMachines(pool *clusterv1.MachinePool, machines []*clusterv1.Machine) {
	count := func(conditionType string) *int32 {
		return new(int32(len(status.WithCondition(machines, conditionType, metav1.ConditionTrue))))
	}
	pool.Status.ReadyReplicas = count(clusterv1.MachineReadyCondition)
	pool.Status.AvailableReplicas = count(clusterv1.MachineAvailableCondition)
	pool.Status.UpToDateReplicas = count(clusterv1.MachineUpToDateCondition)

	versions := map[string]int32{}
	for _, machine := range machines {
		versions[clip(machine.Spec.Version, maxVersionLength)]++
	}
	pool.Status.Versions = statusVersions(versions)
}

func countNodes(pool *clusterv1.MachinePool, nodes *poolNodes) {
	// The deprecated counts are always those of the Nodes, or the last that were known.
	pool.Status.ReadyReplicas = new(pool.Status.Deprecated.V1Beta1.ReadyReplicas)
	pool.Status.AvailableReplicas = new(pool.Status.Deprecated.V1Beta1.AvailableReplicas)

	switch {
	case nodes != nil:
		versions := map[string]int32{}
		for _, node := range nodes.current {
			versions[clip(node.Status.NodeInfo.KubeletVersion, maxVersionLength)]++
		}
		pool.Status.Versions = statusVersions(versions)
	case len(pool.Spec.ProviderIDList) == 0:
		pool.Status.Versions = nil
	}

	// Stock Cluster API always reports spec.replicas here. So does tether, unless a Node is known to be outdated.
	upToDate, outdated := replicasByVersion(pool)
	if outdated == 0 {
		upToDate = desiredReplicas(pool)
	}
	pool.Status.UpToDateReplicas = &upToDate
}

// statusVersions returns status.versions. If there are too many, it keeps the oldest.
func statusVersions(replicas map[string]int32) []clusterv1.StatusVersion {
	versions := status.Versions(replicas)
	return versions[:min(len(versions), maxVersions)]
}

func phaseOf(pool *clusterv1.MachinePool) clusterv1.MachinePoolPhase {
	provisioned := ptr.Deref(pool.Status.Initialization.InfrastructureProvisioned, false)
	readyNodes := pool.Status.Deprecated.V1Beta1.ReadyReplicas
	manager, annotated := pool.Annotations[clusterv1.ReplicasManagedByAnnotation]
	scaledExternally := annotated && manager != "false"
	switch {
	case provisioned && readyNodes == desiredReplicas(pool):
		return clusterv1.MachinePoolPhaseRunning
	case provisioned && scaledExternally:
		return clusterv1.MachinePoolPhaseScaling
	case provisioned && readyNodes < desiredReplicas(pool):
		return clusterv1.MachinePoolPhaseScalingUp
	case provisioned:
		return clusterv1.MachinePoolPhaseScalingDown
	case len(pool.Status.NodeRefs) > 0:
		return clusterv1.MachinePoolPhaseProvisioned
	case ptr.Deref(pool.Status.Initialization.BootstrapDataSecretCreated, false):
		return clusterv1.MachinePoolPhaseProvisioning
	}
	return cmp.Or(clusterv1.MachinePoolPhase(pool.Status.Phase), clusterv1.MachinePoolPhasePending)
}
