package ownership

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/labelvalue"
)

// flags are the controller and blockOwnerDeletion of a reference.
type flags struct {
	controller, block bool
	// anyAccepted means that these are what a new reference gets, but others are no fault.
	anyAccepted bool
}

func (f flags) accept(ref metav1.OwnerReference) bool {
	return f.anyAccepted || ptr.Deref(ref.Controller, false) == f.controller && ptr.Deref(ref.BlockOwnerDeletion, false) == f.block
}

var (
	plainOwner         = flags{}
	anyFlags           = flags{anyAccepted: true}
	blockingController = flags{controller: true, block: true}
)

// A rule is one kind of owner reference that Cluster API sets.
type rule struct {
	flags flags
	// owners returns a child's owners under this rule, or else why they are ambiguous.
	owners func(g *graph, child *object) (owners []objectID, ambiguity string)
	// harm is what goes wrong without the reference.
	harm string
}

const (
	harmOutlivesOwner        = "it would outlive its owner, and clusterctl move would leave it behind"
	harmClusterDeletionHangs = "deleting the Cluster would hang, and clusterctl move would leave it behind"
	harmIgnoredByProvider    = "its provider ignores it, so deleting it would hang or leak infrastructure"
	harmNotCounted           = "its owner does not count it, and may make a replacement"
)

// rules is all that tether knows about who owns whom. A controller comes only
// from the owner's own spec, or from a label and a selector that agree.
var rules = []rule{
	{plainOwner, clusterOfKinds(deploymentKind, poolKind, healthCheckKind), harmClusterDeletionHangs},
	{blockingController, clustersNaming(true), harmIgnoredByProvider},
	{anyFlags, clustersNaming(false), harmIgnoredByProvider}, // Before v1.13 these were controllers too.
	{blockingController, parentByLabel(machineSetKind, clusterv1.MachineDeploymentNameLabel, deploymentKind), harmNotCounted},
	{blockingController, parentByLabel(machineKind, clusterv1.MachineSetNameLabel, machineSetKind), harmNotCounted},
	{blockingController, parentByLabel(machineKind, clusterv1.MachinePoolNameLabel, poolKind), harmOutlivesOwner},
	{blockingController, controlPlaneOfMachine, harmNotCounted},
	{plainOwner, clusterOfStandalone, harmClusterDeletionHangs},
	{blockingController, referredToBy(machineKind, poolKind), harmIgnoredByProvider},
	{plainOwner, clusterOfTopologyPool, "it would outlive its Cluster if its MachinePool never appeared"},
	{anyFlags, infraPoolOfInstance, harmOutlivesOwner}, // Providers differ on blockOwnerDeletion.
	{plainOwner, clustersUsingTemplate, harmOutlivesOwner},
	{plainOwner, referredToBy(classKind), harmOutlivesOwner},
	{blockingController, controlPlaneOfSecret, harmOutlivesOwner},
	{plainOwner, clusterOfSecret, harmOutlivesOwner},
	{flags{controller: true}, configOfSecret, harmOutlivesOwner},
	{plainOwner, setsOfSource, harmOutlivesOwner},
	{plainOwner, namedInSpecAs(boundSet), "it would outlive its sets"},
	{plainOwner, machineOfRemediation, harmOutlivesOwner},
	{blockingController, namedInSpecAs(addressClaim), harmOutlivesOwner},
	{flags{block: true}, namedInSpecAs(addressPool), "its pool could be deleted while the address is in use"},
}

// finalizers are those that each kind's controller needs.
var finalizers = map[schema.GroupKind]string{
	clusterKind: clusterv1.ClusterFinalizer, deploymentKind: clusterv1.MachineDeploymentFinalizer, machineSetKind: clusterv1.MachineSetFinalizer,
	machineKind: clusterv1.MachineFinalizer, poolKind: clusterv1.MachinePoolFinalizer, resourceSetKind: addonsv1.ClusterResourceSetFinalizer,
}

type ownersFunc = func(*graph, *object) ([]objectID, string)

func ownerIf(applies bool, owner objectID) ([]objectID, string) {
	if !applies || owner.name == "" {
		return nil, ""
	}
	return []objectID{owner}, ""
}

func idsOf(objects []*object) (ids []objectID) {
	for _, obj := range objects {
		ids = append(ids, obj.id())
	}
	return ids
}

