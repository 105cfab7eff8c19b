package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
)

// An upgradeFleet has work in progress of every kind that tether stores state for:
// an ApplyOnce set, a set with a prune inventory, a set whose rollout is halted, a
// MachineDeployment in mid-rollout, and a pool. Its tether needs resyncOften.
type upgradeFleet struct {
	*world
	// simulated are the clusters that come after the real one in a rollout.
	simulated []*fleet.Cluster
	// pruningSet is named after the namespace, because its inventory is on the shared workload cluster.
	pruningSet string
}

const (
	onceSet   = "once"
	haltedSet = "halted"
)

// withUpgradeFleet has the running tether build the fleet. Without handOver, the
// objects lack the hand-over annotation, as under --manage=all.
func (w *world) withUpgradeFleet(handOver bool) *upgradeFleet {
	w.Helper()
	f := &upgradeFleet{world: w.withWorkers(), simulated: w.addClustersInRolloutOrder(2), pruningSet: w.namespace}
	annotated := func(annotations data) data {
		if handOver {
			annotations[clusterv1.PausedAnnotation] = "tether"
		}
		return annotations
	}
	addSet := func(name string, strategy addonsv1.ClusterResourceSetStrategy, annotations data, manifests ...string) {
		w.Helper()
		w.writeSource(name, manifests...)
		set := lab.NewResourceSet(name, strategy, fleetLabels, name)
		set.Annotations = annotated(annotations)
		w.createSet(set)
		w.awaitResourcesApplied(name, metav1.ConditionTrue)
	}
	withMachines := poolKind{infra: provider.MachinePool, config: provider.Config, spec: provider.Spec{WithMachines: true}}
	w.addPool(withMachines, 2, func(p *pool) { p.Annotations = annotated(data{}) })
	w.addDeployment(3, func(md *deployment) { md.Annotations = annotated(data{}) })
	// The first set also creates the namespace that the others use.
	addSet(haltedSet, reconcile, data{"tether/rollout": "20%"}, app("app:1"))
	addSet(onceSet, applyOnce, data{}, realConfigMap("once", "a: b"))
	addSet(f.pruningSet, reconcile, data{"tether/prune": "true"}, realConfigMap("kept", "a: b"), realConfigMap("dropped", "a: b"))

	// Once the cause is gone, only the stored state keeps the rollout halted.
	w.writeSource(haltedSet, app("app:bad"))
	w.reportApp("app:bad", appStuck)
	w.awaitCondition(haltedSet, "RollingOut", metav1.ConditionFalse, realName)
	w.reportApp("app:bad", appReady)
	// And only the binding keeps this object from being applied again.
	w.must(w.workload().client.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "once", metav1.DeleteOptions{}))

	w.awaitRunning(workers)
	w.awaitSizes("3/3/3")
	w.awaitRolledOut(workers)
	w.machineCounter.Reset()
	w.editDeployment(template(heldTemplate))
	w.awaitSizes("3/3/3", "1/1/0")
	return f
}

// replaceOneMachine moves the MachineDeployment's rollout on by one of its three steps.
func (f *upgradeFleet) replaceOneMachine() {
	f.Helper()
	f.provisionOneMachine()
	f.awaitSizes("2/2/2", "2/2/1")
	// The provider creates and deletes Nodes a little after their Machines.
	f.eventually(func() error {
		if machines, nodes := len(f.machines()), len(f.nodes()); machines != 6 || nodes != 5 {
			return fmt.Errorf("there are %d Machines and %d Nodes, want 6 and 5", machines, nodes)
		}
		return nil
	})
}

// awaitEveryWorker returns when each worker has been over all of its objects again.
func (f *upgradeFleet) awaitEveryWorker() {
	f.Helper()
	f.awaitResyncs()
	f.awaitSyncs(deploymentQueue, 2)
	f.awaitSyncs(poolQueue, 2)
}

// A fleetSnapshot is what an upgrade must leave as it is.
type fleetSnapshot struct {
	// uids are those of the MachineSets, Machines and Nodes, by kind and name.
	uids map[string]types.UID
	// bindings has the part of each binding that stock reads, by name.
	bindings map[string]addonsv1.ClusterResourceSetBindingSpec
	// The rest count tether's writes so far.
	realWrites      int
	simulatedWrites []int
}

