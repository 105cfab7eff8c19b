package ownership

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/labelvalue"
)

// flags are the controller and blockOwnerDeletion of a reference.
type flags struct {
	controller, block bool
	// lenient flags are what a new reference gets, but others are no fault.
	lenient bool
}

var (
	plain      = flags{}
	lenient    = flags{lenient: true}
	controlled = flags{controller: true, block: true}
)

// A rule is one kind of owner reference that Cluster API sets.
type rule struct {
	flags flags
	// owners returns a child's owners under this rule, or else why they cannot be told.
	owners func(g *graph, child *node) (owners []id, doubt string)
	// harm is what goes wrong without the reference.
	harm string
}

const (
	leaks        = "it would outlive its owner, and clusterctl move would leave it behind"
	hangsCluster = "deleting the Cluster would hang, and clusterctl move would leave it behind"
	idles        = "its provider ignores it, so deleting it would hang or leak infrastructure"
	replaced     = "its owner does not count it, and may make a replacement"
)

// rules is all that tether knows about who owns whom. A controller comes only
// from the owner's own spec, or from a label and a selector that agree.
var rules = []rule{
	{plain, clusterOfKinds(deploymentKind, poolKind, healthCheckKind), hangsCluster},
	{controlled, clustersNaming(true), idles},
	{lenient, clustersNaming(false), idles}, // Before v1.13 these were controllers too.
	{controlled, parentByLabel(setKind, clusterv1.MachineDeploymentNameLabel, deploymentKind), replaced},
	{controlled, parentByLabel(machineKind, clusterv1.MachineSetNameLabel, setKind), replaced},
	{controlled, parentByLabel(machineKind, clusterv1.MachinePoolNameLabel, poolKind), leaks},
	{controlled, controlPlaneOfMachine, replaced},
	{plain, clusterOfStandalone, hangsCluster},
	{controlled, namedBy(machineKind, poolKind), idles},
	{plain, clusterOfTopologyPool, "it would outlive its Cluster if its MachinePool never appeared"},
	{lenient, infraPoolOfInstance, leaks}, // Providers differ on blockOwnerDeletion.
	{plain, clustersUsingTemplate, leaks},
	{plain, namedBy(classKind), leaks},
	{controlled, controlPlaneOfSecret, leaks},
	{plain, clusterOfSecret, leaks},
	{flags{controller: true}, configOfSecret, leaks},
	{plain, setsOfSource, leaks},
	{plain, linked(member), "it would outlive its sets"},
	{plain, machineOfRemediation, leaks},
	{controlled, linked(addressClaim), leaks},
	{flags{block: true}, linked(addressPool), "its pool could be deleted while the address is in use"},
}

// finalizers are those that each kind's controller needs.
var finalizers = map[schema.GroupKind]string{
	clusterKind: clusterv1.ClusterFinalizer, deploymentKind: clusterv1.MachineDeploymentFinalizer, setKind: clusterv1.MachineSetFinalizer,
	machineKind: clusterv1.MachineFinalizer, poolKind: clusterv1.MachinePoolFinalizer, resourceSetKind: addonsv1.ClusterResourceSetFinalizer,
}

type ownersFunc = func(*graph, *node) ([]id, string)

func only(holds bool, owner id) ([]id, string) {
	if !holds || owner.name == "" {
		return nil, ""
	}
	return []id{owner}, ""
}

func idsOf(nodes []*node) (ids []id) {
	for _, n := range nodes {
		ids = append(ids, n.id())
	}
	return ids
}

func clusterOfKinds(kinds ...schema.GroupKind) ownersFunc {
	return func(_ *graph, child *node) ([]id, string) {
		return only(slices.Contains(kinds, child.kind), clusterID(child))
	}
}

func namedBy(kinds ...schema.GroupKind) ownersFunc {
	return func(g *graph, child *node) ([]id, string) { return idsOf(g.naming(child, kinds...)), "" }
}

