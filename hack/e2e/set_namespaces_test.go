package e2e

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

func TestOneSetServesManyNamespaces(t *testing.T) {
	w := besideStock(t)
	a, b, stranger := w.addTenant("a"), w.addTenant("b"), w.addTenant("stranger")
	stranger.labelNamespace("nobody")
	a.addRealCluster()
	inB, outside, own := b.addCluster("same-name"), stranger.addCluster("same-name"), w.addCluster("same-name")
	set := w.namespace
	manifests := func(edit string) string {
		return "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: " + a.namespace + "}\n---\n" +
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: of-fleet, namespace: " + a.namespace + "}, data: {in: '${cluster.namespace}', edit: '" + edit + "'}}\n"
	}
	w.writeSource(set, manifests("1"))
	w.addSetWith(set, w.selectsTenants(), "substitute=true", "prune=true", "rollout=1")

	// Without the flag, the set stays in its namespace.
	w.start(w.asFleetOf(a, b, stranger)[2:]...)
	w.awaitCondition(set, "ServesOtherNamespaces", metav1.ConditionFalse, "--fleet-namespace")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.must(mentions(collapseSpaces(w.command(1, "status", "-n", w.namespace).Stdout), " 1 0 0 ", "has no effect"))
	w.expectWrites(inB, 0)

	w.restart(w.asFleetOf(a, stranger)...)
	w.awaitCondition(set, "ServesOtherNamespaces", metav1.ConditionFalse, "does not serve "+b.namespace)
	w.restart(append(w.asFleetOf(a, b, stranger), resyncOften)...)
	w.awaitCondition(set, "ServesOtherNamespaces", metav1.ConditionTrue, "match: 2")
	w.must(mentions(collapseSpaces(w.command(0, "status", set, "-n", w.namespace, "--watch").Stdout), " 3 0 0 ", a.namespace+"/real Applied", b.namespace+"/same-name Applied"))
	a.awaitRealData("of-fleet", data{"in": a.namespace, "edit": "1"})
	w.must(mentions(w.command(0, "render", set, "-n", w.namespace, "--cluster", b.namespace+"/same-name").Stdout, "in: "+b.namespace))
	w.command(0, "diff", set, "-n", w.namespace, "--cluster", a.namespace+"/real")

	// A tenant's set of the same name has its own entry and inventory, and may come after the fleet's.
	a.writeSource(set, realConfigMap("of-tenant", "a: b"))
	a.addSetWith(set, "prune=true", "after="+w.namespace+"/"+set, "namespace-selector=tenant-of")
	a.awaitResourcesApplied(set, metav1.ConditionTrue)
	a.awaitCondition(set, "ServesOtherNamespaces", metav1.ConditionFalse, "has no effect")
	a.must(gone(b.bindings().Get(w.ctx, "same-name")))
	if ours, theirs := a.awaitRealData("of-fleet", data{"in": a.namespace, "edit": "1"}), a.awaitRealData("of-tenant", data{"a": "b"}); ours.Labels[partOfLabel] == theirs.Labels[partOfLabel] {
		t.Error("the two sets have one inventory")
	}
	a.awaitNoFindings()

	// The garbage collector takes the Cluster's own binding with the tenant's set.
	before, err := a.bindings().Get(w.ctx, fleetBindingOf(realName))
	w.must(err)
	a.deleteSet(set, metav1.DeletePropagationForeground)
	w.awaitResyncs()
	if after, err := a.bindings().Get(w.ctx, fleetBindingOf(realName)); err != nil || after.UID != before.UID || !reflect.DeepEqual(after.Spec, before.Spec) {
		t.Errorf("the fleet binding was %v, and is %v: %v", before, after, err)
	}

	// There is one rollout.
	w.writeSource(set, manifests("2"))
	w.command(0, "status", set, "-n", w.namespace, "--watch")
	w.awaitEvent("Normal", "WaveReleased", "Wave 3")
	a.awaitRealData("of-fleet", data{"in": a.namespace, "edit": "2"})

	w.expectWrites(outside, 0)
	stranger.labelNamespace(w.namespace)
	w.eventually(func() error {
		return mentions(fmt.Sprint(len(outside.Objects("configmaps"))), fmt.Sprint(len(own.Objects("configmaps"))))
	})
	w.must(mentions(w.handOver(1, data{set: "refused"}, "release", "crs/"+set), "tether/namespace-selector"))

	b.deleteCluster("same-name")
	w.eventually(func() error { return gone(b.bindings().Get(w.ctx, fleetBindingOf("same-name"))) })
	w.deleteSet(set, metav1.DeletePropagationBackground)
	w.must(gone(a.bindings().Get(w.ctx, fleetBindingOf(realName))))
	a.expectReal("of-fleet")
}

