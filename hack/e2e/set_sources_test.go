package e2e

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

func TestASourceThatDoesNotParseAppliesNothingAndKeepsItsRecord(t *testing.T) {
	for _, strategy := range []addonsv1.ClusterResourceSetStrategy{applyOnce, reconcile} {
		t.Run(string(strategy), func(t *testing.T) {
			w := besideStock(t)
			cluster := w.addCluster("a")
			w.start(resyncOften)
			good := w.writeSource("addon", setting("first", "1"))
			w.addSet("set", strategy, "addon")
			before := w.awaitSourceApplied("a", "set", "addon", good)

			w.writeSource("addon", setting("first", "2"), "---\nkind: [\n")
			w.awaitResourcesApplied("set", metav1.ConditionFalse, "ConfigMap addon", "key "+sourceKey, "document 2")
			w.awaitResyncs()
			w.writeSource("addon", good)
			w.awaitResourcesApplied("set", metav1.ConditionTrue)

			w.expectWrites(cluster, 1)
			if after := w.awaitSourceApplied("a", "set", "addon", good); !reflect.DeepEqual(after.Spec, before.Spec) {
				t.Errorf("the record changed from %v to %v", before.Spec, after.Spec)
			}
		})
	}
}

func TestAMissingSourceIsReportedUntilItAppears(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.writeSource("present", setting("present", "1"))
	set := w.addSet("set", applyOnce, "late", "present")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "ConfigMap late: does not exist")
	w.awaitSetting(cluster, "present", "1")

	w.writeSource("late", setting("late", "1"))
	w.awaitSetting(cluster, "late", "1")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(ownedBy(set)(w.source("late")))
}

func TestBinaryDataIsReported(t *testing.T) {
	w := besideStock(t)
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.patchSource("addon", `{"binaryData":{"utf16.yaml":"//5hAA=="}}`)
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "utf16.yaml", "binaryData")
}

func TestASecretOfAnotherTypeIsNeitherSentNorOwned(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	w.start(resyncOften)
	w.createSecret("private", corev1.SecretTypeOpaque, setting("a", "1"))
	w.addSetOf("set", applyOnce, secretRef("private"))
	if condition := w.awaitResourcesApplied("set", metav1.ConditionFalse, "Secret private"); condition.Reason != "WrongSecretType" {
		t.Errorf("the reason is %s", condition.Reason)
	}
	w.awaitResyncs()
	w.expectWrites(cluster, 0)
	w.must(ownedBy()(w.secret("private")))
}

func TestADroppedSourceOutlivesItsSet(t *testing.T) {
	w := besideStock(t)
	w.addCluster("a")
	w.start()
	w.writeSource("kept", setting("kept", "1"))
	content := w.writeSource("dropped", setting("dropped", "1"))
	w.addSet("set", applyOnce, "kept", "dropped")
	w.awaitSourceApplied("a", "set", "dropped", content)

	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Spec.Resources = set.Spec.Resources[:1] })
	w.eventually(func() error { return ownedBy()(w.source("dropped")) })
	w.deleteSet("set", metav1.DeletePropagationBackground)
	w.eventually(func() error { return gone(w.source("kept")) })
	w.must(exists(w.source("dropped")))
}

func TestAnEditReachesEverySetThatListsTheSource(t *testing.T) {
	w := besideStock(t)
	w.addCluster("a")
	w.start()
	w.writeSource("shared", setting("a", "1"))
	for _, set := range []string{"first", "second"} {
		w.addSet(set, reconcile, "shared")
		w.awaitResourcesApplied(set, metav1.ConditionTrue)
	}
	edited := w.writeSource("shared", setting("a", "2"))
	w.awaitSourceApplied("a", "first", "shared", edited)
	w.awaitSourceApplied("a", "second", "shared", edited)
}

func TestStrippedOwnersAndFinalizersReturn(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.start()
	content := w.writeSource("addon", setting("a", "1"))
	set := w.addSet("set", applyOnce, "addon")
	w.awaitSourceApplied("a", "set", "addon", content)

	w.patchSource("addon", `{"metadata":{"ownerReferences":null}}`)
	w.done(w.bindings().Update(w.ctx, "a", func(binding *addonsv1.ClusterResourceSetBinding) {
		binding.OwnerReferences[0].APIVersion = "addons.cluster.x-k8s.io/v1alpha3"
	}))
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Finalizers = nil })

	w.eventually(func() error { return ownedBy(set)(w.source("addon")) })
	w.awaitBindingEntries("a", set)
	w.eventually(func() error { return hasFinalizer(w.getSet("set"), "addons.cluster.x-k8s.io") })
	w.expectWrites(cluster, 1)
}