func clusterOfKinds(kinds ...schema.GroupKind) ownersFunc {
	return func(_ *graph, child *object) ([]objectID, string) {
		return ownerIf(slices.Contains(kinds, child.kind), clusterID(child))
	}
}

func referredToBy(kinds ...schema.GroupKind) ownersFunc {
	return func(g *graph, child *object) ([]objectID, string) { return idsOf(g.referrers(child, kinds...)), "" }
}

// clustersNaming is for an InfraCluster or a control plane.
func clustersNaming(topology bool) ownersFunc {
	return func(g *graph, child *object) ([]objectID, string) {
		return idsOf(slices.DeleteFunc(g.referrers(child, clusterKind), func(cluster *object) bool { return cluster.topology != topology })), ""
	}
}

// namedInSpecAs is for a child whose own spec names its owners.
func namedInSpecAs(as referenceRole) ownersFunc {
	return func(g *graph, child *object) (owners []objectID, _ string) {
		for _, reference := range child.references {
			if owner := g.find(reference.to); reference.referenceRole == as && owner != nil {
				owners = append(owners, owner.id())
			}
		}
		return owners, ""
	}
}

// parentByLabel is for a child whose label names its controller. The controller's selector must agree.
func parentByLabel(kind schema.GroupKind, label string, parentKind schema.GroupKind) ownersFunc {
	return func(g *graph, child *object) ([]objectID, string) {
		named := objectID{parentKind, child.Namespace, child.Labels[label]}
		parent := g.byLabel[named]
		switch {
		case child.kind != kind || named.name == "":
			return nil, ""
		case parent == nil:
			return []objectID{named}, ""
		// A pool has no selector.
		case metav1.IsControlledBy(child, parent), parent.clusterName == child.clusterName && (parentKind == poolKind || parent.selects(child)):
			return []objectID{parent.id()}, ""
		}
		return nil, fmt.Sprintf("its label names %s, which does not select it", parent.id())
	}
}

func controlPlaneOfMachine(g *graph, machine *object) ([]objectID, string) {
	label := machine.Labels[clusterv1.MachineControlPlaneNameLabel]
	cluster := g.objects[clusterID(machine)]
	switch {
	case machine.kind != machineKind || label == "" || cluster == nil:
		return nil, ""
	case labelvalue.Of(cluster.target(controlPlane).name) != label:
		return nil, fmt.Sprintf("its label names the control plane %s, and its Cluster does not", label)
	}
	return []objectID{cluster.target(controlPlane)}, ""
}

// clusterOfStandalone is for a MachineSet or Machine that has no parent. One whose labels
// name a parent gets no owner from this rule, even while that parent is missing.
func clusterOfStandalone(g *graph, child *object) ([]objectID, string) {
	parentKind, isChild := map[schema.GroupKind]schema.GroupKind{machineSetKind: deploymentKind, machineKind: machineSetKind}[child.kind]
	if !isChild || metav1.GetControllerOfNoCopy(child) != nil || slices.ContainsFunc([]string{
		clusterv1.MachineDeploymentNameLabel, clusterv1.MachineSetNameLabel, clusterv1.MachinePoolNameLabel, clusterv1.MachineControlPlaneNameLabel,
	}, func(label string) bool { return child.Labels[label] != "" }) {
		return nil, ""
	}
	for _, parent := range g.ofKind[objectID{kind: parentKind, namespace: child.Namespace}] {
		if parent.clusterName == child.clusterName && parent.selects(child) {
			return nil, fmt.Sprintf("%s selects it, but no label of its own agrees", parent.id())
		}
	}
	return ownerIf(true, clusterID(child))
}

// isTopologyPoolPart reports whether obj is the bootstrap config or InfraMachinePool of
// a topology's pool. The pool's label also spreads to Machines and Secrets, which are not.
func isTopologyPoolPart(obj *object) bool {
	controller := metav1.GetControllerOfNoCopy(obj)
	return obj.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] != "" && mayBePoolPart(obj.kind) && (controller == nil || controller.Kind == poolKind.Kind)
}

func mayBePoolPart(kind schema.GroupKind) bool {
	return !slices.Contains([]string{"", clusterKind.Group, controlPlaneGroup, ipamGroup, resourceSetKind.Group}, kind.Group) && !isTemplate(kind) && !strings.HasSuffix(kind.Kind, "Machine")
}

func isTemplate(kind schema.GroupKind) bool {
	return strings.HasSuffix(kind.Kind, clusterv1.TemplateSuffix)
}