func TestAMovedTenantKeepsItsFleetAddOns(t *testing.T) {
	from := withoutStock(t)
	tenant := from.addTenant("a")
	tenant.addRealCluster()
	set := from.namespace
	from.start(from.asFleetOf(tenant)...)
	from.writeSource(set, strings.ReplaceAll(realConfigMap("cni", "a: b"), "$NS", tenant.namespace))
	from.addSetWith(set, append(uninstalling, from.selectsTenants(), "rollout=1")...)
	from.command(0, "status", set, "-n", from.namespace, "--watch")
	from.awaitResourcesApplied(set, metav1.ConditionTrue)
	backup, tenantsBackup := from.backUp(), tenant.backUp()
	from.stop()
	written := len(tenant.writesSince(workload, 0))

	// As after a move, the Namespace has no labels at first.
	to, movedTenant := newWorldIn(t, withStock, from.namespace), newWorldIn(t, withStock, tenant.namespace)
	to.start(append(to.asFleetOf(movedTenant), quickUninstall, resyncOften)...)
	to.restore(backup)
	movedTenant.restore(tenantsBackup)
	to.done(to.client.AdvanceCluster(to.ctx, tenant.namespace, realName, lab.Ready))
	to.awaitResourcesApplied(set, metav1.ConditionTrue)
	to.awaitUninstallDelay()
	to.awaitNoCondition(set, "Uninstalling")

	movedTenant.labelNamespace(from.namespace)
	to.must(mentions(to.command(0, "status", set, "-n", to.namespace, "--watch").Stdout, tenant.namespace+"/real"))
	if writes := tenant.writesSince(workload, written); len(writes) > 0 {
		t.Errorf("the workload cluster got %v", writes)
	}

	// Once the set has selected it here, the label counts.
	movedTenant.labelNamespace("nobody")
	tenant.awaitPruned("cni")
}

func TestClusterctlMovesAFleetBinding(t *testing.T) {
	from := besideCompanion(t)
	tenant := from.addTenant("a")
	cluster := tenant.addCluster("a")
	from.start(append(from.asFleetOf(tenant), "--manage=all", "--controllers=clusterresourceset")...)
	from.writeSource("set", setting("a", "1"))
	set := lab.NewResourceSet("set", applyOnce, fleetLabels, "set")
	set.Annotations = data{"tether/namespace-selector": "tenant-of=" + from.namespace}
	from.createSet(handedOver(set))
	from.awaitSetting(cluster, "a", "1")
	from.awaitResourcesApplied("set", metav1.ConditionTrue)
	cluster.Delete("configmaps", "default", "a")
	written := cluster.Writes()

	to, movedTenant := newWorldIn(t, withStock, from.namespace), newWorldIn(t, withStock, tenant.namespace)
	movedTenant.labelNamespace(from.namespace)
	to.start(to.asFleetOf(movedTenant)...)
	tenant.moveTo(movedTenant)
	from.moveTo(to)
	to.must(mentions(to.command(0, "status", "set", "-n", to.namespace, "--watch").Stdout, tenant.namespace+"/a"))
	to.expectWrites(cluster, written)
}

func TestGuarantee7ASetThatLosesItsNamespaceSelectorUninstallsNothing(t *testing.T) {
	w := withoutStock(t)
	tenant := w.addTenant("a")
	cluster := tenant.addCluster("one")
	w.start(append(w.asFleetOf(tenant), quickUninstall)...)
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set", append(uninstalling, w.selectsTenants())...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(mentions(w.command(2, "pause", "--cluster", "one", "-n", tenant.namespace, "--dry-run").Stderr, w.namespace+"/set"))

	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { delete(set.Annotations, "tether/namespace-selector") })
	w.awaitCondition("set", "Uninstalling", metav1.ConditionTrue, "has no tether/namespace-selector")
	w.expectInstalled(true, cluster)
	w.annotateSet("set", "tether/namespace-selector", "tenant-of=nobody")
	w.awaitNoSetting(cluster, "a")
}

func TestATenantCannotHoldUpTheDeletionOfAnotherTenantsSet(t *testing.T) {
	w := withoutStock(t)
	tenant := w.addTenant("a")
	tenant.kubectl(fmt.Sprintf(`{apiVersion: addons.cluster.x-k8s.io/v1beta2, kind: ClusterResourceSetBinding,
  metadata: {name: %s, namespace: $NS, annotations: {cluster.x-k8s.io/paused: ""}},
  spec: {clusterName: one, bindings: [{clusterResourceSetName: %s/set}]}}`, fleetBindingOf("one"), w.namespace), "apply", "-f", "-")
	w.start(w.asFleetOf(tenant)[2:]...)
	w.addSet("set", reconcile, "absent")
	w.awaitResourcesApplied("set", metav1.ConditionFalse)
	w.deleteSet("set", metav1.DeletePropagationBackground)
}
