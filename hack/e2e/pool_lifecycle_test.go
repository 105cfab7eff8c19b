package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
)

func TestAPoolChangesHandsAndKeepsItsNodesAndMachines(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.addPool(poolWithMachines, 2)
	before := w.awaitRunning(workers)
	w.start(resyncOften)
	w.handOver(0, data{workers: "taken"}, "take", "mp", workers)
	w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionTrue)
	w.awaitSyncs(poolQueue, 3)
	written := len(w.writesSince(w.server, 0))
	w.stop()
	w.start(resyncOften)
	w.awaitSyncs(poolQueue, 5)
	if writes := w.writesSince(w.server, written); len(writes) > 0 {
		t.Errorf("a settled pool cost %v", writes)
	}

	w.handOver(0, data{workers: "released"}, "release", "mp", workers)
	after := w.awaitPoolCondition(clusterv1.PausedCondition, metav1.ConditionFalse)
	if len(after.Status.Conditions) != 1 || !slices.Equal(after.Status.NodeRefs, before.Status.NodeRefs) {
		t.Errorf("the status went from %+v to %+v", before.Status, after.Status)
	}
	if writes := w.writesSince(w.server, 0); slices.ContainsFunc(writes, func(r plane.Request) bool { return r.Resource == "machines" }) {
		t.Errorf("tether wrote %v", writes)
	}
	w.expectCreatedAndDeleted(0, 2, 0)
	w.awaitNodes(2)
}

func TestGuarantee3AClassPoolsObjectsAreOwnedByTheirCluster(t *testing.T) {
	w := besideStock(t).withProvider()
	w.start()
	p := w.addClassPool(data{clusterv1.PausedAnnotation: "tether"})
	spec := p.Spec.Template.Spec
	for kind, name := range map[*provider.Kind]string{&provider.MachinePool: spec.InfrastructureRef.Name, &provider.Config: spec.Bootstrap.ConfigRef.Name} {
		w.editProvided(*kind, name, func(obj *provider.Object) { obj.OwnerReferences = nil })
		w.eventually(func() error {
			obj, err := w.provided(*kind, name)
			w.must(err)
			slices.SortFunc(obj.OwnerReferences, func(a, b metav1.OwnerReference) int { return strings.Compare(a.Kind, b.Kind) })
			return checkOwners("Cluster/real", "MachinePool/"+p.Name+"!")(obj, nil)
		})
	}
	w.editCluster(realName, func(cluster *clusterv1.Cluster) {
		cluster.Spec.Topology.Workers.MachinePools[0].Replicas = new(int32(2))
	})
	w.awaitNodes(2)
	w.awaitRunning(p.Name)
	w.deleteCluster(realName)
	w.expectNoPoolObjects()
}

func TestGuarantee4APoolsReferencesFollowAPIVersions(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.start("--manage=all")
	kind := w.ownKind("Pool")
	w.done(w.client.CreateProvided(w.ctx, provider.Config, w.namespace, workers, provider.Spec{}))
	w.done(w.pools().Create(w.ctx, lab.NewPool(workers, realName, kind, provider.Config, 0)))
	w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "CRDNotInstalled")
	w.awaitPoolCondition(clusterv1.BootstrapConfigReadyCondition, metav1.ConditionTrue)

	unlabelled := kind.Definition()
	unlabelled.Labels = nil
	w.must(w.InstallCRDs(w.ctx, unlabelled))
	w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "has neither the label")
	w.done(w.client.CreateProvided(w.ctx, kind, w.namespace, workers, provider.Spec{}))
	kind = w.moveToV2(kind)
	w.eventually(func() error { return checkOwners("MachinePool/workers!")(w.provided(kind, workers)) })

	w.editProvided(kind, workers, func(infra *provider.Object) {
		infra.OwnerReferences[0].APIVersion = oldVersion
		infra.Status.Initialization.Provisioned = true
	})
	w.editPool(func(p *pool) { p.OwnerReferences[0].APIVersion = oldVersion })
	w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionTrue)
	w.eventually(func() error { return checkOwners("MachinePool/workers!")(w.provided(kind, workers)) })
	w.eventually(func() error { return checkOwners("Cluster/real")(w.pools().Get(w.ctx, workers)) })
}

func TestForegroundDeletionOfAClassPoolLeaksNothing(t *testing.T) {
	w := withoutStock(t).withPool()
	w.editCluster(realName, func(cluster *clusterv1.Cluster) {
		cluster.Spec.Topology = clusterv1.Topology{ClassRef: clusterv1.ClusterClassRef{Name: lab.ClassName}, Version: lab.Version}
	})
	for _, kind := range []provider.Kind{provider.MachinePool, provider.Config} {
		w.eventually(func() error { return checkOwners("MachinePool/workers!", "Cluster/real")(w.provided(kind, workers)) })
	}
	// While the Cluster is paused, the garbage collector is sure to come first, and strip the references.
	w.pauseCluster(realName, true)
	w.awaitPoolCondition(clusterv1.PausedCondition, metav1.ConditionTrue)
	w.must(w.pools().Delete(w.ctx, workers, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	w.eventually(func() error { return checkOwners("Cluster/real")(w.provided(provider.MachinePool, workers)) })
	w.pauseCluster(realName, false)
	w.eventually(func() error { return gone(w.pools().Get(w.ctx, workers)) })
	w.expectNoPoolObjects()
}

func TestAPoolsUnownedObjectsGoWithIt(t *testing.T) {
	w := withoutStock(t).withPool()
	w.pauseCluster(realName, true)
	w.awaitPoolCondition(clusterv1.PausedCondition, metav1.ConditionTrue)
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) { infra.OwnerReferences = nil })
	w.must(w.pools().Delete(w.ctx, workers, metav1.DeleteOptions{}))
	w.deleteCluster(realName)
	w.eventually(func() error { return gone(w.pools().Get(w.ctx, workers)) })
	w.expectNoPoolObjects()
}

