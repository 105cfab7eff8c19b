package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

func TestDeletingASetLeavesOnlyItsWorkloadObjects(t *testing.T) {
	for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(propagation), func(t *testing.T) {
			w := besideStock(t)
			cluster := w.addCluster("matching")
			w.addCluster("relabelled")
			w.start()
			w.writeSource("own", setting("own", "1"))
			w.writeSource("shared", setting("shared", "1"))
			w.addSet("leaving", applyOnce, "own", "shared")
			staying := w.addSet("staying", applyOnce, "shared")
			w.awaitResourcesApplied("leaving", metav1.ConditionTrue)
			w.awaitResourcesApplied("staying", metav1.ConditionTrue)
			w.editCluster("relabelled", func(cluster *clusterv1.Cluster) { cluster.Labels = nil })
			written := cluster.Writes()

			w.deleteSet("leaving", propagation)
			w.awaitBindingEntries("matching", staying)
			w.awaitBindingEntries("relabelled", staying)
			w.eventually(func() error { return gone(w.source("own")) })
			w.eventually(func() error { return ownedBy(staying)(w.source("shared")) })

			w.deleteSet("staying", propagation)
			w.must(gone(w.bindings().Get(w.ctx, "matching")))
			w.must(gone(w.bindings().Get(w.ctx, "relabelled")))
			w.expectWrites(cluster, written)
		})
	}
}

func TestAnOrphanedSourceServesASetOfTheSameName(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	w.deleteSet("set", metav1.DeletePropagationOrphan)
	w.awaitGarbageCollector()
	w.must(ownedBy()(w.source("addon")))

	cluster.Delete("configmaps", "default", "a")
	w.addSet("set", applyOnce, "addon")
	w.awaitSetting(cluster, "a", "1")
}

func TestAPausedClusterGetsNoWritesAndHoldsUpDeletion(t *testing.T) {
	w := besideStock(t)
	paused, other := w.addCluster("paused"), w.addCluster("other")
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	w.stop() // Or the edit's watch could outrun the pause's.
	w.pauseCluster("paused", true)
	before := w.awaitClusterUIDRecorded("paused")
	w.writeSource("addon", setting("a", "2"))
	w.start()
	w.awaitSetting(other, "a", "2")
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "Cluster paused: the Cluster is paused")

	w.must(w.sets().Delete(w.ctx, "set", metav1.DeleteOptions{}))
	w.awaitCondition("set", clusterv1.DeletingCondition, metav1.ConditionTrue, "paused Clusters: paused")
	w.eventually(func() error { return gone(w.bindings().Get(w.ctx, "other")) })
	w.expectWrites(paused, 1)
	if after := w.awaitClusterUIDRecorded("paused"); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("the binding changed to %+v", after)
	}

	w.pauseCluster("paused", false)
	w.eventually(func() error { return gone(w.sets().Get(w.ctx, "set")) })
}

func TestAClusterIsServedOnceItIsUnpausedOrLabelled(t *testing.T) {
	w := besideStock(t)
	paused, unlabelled := w.simulate("paused"), w.addCluster("unlabelled")
	w.register(lab.Cluster{Name: "paused", Paused: true, Kubeconfig: paused.Kubeconfig()})
	w.editCluster("unlabelled", func(cluster *clusterv1.Cluster) { cluster.Labels = nil })
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "1 of 1 clusters", "the Cluster is paused")
	w.must(gone(w.bindings().Get(w.ctx, "paused")))

	w.pauseCluster("paused", false)
	w.awaitSetting(paused, "a", "1")
	w.expectWrites(unlabelled, 0)
	w.editCluster("unlabelled", func(cluster *clusterv1.Cluster) { cluster.Labels = fleetLabels })
	w.awaitSetting(unlabelled, "a", "1")
}

func TestAHeldSetIsLeftAloneEvenWhileItIsDeleted(t *testing.T) {
	for name, annotation := range map[string]string{"paused": clusterv1.PausedAnnotation, "moving": "clusterctl.cluster.x-k8s.io/delete-for-move"} {
		t.Run(name, func(t *testing.T) {
			w := besideStock(t)
			cluster := w.addCluster("a")
			w.start(resyncOften)
			content := w.writeSource("addon", setting("a", "1"))
			w.addSet("set", reconcile, "addon")
			w.awaitResourcesApplied("set", metav1.ConditionTrue)

			w.annotateSet("set", annotation, "")
			w.awaitResyncs()
			w.writeSource("addon", setting("a", "2"))
			w.awaitResyncs()
			w.must(w.sets().Delete(w.ctx, "set", metav1.DeleteOptions{}))
			w.awaitResyncs()
			w.expectWrites(cluster, 1)
			w.awaitSourceApplied("a", "set", "addon", content)

			w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Annotations = nil; handedOver(set) })
			w.eventually(func() error { return gone(w.sets().Get(w.ctx, "set")) })
		})
	}
}

func TestWithoutWebhooksAnEmptyStrategyIsApplyOnce(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.start("--manage=all", resyncOften)
	content := w.writeSource("addon", setting("a", "1"))
	w.writeSource("for-nobody", setting("for-nobody", "1"))
	w.createSet(lab.NewResourceSet("empty-selector", applyOnce, data{}, "for-nobody"))
	set := w.addPlainSet("set", "", "addon")
	w.awaitSourceApplied("a", "set", "addon", content)
	w.awaitCondition("set", clusterv1.PausedCondition, metav1.ConditionFalse)

	w.writeSource("addon", setting("a", "2"))
	w.awaitResyncs()
	w.expectWrites(cluster, 1)
	if binding := w.awaitBindingEntries("a", set); metav1.HasAnnotation(binding.ObjectMeta, clusterv1.PausedAnnotation) {
		t.Error("the binding is marked as handed over, though no set is")
	}

	w.annotateSet("set", clusterv1.PausedAnnotation, "true")
	w.awaitCondition("set", clusterv1.PausedCondition, metav1.ConditionTrue, "ClusterResourceSet has the cluster.x-k8s.io/paused annotation")
}
