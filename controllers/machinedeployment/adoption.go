package machinedeployment

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// The claimants that are not the name of a MachineDeployment.
const (
	nobody      = ""
	anotherKind = "/"
)

// claimantOf names the MachineDeployment that a set says it belongs to: by its
// controller, else by its label.
func claimantOf(set *machineSet) string {
	switch controller := metav1.GetControllerOfNoCopy(set); {
	case controller == nil:
		return set.Labels[clusterv1.MachineDeploymentNameLabel]
	case ownerref.Owner{Kind: kube.MachineDeployments.Kind, Name: controller.Name}.Matches(*controller):
		return controller.Name
	}
	return anotherKind
}

// A claim sorts out which sets are a MachineDeployment's.
type claim struct {
	owned, orphans []*machineSet
	// doubt is why that cannot be told for some set. Machines may then exist that
	// the owned sets do not account for.
	doubt string
}

// claimSets judges the sets whose claimant is d or nobody. siblings are the
// MachineDeployments of d's Cluster.
func claimSets(d *deployment, candidates []*machineSet, siblings []*deployment) (c claim) {
	doubt := func(set *machineSet, format string, args ...any) {
		if c.doubt == "" {
			c.doubt = "MachineSet " + set.Name + " " + fmt.Sprintf(format, args...)
		}
	}
	for _, set := range slices.SortedFunc(slices.Values(candidates), byAge) {
		controller, named := metav1.GetControllerOfNoCopy(set), claimantOf(set) == d.Name
		rival := slices.IndexFunc(siblings, func(other *deployment) bool { return !named && other.UID != d.UID && selects(other, set) })
		switch {
		case controller != nil && controller.UID == d.UID:
			if c.owned = append(c.owned, set); !hasHash(set) {
				doubt(set, "has no label %s; give it one that its Machines have", clusterv1.MachineDeploymentUniqueLabel)
			}
		case controller != nil:
			doubt(set, "is controlled by an earlier MachineDeployment of this name; wait for it to go, or remove that reference")
		case set.DeletionTimestamp != nil || !named && !selects(d, set):
		case !selects(d, set):
			doubt(set, "is labelled as this MachineDeployment's, but the selector does not match it")
		case rival >= 0:
			doubt(set, "is also selected by MachineDeployment %s; give it the label %s", siblings[rival].Name, clusterv1.MachineDeploymentNameLabel)
		case !hasHash(set):
			doubt(set, "matches the selector, but has no label %s", clusterv1.MachineDeploymentUniqueLabel)
		default:
			c.orphans = append(c.orphans, set)
		}
		if handover.IsMoving(set) && named {
			doubt(set, "is about to be deleted by clusterctl move")
		}
	}
	return c
}

func hasHash(set *machineSet) bool { return set.Labels[clusterv1.MachineDeploymentUniqueLabel] != "" }

func (w *Worker) claim(d *deployment) claim {
	siblings := w.deploymentsByCluster(d.Namespace, d.Spec.ClusterName)
	slices.SortFunc(siblings, func(a, b *deployment) int { return cmp.Compare(a.Name, b.Name) })
	return claimSets(d, append(w.setsByClaimant(d.Namespace, d.Name), w.setsByClaimant(d.Namespace, nobody)...), siblings)
}

// adopt confirms the owner first: a reference to one that is gone, or that is
// being deleted with its sets orphaned, would get them deleted.
func (p *pass) adopt(ctx context.Context, orphans []*machineSet) error {
	for _, orphan := range orphans {
		if err := p.Confirm(ctx); err != nil {
			return err
		}
		adopted := kube.Copy(orphan)
		_, _ = ownerref.SetController(adopted, asOwner(p.md)) // It has no controller, and they share a namespace.
		if _, err := p.sets.Patch(ctx, orphan, adopted); err != nil {
			return p.failed("FailedAdopt", err)
		}
		p.event(corev1.EventTypeNormal, "SuccessfulAdopt", "Adopted MachineSet "+orphan.Name)
	}
	return nil
}