func clustersNaming(topology bool) ownersFunc {
	return func(g *graph, child *node) ([]id, string) {
		return idsOf(slices.DeleteFunc(g.naming(child, clusterKind), func(cluster *node) bool { return cluster.topology != topology })), ""
	}
}

// linked is for a child whose own spec names its owners.
func linked(as role) ownersFunc {
	return func(g *graph, child *node) (owners []id, _ string) {
		for _, l := range child.links {
			if owner := g.find(l.to); l.role == as && owner != nil {
				owners = append(owners, owner.id())
			}
		}
		return owners, ""
	}
}

func parentByLabel(kind schema.GroupKind, label string, parentKind schema.GroupKind) ownersFunc {
	return func(g *graph, child *node) ([]id, string) {
		named := id{parentKind, child.Namespace, child.Labels[label]}
		parent := g.byLabel[named]
		switch {
		case child.kind != kind || named.name == "":
			return nil, ""
		case parent == nil:
			return []id{named}, ""
		// A pool has no selector.
		case metav1.IsControlledBy(child, parent), parent.clusterName == child.clusterName && (parentKind == poolKind || parent.selects(child)):
			return []id{parent.id()}, ""
		}
		return nil, fmt.Sprintf("its label names %s, which does not select it", parent.id())
	}
}

func controlPlaneOfMachine(g *graph, machine *node) ([]id, string) {
	label, cluster := machine.Labels[clusterv1.MachineControlPlaneNameLabel], g.nodes[clusterID(machine)]
	switch {
	case machine.kind != machineKind || label == "" || cluster == nil:
		return nil, ""
	case labelvalue.Of(cluster.target(controlPlane).name) != label:
		return nil, fmt.Sprintf("its label names the control plane %s, and its Cluster does not", label)
	}
	return []id{cluster.target(controlPlane)}, ""
}

// clusterOfStandalone gives no Cluster to a child that is labelled for a parent: it waits for that parent.
func clusterOfStandalone(g *graph, child *node) ([]id, string) {
	parentKind, isChild := map[schema.GroupKind]schema.GroupKind{setKind: deploymentKind, machineKind: setKind}[child.kind]
	if !isChild || metav1.GetControllerOfNoCopy(child) != nil || slices.ContainsFunc([]string{
		clusterv1.MachineDeploymentNameLabel, clusterv1.MachineSetNameLabel, clusterv1.MachinePoolNameLabel, clusterv1.MachineControlPlaneNameLabel,
	}, func(label string) bool { return child.Labels[label] != "" }) {
		return nil, ""
	}
	for _, parent := range g.ofKind[id{kind: parentKind, namespace: child.Namespace}] {
		if parent.clusterName == child.clusterName && parent.selects(child) {
			return nil, fmt.Sprintf("%s selects it, but no label of its own agrees", parent.id())
		}
	}
	return only(true, clusterID(child))
}

// isTopologyPoolPart tells a pool's bootstrap config or InfraMachinePool from the
// Machines and Secrets to which the label spreads.
func isTopologyPoolPart(n *node) bool {
	controller := metav1.GetControllerOfNoCopy(n)
	return n.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] != "" && mayBePoolPart(n.kind) && (controller == nil || controller.Kind == poolKind.Kind)
}

func mayBePoolPart(kind schema.GroupKind) bool {
	return !slices.Contains([]string{"", clusterKind.Group, controlPlaneGroup, ipamGroup, resourceSetKind.Group}, kind.Group) && !isTemplate(kind) && !strings.HasSuffix(kind.Kind, "Machine")
}

func isTemplate(kind schema.GroupKind) bool {
	return strings.HasSuffix(kind.Kind, clusterv1.TemplateSuffix)
}

func clusterOfTopologyPool(_ *graph, child *node) ([]id, string) {
	return only(isTopologyPoolPart(child), clusterID(child))
}

