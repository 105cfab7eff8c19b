package machinedeployment

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// reconcileDelete deletes the MachineSets, and removes the finalizer once they are gone.
//
// Unlike stock it adopts nothing first. A MachineSet without an owner may be one
// that the garbage collector has just orphaned for --cascade=orphan.
func (r *reconciler) reconcileDelete(ctx context.Context) error {
	owned := r.cachedSets().owned
	if len(owned) == 0 && slices.Contains(r.md.Finalizers, clusterv1.MachineDeploymentFinalizer) {
		// Removing the finalizer cannot be undone, so the cache's word is not enough.
		if err := r.listSets(ctx); err != nil {
			return err
		}
		owned = r.cachedSets().owned
	}
	if len(owned) == 0 {
		return r.object.Edit(ctx, func(md *deployment) {
			guard.RemoveFinalizer(md, clusterv1.MachineDeploymentFinalizer)
			// Stock removes this finalizer only from a MachineDeployment that is not paused.
			if slices.Contains(md.Finalizers, clusterv1.MachineDeploymentTopologyFinalizer) {
				handover.Release(md)
			}
		})
	}

	err := r.deleteSets(ctx, owned)
	r.status.sets = owned
	r.status.machines = r.stores.machinesByDeployment(r.md.Namespace, r.md.Name)
	return r.updateStatus(ctx, err)
}

// deleteSets tries every MachineSet, and returns the first error.
func (r *reconciler) deleteSets(ctx context.Context, sets []*machineSet) error {
	propagation := kube.PropagationOf(r.md)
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