func TestAnOrphanedPoolsObjectsStay(t *testing.T) {
	for name, whileDown := range map[string]bool{"watched": false, "while tether is down": true} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t).withPool()
			if whileDown {
				w.stop()
			}
			w.must(w.pools().Delete(w.ctx, workers, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
			if whileDown {
				w.awaitPool(workers, func(p *pool) error { return mentions(fmt.Sprint(p.Finalizers), "[machinepool.cluster.x-k8s.io]") })
				w.start("--manage=all")
			}
			w.eventually(func() error { return gone(w.pools().Get(w.ctx, workers)) })
			w.awaitGarbageCollector()
			w.must(checkOwners()(w.provided(provider.MachinePool, workers)))
			w.must(checkOwners()(w.provided(provider.Config, workers)))
			w.awaitNodes(1)
		})
	}
}

func TestAnotherPoolsObjectsAreNeitherUsedNorDeleted(t *testing.T) {
	w := withoutStock(t).withPool()
	rival := lab.NewPool(workers, realName, provider.MachinePool, provider.Config, 1)
	rival.Name = "rival"
	w.done(w.pools().Create(w.ctx, rival))
	rival = w.awaitPool("rival", func(p *pool) error {
		return checkCondition(p.Status.Conditions, clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "controlled by MachinePool workers")
	})
	if len(rival.Spec.ProviderIDList) > 0 {
		t.Errorf("the rival lists %v", rival.Spec.ProviderIDList)
	}
	w.deletePool("rival", metav1.DeletePropagationBackground)
	w.must(checkOwners("MachinePool/workers!")(w.provided(provider.MachinePool, workers)))
	w.awaitNodes(1)
}

func TestAPoolGoesWithoutItsWorkloadCluster(t *testing.T) {
	w := withoutStock(t).withPool(func(p *pool) { p.Spec.Template.Spec.Deletion.NodeDeletionTimeoutSeconds = new(int32(3)) })
	w.must(w.client.CoreV1().Secrets(w.namespace).Delete(w.ctx, realName+"-kubeconfig", metav1.DeleteOptions{}))
	if p := w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionUnknown, "there is no Secret"); len(p.Status.NodeRefs) != 1 || *p.Status.ReadyReplicas != 1 {
		t.Errorf("no connection was read as no Nodes: %+v", p.Status)
	}
	w.deletePool(workers, metav1.DeletePropagationBackground)
	w.expectNoPoolObjects()
}

func TestManageAllRunsAPoolBesideTheCompanion(t *testing.T) {
	w := besideCompanion(t).withProvider()
	w.start("--manage=all")
	w.addClassPool(nil)
	w.deleteCluster(realName)
	w.expectNoPoolObjects()
}

func TestTetherPausedStopsWorkOnAPoolWithoutGivingItToStock(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start(resyncOften)
	w.addPool(heldPool, 2, handOverPool)
	w.list("a", "b")
	w.awaitRunning(workers)

	w.editPool(func(p *pool) { p.Annotations["tether/paused"] = "true" })
	w.awaitPoolCondition("PausedByTether", metav1.ConditionTrue)
	w.list("a")
	w.editPool(func(p *pool) { p.Spec.Replicas = new(int32(1)) })
	// Stock writes the Paused condition for each generation that it has seen and left alone.
	w.awaitPool(workers, func(p *pool) error {
		paused := meta.FindStatusCondition(p.Status.Conditions, clusterv1.PausedCondition)
		if paused == nil || paused.Status != metav1.ConditionTrue || paused.ObservedGeneration != p.Generation {
			return fmt.Errorf("at generation %d, Paused is %v", p.Generation, paused)
		}
		return nil
	})
	w.awaitSyncs(poolQueue, 3)
	if p := w.getPool(workers); len(p.Spec.ProviderIDList) != 2 || len(p.Status.NodeRefs) != 2 {
		t.Errorf("a paused pool was reconciled: it lists %v and refers to %v", p.Spec.ProviderIDList, p.Status.NodeRefs)
	}
	w.must(exists(w.node(w.namespace + "-b")))

	w.editPool(func(p *pool) { delete(p.Annotations, "tether/paused") })
	w.eventually(func() error { return gone(w.node(w.namespace + "-b")) })
	if p := w.awaitRunning(workers); meta.FindStatusCondition(p.Status.Conditions, "PausedByTether") != nil {
		t.Errorf("a resumed pool has the conditions %v", p.Status.Conditions)
	}
}
