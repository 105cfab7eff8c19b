package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

const partOfLabel = "applyset.kubernetes.io/part-of"

func TestPruneDeletesWhatLeftAndNothingElse(t *testing.T) {
	w := withoutStock(t)
	stays := realConfigMap("stays", "a: b") +
		"---\napiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: $NS, namespace: needless}\n"
	set := w.withPruning(stays, realConfigMap("leaves", "a: b"), realConfigMap("moves", "a: b"), realConfigMap("to-stocks", "a: b"),
		"---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: last-of-its-kind, namespace: $NS}\n",
		"---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: opts-out, namespace: $NS, annotations: {tether/prune: 'false'}}\n")
	id := w.awaitRealData("stays", data{"a": "b"}).Labels[partOfLabel]
	w.done(w.workload().client.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "copied-label", Labels: map[string]string{partOfLabel: id}},
	}, metav1.CreateOptions{}))
	w.writeSource("heir", realConfigMap("moves", "a: b"))
	w.addSet("heir", applyOnce, "heir")
	w.writeSource("stocks", realConfigMap("to-stocks", "a: b"))
	w.addPlainSet("stocks", applyOnce, "stocks")

	// The inventory is all that is left to go by, as after a restore.
	w.stop()
	w.must(w.bindings().Delete(w.ctx, realName, metav1.DeleteOptions{}))
	w.writeSource(set, stays)
	w.start()
	w.editAndSettle(set, stays)
	w.must(gone(w.realConfigMap("leaves")))
	w.must(gone(w.workload().client.CoreV1().ServiceAccounts(w.namespace).Get(w.ctx, "last-of-its-kind", metav1.GetOptions{})))
	w.expectReal("stays", "moves", "to-stocks", "opts-out", "copied-label")
	w.must(exists(w.workload().client.RbacV1().ClusterRoles().Get(w.ctx, w.namespace, metav1.GetOptions{})))
	if labels := w.awaitRealData("moves", data{"a": "b"}).Labels; len(labels) > 0 {
		t.Errorf("another set's object still has %v", labels)
	}

	parent, err := w.workload().client.CoreV1().ConfigMaps("kube-system").Get(w.ctx, "tether-inventory-"+set, metav1.GetOptions{})
	w.must(err)
	if kinds := parent.Annotations["applyset.kubernetes.io/contains-group-kinds"]; kinds != "ClusterRole.rbac.authorization.k8s.io,ConfigMap" {
		t.Errorf("the inventory has the kinds %q", kinds)
	}
	// kubectl knows the parent for another tool's, and in its place derives the same id.
	asKubectl := []string{"apply", "-n", "kube-system", "--prune", "--applyset=configmaps/" + parent.Name, "--dry-run=client", "-o", "yaml", "-f", "-"}
	probe := "{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}}"
	_, err = w.workload().Kubectl(w.ctx, probe, asKubectl...)
	w.must(mentions(fmt.Sprint(err), `managed by tooling "tether"`))
	w.onWorkload("", "delete", "-n", "kube-system", "configmap", parent.Name)
	w.must(mentions(w.onWorkload(probe, asKubectl...), partOfLabel+": "+id))
}

