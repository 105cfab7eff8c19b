package machinedeployment

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// finalize deletes the sets, and lets the MachineDeployment go when they have.
//
// It adopts nothing. A set without an owner may be one that the garbage
// collector has just orphaned, as it was asked to.
func (p *pass) finalize(ctx context.Context) (queue.Outcome, error) {
	if p.owned = p.claim(p.md).owned; len(p.owned) == 0 && slices.Contains(p.md.Finalizers, clusterv1.MachineDeploymentFinalizer) {
		if err := p.listSets(ctx); err != nil {
			return queue.Done(), err
		}
		p.owned = p.claim(p.md).owned
	}
	if len(p.owned) == 0 {
		return queue.Done(), p.Edit(ctx, func(d *deployment) {
			guard.RemoveFinalizer(d, clusterv1.MachineDeploymentFinalizer)
			// Stock takes this finalizer off an unpaused MachineDeployment only.
			if slices.Contains(d.Finalizers, clusterv1.MachineDeploymentTopologyFinalizer) {
				handover.Release(d)
			}
		})
	}

	var err error
	if propagation := kube.PropagationOf(p.md); propagation != metav1.DeletePropagationOrphan {
		for _, set := range p.owned {
			// If the set has been orphaned since it was read, its version differs and this fails.
			if !handover.IsMoving(set) {
				err = cmp.Or(err, p.remove(ctx, set, propagation, "the MachineDeployment is being deleted"))
			}
		}
	}
	p.machinesSeen, p.converged = p.machinesByDeployment(p.md.Namespace, p.md.Name), err == nil
	return p.report(ctx, err)
}