func (f *upgradeFleet) snapshot() fleetSnapshot {
	f.Helper()
	snapshot := fleetSnapshot{uids: map[string]types.UID{}, realWrites: len(f.writesSince(workload, 0))}
	for _, cluster := range f.simulated {
		snapshot.simulatedWrites = append(snapshot.simulatedWrites, cluster.Writes())
	}
	bindings, err := f.bindings().List(f.ctx)
	f.must(err)
	snapshot.bindings = map[string]addonsv1.ClusterResourceSetBindingSpec{}
	for _, binding := range bindings.Items {
		snapshot.bindings[binding.Name] = binding.Spec
	}
	for _, set := range f.machineSets() {
		snapshot.uids["MachineSet "+set.Name] = set.UID
	}
	for _, machine := range f.machines() {
		if machine.DeletionTimestamp == nil {
			snapshot.uids["Machine "+machine.Name] = machine.UID
		}
	}
	for _, node := range f.nodes() {
		snapshot.uids["Node "+node.Name] = node.UID
	}
	return snapshot
}

// expectUnchanged checks that nothing was applied or replaced since the snapshot, and that the halt holds.
func (f *upgradeFleet) expectUnchanged(before fleetSnapshot) {
	f.Helper()
	if writes := f.writesSince(workload, before.realWrites); len(writes) > 0 {
		f.Errorf("the real cluster got %v", writes)
	}
	for i, cluster := range f.simulated {
		f.expectWrites(cluster, before.simulatedWrites[i])
	}
	after := f.snapshot()
	if !maps.Equal(after.uids, before.uids) {
		f.Errorf("the fleet had %v, and now has %v", before.uids, after.uids)
	}
	if !reflect.DeepEqual(after.bindings, before.bindings) {
		f.Errorf("the bindings went from %+v to %+v", before.bindings, after.bindings)
	}
	f.awaitSizes("2/2/2", "2/2/1")
	f.awaitRunning(workers)

	f.awaitCondition(haltedSet, "RollingOut", metav1.ConditionFalse, realName)
	f.expectImage("app:1", f.simulated...)
	if halted := f.metric("tether_addon_halted_rollouts"); halted != 1 {
		f.Errorf("tether counts %g halted rollouts, want 1", halted)
	}
}

// expectOnlyStatusAndFormatWrites checks that a replica has changed no spec or metadata on the
// management cluster, but for one patch of each binding, which brings it to the present format.
func (f *upgradeFleet) expectOnlyStatusAndFormatWrites(replica *recordedReplica) {
	f.Helper()
	converted := map[string]bool{}
	for _, write := range replica.writes() {
		switch {
		case write.Concerns("status"):
		case write.Concerns("clusterresourcesetbindings") && write.Method == http.MethodPatch && !converted[write.Path]:
			converted[write.Path] = true
		default:
			f.Errorf("with nothing to do, the new tether sent %v", write)
		}
	}
}

// finishWork checks that the running tether carries on from the stored state.
func (f *upgradeFleet) finishWork() {
	f.Helper()
	// The inventory is the only record that this set once had "dropped".
	f.writeSource(f.pruningSet, realConfigMap("kept", "a: b"))
	f.eventually(func() error { return gone(f.realConfigMap("dropped")) })
	f.expectReal("kept")
	f.expectImage("app:1", f.simulated...)

	f.writeSource(haltedSet, app("app:2"))
	f.reportApp("app:2", appReady)
	f.awaitNoCondition(haltedSet, "RollingOut")
	f.awaitResourcesApplied(haltedSet, metav1.ConditionTrue)
	f.expectImage("app:2", f.simulated...)
	f.must(gone(f.realConfigMap("once")))

	f.provisionOneMachine()
	f.provisionOneMachine()
	f.awaitRolledOut(workers)
	f.awaitSizes("3/3/3")
	// Over both versions, the rollout replaced each Machine once. The pool has two more.
	f.expectCreatedAndDeleted(1, 3, 3)
	f.expectMachineBounds(4+2, 3+2)

	f.editPool(func(p *pool) { p.Spec.Replicas = new(int32(3)) })
	f.awaitRunning(workers)
	f.awaitNodes(3 + 3)
	f.awaitNoFindings()
}