func clusterOfTopologyPool(_ *graph, child *object) ([]objectID, string) {
	return ownerIf(isTopologyPoolPart(child), clusterID(child))
}

// infraPoolOfInstance is for the InfraMachine of a pool Machine.
func infraPoolOfInstance(g *graph, child *object) ([]objectID, string) {
	pool := g.byLabel[objectID{poolKind, child.Namespace, child.Labels[clusterv1.MachinePoolNameLabel]}]
	if pool == nil {
		return nil, ""
	}
	infra := pool.target(infrastructure)
	return ownerIf(child.kind.Group == infra.kind.Group && child.clusterName == pool.clusterName && len(g.referrers(child, machineKind)) > 0, infra)
}

func clustersUsingTemplate(g *graph, child *object) (owners []objectID, _ string) {
	if !isTemplate(child.kind) {
		return nil, ""
	}
	for _, user := range g.referredToBy[child.id()] {
		if user.kind == deploymentKind || user.kind == machineSetKind {
			owners = append(owners, clusterID(user))
		} else if user.kind.Group == controlPlaneGroup {
			owners = append(owners, idsOf(g.referrers(user, clusterKind))...)
		}
	}
	slices.SortFunc(owners, compareIDs)
	return slices.Compact(owners), ""
}

// generatedSecret returns the purpose of a Secret that Cluster API made for a Cluster,
// and that Cluster. One of another type is a user's, and stays unowned.
func generatedSecret(g *graph, secret *object) (purpose string, cluster *object) {
	purpose, named := strings.CutPrefix(secret.Name, secret.clusterName+"-")
	cluster = g.objects[clusterID(secret)]
	if secret.secretType != clusterv1.ClusterSecretType || !named || cluster == nil {
		return "", nil
	}
	return purpose, cluster
}

func controlPlaneOfSecret(g *graph, secret *object) ([]objectID, string) {
	purpose, cluster := generatedSecret(g, secret)
	if !slices.Contains([]string{"kubeconfig", "ca", "etcd", "proxy", "sa"}, purpose) {
		return nil, ""
	}
	owner := cluster.target(controlPlane)
	if owner.name == "" && purpose != "kubeconfig" {
		return nil, "without a control plane, it belongs to whichever KubeadmConfig came first"
	}
	return ownerIf(owner.kind.Kind == "KubeadmControlPlane", owner)
}

func clusterOfSecret(g *graph, secret *object) ([]objectID, string) {
	purpose, cluster := generatedSecret(g, secret)
	// Without the Cluster's CA, stock cannot have generated the kubeconfig.
	signed := g.objects[objectID{secretKind, secret.Namespace, secret.clusterName + "-ca"}] != nil
	return ownerIf(purpose == "shim" || purpose == "kubeconfig" && signed && cluster.target(controlPlane).name == "", clusterID(secret))
}

func configOfSecret(g *graph, secret *object) ([]objectID, string) {
	config := objectID{schema.GroupKind{Group: "bootstrap.cluster.x-k8s.io", Kind: "KubeadmConfig"}, secret.Namespace, secret.Name}
	return ownerIf(secret.secretType == clusterv1.ClusterSecretType && g.objects[config] != nil, config)
}

// setsOfSource returns the ClusterResourceSets that own a ConfigMap or Secret. Like stock,
// it leaves out a set that stock runs and that matches no Cluster.
func setsOfSource(g *graph, child *object) ([]objectID, string) {
	if child.kind == secretKind && child.secretType != addonsv1.ClusterResourceSetSecretType {
		return nil, ""
	}
	sets := g.referrers(child, resourceSetKind)
	if slices.ContainsFunc(sets, func(set *object) bool { return handover.KeepsSources(set) }) {
		return nil, ""
	}
	return idsOf(slices.DeleteFunc(sets, func(set *object) bool {
		return !handover.IsHandedOver(set) && !slices.ContainsFunc(g.ofKind[objectID{kind: clusterKind, namespace: set.Namespace}], func(cluster *object) bool {
			return cluster.DeletionTimestamp == nil && set.selects(cluster)
		})
	})), ""
}

func machineOfRemediation(g *graph, child *object) ([]objectID, string) {
	machine := objectID{machineKind, child.Namespace, child.Name}
	return ownerIf(g.objects[machine] != nil && g.remediationTemplateKinds[schema.GroupKind{Group: child.kind.Group, Kind: child.kind.Kind + clusterv1.TemplateSuffix}], machine)
}
