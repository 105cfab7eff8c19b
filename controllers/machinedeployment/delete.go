package machinedeployment

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// needsTopologyFinalizer reports whether md was created by a ClusterClass topology.
//
// When such a MachineDeployment is deleted, stock's topology controller deletes
// its MachineHealthCheck and its copies of the templates. That controller adds its
// finalizer only to objects that are not paused, so it misses one that was created
// already handed over. The label alone is not enough: on a copy in a Cluster with
// no topology, the finalizer could get shared templates deleted, or never be removed.
func needsTopologyFinalizer(md *deployment, cluster *clusterv1.Cluster) bool {
	_, topologyOwned := md.Labels[clusterv1.ClusterTopologyOwnedLabel]
	return topologyOwned && cluster != nil && cluster.Spec.Topology.IsDefined()
}

// reconcileDelete deletes the MachineSets, and has finished once they are gone.
//
// Unlike stock it adopts nothing first. A MachineSet without an owner may be one
// that the garbage collector has just orphaned for --cascade=orphan.
func (r *reconciler) reconcileDelete(ctx context.Context) (finished bool, err error) {
	owned := r.cachedSets().owned
	if len(owned) == 0 {
		// Removing the finalizer cannot be undone, so ask the API server first.
		if err := r.listSets(ctx); err != nil {
			return false, err
		}
		owned = r.cachedSets().owned
	}
	if len(owned) == 0 {
		return true, nil
	}

	err = r.deleteSets(ctx, owned)
	r.status.sets = owned
	r.status.machines = r.stores.machinesOf(r.md())
	return false, r.updateStatus(ctx, err)
}

// deleteSets tries every MachineSet, and returns the first error.
func (r *reconciler) deleteSets(ctx context.Context, sets []*machineSet) error {
	propagation := kube.PropagationOf(r.md())
	if propagation == metav1.DeletePropagationOrphan {
		return nil
	}
	var firstErr error
	for _, set := range sets {
		if handover.IsMoving(set) {
			continue
		}
		// If the garbage collector has orphaned the MachineSet since it was read,
		// its resourceVersion has changed, and the API server refuses this.
		err := r.deleteSet(ctx, set, propagation, causeDeploymentDeleted)
		if firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}
