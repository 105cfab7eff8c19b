package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

func TestGuarantee7MovingTheInventoryLosesNoMemberAndPrunesNoneThatStays(t *testing.T) {
	w := withoutStock(t)
	moves := []struct {
		// namespace is empty for the default, kube-system.
		namespace string
		// dropped leaves the set together with the move.
		dropped string
	}{
		{namespace: w.namespace, dropped: "one"},
		{namespace: metav1.NamespaceDefault, dropped: "two"},
		{dropped: "three"},
	}
	manifests := []string{realConfigMap("one", "a: b"), realConfigMap("two", "a: b"), realConfigMap("three", "a: b"), realConfigMap("stays", "a: b")}
	set := w.withPruning(manifests...)
	uid := w.awaitRealData("stays", data{"a": "b"}).UID

	for i, move := range moves {
		w.stop()
		w.writeSource(set, manifests[i+1:]...)
		w.editSet(set, func(set *addonsv1.ClusterResourceSet) {
			delete(set.Annotations, inventoryNamespaceAnnotation)
			if move.namespace != "" {
				set.Annotations[inventoryNamespaceAnnotation] = move.namespace
			}
		})
		w.start()
		w.awaitPruned(move.dropped)
		w.command(0, "status", set, "-n", w.namespace, "--watch")

		w.must(w.checkNotReplaced("stays", uid))
		home := move.namespace
		if home == "" {
			home = metav1.NamespaceSystem
		}
		if label := w.awaitRealData("stays", data{"a": "b"}).Labels[partOfLabel]; label != w.inventoryID(home, set) {
			t.Fatalf("after the move to %s, a member has the label %q, which is not its inventory's", home, label)
		}
	}
}
