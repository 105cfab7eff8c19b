package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestABindingGoesWithItsCluster(t *testing.T) {
	for name, enter := range map[string]func(*testing.T) *world{"after finalizers": besideStock, "at once": withoutStock} {
		t.Run(name, func(t *testing.T) {
			w := enter(t)
			cluster, _ := w.withAppliedSet()
			w.deleteCluster("a")
			w.eventually(func() error { return gone(w.bindings().Get(w.ctx, "a")) })

			cluster.Rebuild()
			w.join(cluster)
			w.awaitSetting(cluster, "a", "1")
		})
	}
}

func TestAClusterRebuiltWhileTetherIsDownGetsEverything(t *testing.T) {
	w := withoutStock(t) // Stock would delete the binding with the Cluster.
	cluster, _ := w.withAppliedSet()
	w.stop()
	w.deleteCluster("a")
	cluster.Rebuild()
	w.join(cluster)
	w.must(exists(w.bindings().Get(w.ctx, "a")))

	w.start()
	w.awaitSetting(cluster, "a", "1")
	if binding := w.awaitClusterUIDRecorded("a"); binding.Annotations["tether/workload-uid"] != string(cluster.Identity()) {
		t.Errorf("the binding's annotations are %v", binding.Annotations)
	}
}

func TestAMovedClusterGetsNothingTwice(t *testing.T) {
	w := withoutStock(t)
	cluster, _ := w.withAppliedSet()
	w.pauseCluster("a", true)
	w.deleteCluster("a")
	w.join(cluster)

	w.awaitClusterUIDRecorded("a")
	w.expectWrites(cluster, 1)
}

// A restore brings objects back in any order, with new UIDs and without owners.
func TestARestoredBindingWaitsForItsClusterAndSet(t *testing.T) {
	original := besideStock(t)
	cluster, backup := original.withAppliedSet()
	original.stop()

	w := newWorld(t, withStock)
	w.start(resyncOften)
	w.done(w.bindings().Create(w.ctx, &addonsv1.ClusterResourceSetBinding{
		ObjectMeta: metav1.ObjectMeta{Name: backup.Name, Annotations: backup.Annotations}, Spec: backup.Spec,
	}))
	w.awaitResyncs()
	w.writeSource("addon", setting("a", "1"))
	set := w.addSet("set", applyOnce, "addon")
	w.awaitResyncs()
	w.join(cluster)

	w.awaitClusterUIDRecorded("a")
	w.awaitBindingEntries("a", set)
	w.must(ownedBy(set)(w.source("addon")))
	w.expectWrites(cluster, 1)
}

func TestAnEarlyBindingLosesItsClusterOwnerAndKeepsItsRecords(t *testing.T) {
	w := withoutStock(t)
	cluster, _ := w.withAppliedSet()
	w.stop()
	owner, err := w.client.Clusters(w.namespace).Get(w.ctx, "a")
	w.must(err)
	w.done(w.bindings().Update(w.ctx, "a", func(binding *addonsv1.ClusterResourceSetBinding) {
		binding.Annotations = nil
		binding.OwnerReferences = []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: "a", UID: owner.UID}}
	}))

	w.start()
	w.awaitClusterUIDRecorded("a")
	w.awaitBindingEntries("a", w.getSet("set"))
	w.expectWrites(cluster, 1)
}