func TestPruneHoldsBackWhenInDoubt(t *testing.T) {
	w := withoutStock(t)
	set := w.withPruning(realConfigMap("a", "a: b"), realConfigMap("b", "a: b"))
	w.restart(resyncOften)
	expectHeld := func(cause string) {
		t.Helper()
		w.awaitCondition(set, "PruningHeld", metav1.ConditionTrue, cause)
		w.awaitPruneDelay()
		w.expectReal("a", "b")
	}
	w.writeSource(set, "# nothing\n")
	expectHeld("is empty")
	w.must(w.client.SetSource(w.ctx, w.namespace, set, data{"a": strings.ReplaceAll(realConfigMap("a", "a: b"), "$NS", w.namespace), "b": "\n"}))
	expectHeld("key b of")
	w.writeSource(set, "kind: [")
	expectHeld("line 1")
	w.editSet(set, func(set *addonsv1.ClusterResourceSet) {
		set.Spec.Resources = []addonsv1.ResourceRef{configMapRef("second"), configMapRef("missing")}
	})
	w.awaitSourceApplied(realName, set, "second", w.writeSource("second", realConfigMap("c", "a: b")))
	expectHeld("missing: does not exist")
	w.addSet("other", applyOnce, "unknown")
	w.writeSource("missing", realConfigMap("a", "a: b"))
	w.awaitResourcesApplied(set, metav1.ConditionFalse, "other", "unknown")
	w.awaitPruneDelay()
	w.expectReal("a", "b", "c")

	w.deleteSet("other", metav1.DeletePropagationBackground)
	w.eventually(func() error { return gone(w.realConfigMap("b")) })
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.awaitNoCondition(set, "PruningHeld")

	w.editSet(set, func(set *addonsv1.ClusterResourceSet) { set.Spec.Resources = set.Spec.Resources[1:] })
	w.eventually(func() error { return gone(w.realConfigMap("c")) })
	w.editSet(set, func(set *addonsv1.ClusterResourceSet) {
		set.Spec.ClusterSelector.MatchLabels = map[string]string{"no": "match"}
	})
	w.awaitPruneDelay()
	w.deleteSet(set, metav1.DeletePropagationForeground)
	w.stop()
	w.expectReal("a")
}

func TestNamespacesAndCRDsArePrunedOnlyIfTheyAsk(t *testing.T) {
	w := withoutStock(t)
	const asks = ", annotations: {tether/prune: 'true'}"
	namespace := func(suffix, metadata string) string {
		return "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $NS-" + suffix + metadata + "}\n"
	}
	definition := func(kind, metadata string) string {
		return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]ss.$NS.example.com%[2]s}
spec:
  group: $NS.example.com
  scope: Cluster
  names: {kind: X%[1]s, plural: %[1]ss}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`, kind, metadata)
	}
	tenants := "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: tenant, namespace: $NS-used}\n" +
		"---\napiVersion: $NS.example.com/v1\nkind: Xused\nmetadata: {name: tenant}\n"
	set := w.withPruning(tenants, namespace("silent", ""), namespace("asking", asks), namespace("used", asks),
		definition("silent", ""), definition("asking", asks), definition("used", asks))
	w.editAndSettle(set, tenants)

	for suffix, want := range map[string]bool{"silent": false, "asking": true, "used": false} {
		namespace, err := w.workload().client.CoreV1().Namespaces().Get(w.ctx, w.namespace+"-"+suffix, metav1.GetOptions{})
		if w.must(err); (namespace.DeletionTimestamp != nil) != want {
			t.Errorf("%s is %s", namespace.Name, namespace.Status.Phase)
		}
		w.eventually(func() error {
			err := w.readReal("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + suffix + "s." + w.namespace + ".example.com")
			if (err != nil) != want {
				return fmt.Errorf("reading the CRD %s gives %w", suffix, err)
			}
			return nil
		})
	}
}

func TestPruneTurnedOnLaterAdoptsWhatStockApplied(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	set := w.namespace
	content := w.writeSource(set, realConfigMap("a", "a: b"), realConfigMap("b", "a: b"))
	w.addPlainSet(set, reconcile, set)
	w.awaitSourceApplied(realName, set, set, content)
	w.start()
	w.command(0, "take", "crs/"+set, "-n", w.namespace)
	w.annotateSet(set, "tether/prune", "true")
	w.command(0, "status", set, "-n", w.namespace, "--watch")
	w.editAndSettle(set, realConfigMap("a", "c: d"))
	w.must(gone(w.realConfigMap("b")))
	w.awaitRealData("a", data{"c": "d"})
}