func infraPoolOfInstance(g *graph, child *node) ([]id, string) {
	pool := g.byLabel[id{poolKind, child.Namespace, child.Labels[clusterv1.MachinePoolNameLabel]}]
	if pool == nil {
		return nil, ""
	}
	infra := pool.target(infrastructure)
	return only(child.kind.Group == infra.kind.Group && child.clusterName == pool.clusterName && len(g.naming(child, machineKind)) > 0, infra)
}

func clustersUsingTemplate(g *graph, child *node) (owners []id, _ string) {
	if !isTemplate(child.kind) {
		return nil, ""
	}
	for _, user := range g.namedBy[child.id()] {
		if user.kind == deploymentKind || user.kind == setKind {
			owners = append(owners, clusterID(user))
		} else if user.kind.Group == controlPlaneGroup {
			owners = append(owners, idsOf(g.naming(user, clusterKind))...)
		}
	}
	slices.SortFunc(owners, compareIDs)
	return slices.Compact(owners), ""
}

// generated returns the purpose of a Secret that Cluster API made for a Cluster,
// and that Cluster. One of another type is a user's, and stays unowned.
func generated(g *graph, secret *node) (purpose string, cluster *node) {
	purpose, named := strings.CutPrefix(secret.Name, secret.clusterName+"-")
	if cluster = g.nodes[clusterID(secret)]; secret.secretType != clusterv1.ClusterSecretType || !named || cluster == nil {
		return "", nil
	}
	return purpose, cluster
}

func controlPlaneOfSecret(g *graph, secret *node) ([]id, string) {
	purpose, cluster := generated(g, secret)
	if !slices.Contains([]string{"kubeconfig", "ca", "etcd", "proxy", "sa"}, purpose) {
		return nil, ""
	}
	owner := cluster.target(controlPlane)
	if owner.name == "" && purpose != "kubeconfig" {
		return nil, "without a control plane, it belongs to whichever KubeadmConfig came first"
	}
	return only(owner.kind.Kind == "KubeadmControlPlane", owner)
}

func clusterOfSecret(g *graph, secret *node) ([]id, string) {
	purpose, cluster := generated(g, secret)
	// Without the authority to sign with, stock cannot have made the kubeconfig.
	signed := g.nodes[id{secretKind, secret.Namespace, secret.clusterName + "-ca"}] != nil
	return only(purpose == "shim" || purpose == "kubeconfig" && signed && cluster.target(controlPlane).name == "", clusterID(secret))
}

func configOfSecret(g *graph, secret *node) ([]id, string) {
	config := id{schema.GroupKind{Group: "bootstrap.cluster.x-k8s.io", Kind: "KubeadmConfig"}, secret.Namespace, secret.Name}
	return only(secret.secretType == clusterv1.ClusterSecretType && g.nodes[config] != nil, config)
}

// setsOfSource leaves out a set of stock's that matches no Cluster, as stock does.
func setsOfSource(g *graph, child *node) ([]id, string) {
	if child.kind == secretKind && child.secretType != addonsv1.ClusterResourceSetSecretType {
		return nil, ""
	}
	sets := g.naming(child, resourceSetKind)
	if slices.ContainsFunc(sets, func(set *node) bool { return handover.KeepsSources(set) }) {
		return nil, ""
	}
	return idsOf(slices.DeleteFunc(sets, func(set *node) bool {
		return !handover.IsHandedOver(set) && !slices.ContainsFunc(g.ofKind[id{kind: clusterKind, namespace: set.Namespace}], func(cluster *node) bool {
			return cluster.DeletionTimestamp == nil && set.selects(cluster)
		})
	})), ""
}

func machineOfRemediation(g *graph, child *node) ([]id, string) {
	machine := id{machineKind, child.Namespace, child.Name}
	return only(g.nodes[machine] != nil && g.remedies[schema.GroupKind{Group: child.kind.Group, Kind: child.kind.Kind + clusterv1.TemplateSuffix}], machine)
}
