package machinedeployment

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// These results of ownerName cannot be the name of a MachineDeployment.
const (
	noOwner          = ""
	ownerOfOtherKind = "/"
)

// ownerName is the name of the MachineDeployment that a MachineSet says it
// belongs to: in its controller reference or, without one, in its label.
func ownerName(set *machineSet) string {
	controller := metav1.GetControllerOfNoCopy(set)
	if controller == nil {
		return set.Labels[clusterv1.MachineDeploymentNameLabel]
	}
	owner := ownerref.Owner{Kind: kube.MachineDeployments.Kind, Name: controller.Name}
	if !owner.Matches(*controller) {
		return ownerOfOtherKind
	}
	return controller.Name
}

// classifiedSets are the MachineSets that belong to one MachineDeployment, oldest first.
type classifiedSets struct {
	owned     []*machineSet
	adoptable []*machineSet
	// ambiguity describes a MachineSet that may or may not belong, and how to
	// settle that. While there is one, the MachineDeployment may have Machines
	// that it does not count, so nothing is created or scaled.
	ambiguity string
}

// classifySets decides which of the candidates belong to md. Their ownerName
// must be md's name or noOwner. siblings are the MachineDeployments of md's Cluster.
func classifySets(md *deployment, candidates []*machineSet, siblings []*deployment) classifiedSets {
	var result classifiedSets
	for _, set := range slices.SortedFunc(slices.Values(candidates), oldestFirst) {
		controller := metav1.GetControllerOfNoCopy(set)
		namesThisOwner := ownerName(set) == md.Name

		var problem string
		switch {
		case controller != nil && controller.UID == md.UID:
			result.owned = append(result.owned, set)
			problem = missingHashProblem(set)
		case controller != nil:
			problem = "is controlled by an earlier MachineDeployment of the same name. Wait until it is deleted, or remove its owner reference to have it adopted"
		case set.DeletionTimestamp != nil:
			// A terminating MachineSet is not worth adopting.
		case namesThisOwner || selects(md, set):
			problem = adoptionProblem(md, set, siblings)
			if problem == "" {
				result.adoptable = append(result.adoptable, set)
			}
		}
		if problem == "" && namesThisOwner && handover.IsMoving(set) {
			problem = "is about to be deleted by clusterctl move. Wait until the move has finished"
		}
		if problem != "" && result.ambiguity == "" {
			result.ambiguity = "MachineSet " + set.Name + " " + problem
		}
	}
	return result
}

// adoptionProblem says why md must not adopt a MachineSet that has no controller, or returns "".
func adoptionProblem(md *deployment, set *machineSet, siblings []*deployment) string {
	if !selects(md, set) {
		return fmt.Sprintf("names this MachineDeployment in its label %s, but spec.selector does not match it. Correct its labels, or delete it",
			clusterv1.MachineDeploymentNameLabel)
	}
	if ownerName(set) == noOwner {
		for _, other := range siblings {
			if other.UID != md.UID && selects(other, set) {
				return fmt.Sprintf("has no owner and is also selected by MachineDeployment %s. Set its label %s to the name of the one that should adopt it",
					other.Name, clusterv1.MachineDeploymentNameLabel)
			}
		}
	}
	return missingHashProblem(set)
}

func missingHashProblem(set *machineSet) string {
	if templateHash(set) != "" {
		return ""
	}
	return fmt.Sprintf("has no label %s, so its Machines cannot be told from others. Give it and its Machines that label, with the same unique value",
		clusterv1.MachineDeploymentUniqueLabel)
}

// cachedSets classifies the MachineSets in the cache, which shows tether's own writes at once.
func (r *reconciler) cachedSets() classifiedSets {
	md := r.md()
	siblings := r.stores.deploymentsByCluster(md.Namespace, md.Spec.ClusterName)
	slices.SortFunc(siblings, func(a, b *deployment) int { return cmp.Compare(a.Name, b.Name) })
	candidates := slices.Concat(r.stores.setsByOwner(md.Namespace, md.Name), r.stores.setsByOwner(md.Namespace, noOwner))
	return classifySets(md, candidates, siblings)
}

func (r *reconciler) adopt(ctx context.Context, sets []*machineSet) error {
	for _, set := range sets {
		// If the MachineDeployment is in fact gone, or is being deleted with
		// --cascade=orphan, a reference to it would get the MachineSet garbage collected.
		if err := r.request.Confirm(ctx); err != nil {
			return err
		}
		adopted := kube.Copy(set)
		if _, err := ownerref.SetController(adopted, asOwner(r.md())); err != nil {
			return err
		}
		if _, err := r.stores.sets.Patch(ctx, set, adopted); err != nil {
			return r.writeFailed(reasonFailedAdopt, err)
		}
		r.writeSucceeded(ctx, reasonSuccessfulAdopt, "Adopted MachineSet "+set.Name)
	}
	return nil
}
