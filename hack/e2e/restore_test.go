package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestAFleetChangesPlanesWithNothingReplacedOrRepeated(t *testing.T) {
	for name, carry := range map[string]func(from, to *world){
		"a Velero restore": func(from, to *world) {
			backup := from.backUp()
			from.stop()
			from.pauseCluster(realName, true)
			to.restore(backup)
		},
		"clusterctl move": func(from, to *world) {
			from.moveTo(to)
			from.awaitNoWorkers()
		},
	} {
		t.Run(name, func(t *testing.T) {
			from := besideCompanion(t).withWorkers()
			from.start("--manage=all")
			from.addDeployment(2, handOverDeployment)
			from.addPool(plainPool, 1, handOverPool)
			content := from.writeSource("addon", realConfigMap("settings", "a: b"))
			from.addSet("set", applyOnce, "addon")
			from.awaitRolledOut(workers)
			from.awaitRunning(workers)
			from.awaitSourceApplied(realName, "set", "addon", content)
			from.stopProvider()
			nodes, written := from.nodes(), len(from.writesSince(workload, 0))

			to := newWorldIn(t, withStock, from.namespace).withProvider()
			to.start()
			carry(from, to)
			to.awaitRolledOut(workers)
			to.awaitRunning(workers)
			to.awaitClusterUIDRecorded(realName)
			to.awaitResourcesApplied("set", metav1.ConditionTrue)
			to.awaitNoFindings()

			to.expectCreatedAndDeleted(1, 2, 0)
			for _, before := range nodes {
				if after, err := to.node(before.Name); err != nil || after.UID != before.UID {
					t.Errorf("the Node %s was lost: %v", before.Name, err)
				}
			}
			if writes := to.writesSince(workload, written); len(writes) > 0 {
				t.Errorf("the workload cluster got %v", writes)
			}
			if revision := to.getDeployment(workers).Annotations[clusterv1.RevisionAnnotation]; revision != "1" {
				t.Errorf("the revision is %q", revision)
			}
		})
	}
}
