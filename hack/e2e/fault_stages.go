package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

// runStages takes add-ons, a MachineDeployment and a pool from creation to deletion. It returns
// a snapshot after each stage, and fails the test on a wrong write or delete on the way.
func (run *faultRun) runStages() (snapshots []string) {
	run.Helper()
	for _, stage := range []struct {
		name           string
		change, settle func()
	}{
		{createStage, run.create, run.settle},
		{editStage, run.edit, run.settleEdit},
		{"restore", run.restoreElsewhere, run.settleRestore},
		{"delete", run.deleteAll, run.settleDeletion},
	} {
		run.Log(stage.name)
		run.stage.Store(&stage.name)
		stage.change()
		if run.plan.onStage != nil {
			run.plan.onStage(run)
		}
		stage.settle()
		if lost := run.lostEntries.Load(); lost > 0 {
			run.Errorf("%d entries of bindings were lost", lost)
		}
		snapshots = append(snapshots, stage.name+":\n"+run.snapshot())
	}
	return snapshots
}

const (
	createStage = "create"
	editStage   = "edit"
)

// pruned is the name of the set that prunes, which must be unique on the shared workload cluster.
func (run *faultRun) pruned() string { return run.namespace }

// uninstalled is the name of the set that leaves the real cluster when a label goes, and the other when it is deleted.
func (run *faultRun) uninstalled() string { return run.namespace + "-uninstalled" }

func editedManifest(value string) string {
	return realConfigMap("edited", "a: "+value+", in: '${cluster.name}', size: '${values.size}'")
}

func (run *faultRun) create() {
	run.watchBindings()
	run.labelCluster(realName, "env", "dev")
	run.must(run.client.SetSource(run.ctx, run.namespace, "values", data{"size": "small"}))
	run.addDeployment(2, handOverDeployment)
	run.addPool(plainPool, 2, handOverPool)
	run.writeSource("once", "apiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n", realConfigMap("once", "a: b"))
	run.addSet("once", applyOnce, "once")
	run.writeSource(run.pruned(), editedManifest("old"), realConfigMap("dropped", "a: b"))
	run.addSetWith(run.pruned(), "prune=true", "after=once", "substitute=true", "values-from=configmap/values",
		"rollout=50%", "rollout-stages=env=dev", "rollout-soak=1s")

	run.writeSource(run.uninstalled(), realConfigMap("uninstalled", "a: b"))
	set := handedOver(lab.NewResourceSet(run.uninstalled(), reconcile, nil, run.uninstalled()))
	set.Spec.ClusterSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "opts-out", Operator: metav1.LabelSelectorOpDoesNotExist}}
	maps.Copy(set.Annotations, data{"tether/prune": "true", "tether/uninstall": "true", "tether/after": "once"})
	run.createSet(set)
}

func (run *faultRun) settle() {
	run.Helper()
	run.awaitRolledOut(workers)
	run.awaitSizes("2/2/2")
	run.awaitRunning(workers)
	run.eventually(func() error {
		result, err := run.tether.Run(run.ctx, "status", "-n", run.namespace)
		run.must(err)
		installedOn := " 1"
		if *run.stage.Load() == createStage {
			installedOn = " 2"
		}
		return mentions(collapseSpaces(result.Stdout), " once 2 0 0 -", " "+run.pruned()+" 2 0 0 -", " "+run.uninstalled()+installedOn+" 0 0 -")
	})
	run.awaitResourcesApplied("once", metav1.ConditionTrue)
	run.awaitResourcesApplied(run.pruned(), metav1.ConditionTrue)
	run.awaitNoFindings()
}

func (run *faultRun) edit() {
	run.expectCreatedAndDeleted(1, 2, 0)
	run.poolNodes = run.getPool(workers).Status.NodeRefs
	// From here on the source is recorded as applied, so these must never return.
	run.simulated.Delete("configmaps", run.namespace, "once")
	run.must(run.workload().client.CoreV1().ConfigMaps(run.namespace).Delete(run.ctx, "once", metav1.DeleteOptions{}))
	run.machineCounter.Reset()
	run.editDeployment(template(secondTemplate))
	run.editPool(func(p *pool) { p.Spec.Replicas = new(int32(1)) })
	run.must(run.client.SetSource(run.ctx, run.namespace, "values", data{"size": "large"}))
	run.writeSource(run.pruned(), editedManifest("new"))
	run.labelCluster(realName, "opts-out", "true")
}

func (run *faultRun) settleEdit() {
	run.Helper()
	run.settle()
	run.awaitNodes(3)
	run.expectCreatedAndDeleted(1, 2, 2)
	run.expectMachineBounds(3, 2)
	if left := run.getPool(workers).Status.NodeRefs; len(left) != 1 || !slices.Contains(run.poolNodes, left[0]) {
		run.Errorf("the pool had the Nodes %v, and has %v", run.poolNodes, left)
	}
	run.nodesBefore = run.nodeUIDs()
	run.expectStagesInOrder()
	run.expectAddOnsApplied()
}

func (run *faultRun) expectAddOnsApplied() {
	run.Helper()
	run.awaitRealData("edited", data{"a": "new", "in": realName, "size": "large"})
	run.must(gone(run.realConfigMap("dropped")))
	run.must(gone(run.realConfigMap("uninstalled")))
	if _, installed := run.simulated.Object("configmaps", run.namespace, "uninstalled"); installed == run.deleting.Load() {
		run.Errorf("the simulated cluster has the set that uninstalls: %t", installed)
	}
	if _, back := run.simulated.Object("configmaps", run.namespace, "once"); back || gone(run.realConfigMap("once")) != nil {
		run.Error("an ApplyOnce source was applied again")
	}
}

// restoreElsewhere moves the fleet to a second management cluster.
func (run *faultRun) restoreElsewhere() {
	run.stopProvider()
	backup := run.backUp()
	run.stopReplicas()
	run.pauseCluster(realName, true)
	run.pauseCluster(run.simulated.Name(), true)
	run.world = newWorldIn(run.T, withStock, run.namespace).withProvider()
	run.startReplicas()
	run.watchBindings()
	run.restore(backup)
}

func (run *faultRun) settleRestore() {
	run.Helper()
	run.settle()
	run.expectCreatedAndDeleted(1, 2, 0)
	run.expectAddOnsApplied()
	if now := run.nodeUIDs(); !slices.Equal(now, run.nodesBefore) {
		run.Errorf("the Nodes were %v, and are %v", run.nodesBefore, now)
	}
}

func (run *faultRun) deleteAll() {
	run.deleting.Store(true)
	run.must(run.sets().Delete(run.ctx, "once", metav1.DeleteOptions{}))
	run.must(run.sets().Delete(run.ctx, run.pruned(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	run.must(run.sets().Delete(run.ctx, run.uninstalled(), metav1.DeleteOptions{}))
	run.must(run.client.CoreV1().ConfigMaps(run.namespace).Delete(run.ctx, "values", metav1.DeleteOptions{}))
	run.must(run.deployments().Delete(run.ctx, workers, metav1.DeleteOptions{}))
	run.must(run.pools().Delete(run.ctx, workers, metav1.DeleteOptions{}))
}

func (run *faultRun) settleDeletion() {
	run.Helper()
	run.awaitNoWorkers()
	run.eventually(func() error { return gone(run.pools().Get(run.ctx, workers)) })
	run.awaitNodes(0)
	run.eventually(func() error { return gone(run.sets().Get(run.ctx, run.uninstalled())) })
	run.expectAddOnsApplied()
	run.deleteCluster(realName)
	run.deleteCluster(run.simulated.Name())
	run.eventually(func() error {
		// Nothing owns the lab's kubeconfigs, or a restored template that is not in use.
		left := slices.DeleteFunc(run.backUp(), func(obj saved) bool {
			isUnusedTemplate := obj.GetKind() == provider.Machine.Template().Kind.Kind && obj.GetName() != secondTemplate
			return isUnusedTemplate || strings.HasSuffix(obj.GetName(), "-kubeconfig")
		})
		if len(left) > 0 {
			return fmt.Errorf("%s %s is left, with the finalizers %v", left[0].GetKind(), left[0].GetName(), left[0].GetFinalizers())
		}
		return nil
	})
}

func (run *faultRun) nodeUIDs() (uids []string) {
	for _, node := range run.nodes() {
		uids = append(uids, string(node.UID))
	}
	return uids
}

// expectStagesInOrder checks that the edit had been pruned in dev, which is the real cluster, before the other got it.
func (run *faultRun) expectStagesInOrder() {
	object, _ := run.simulated.Object("configmaps", run.namespace, "edited")
	prunedBefore := func(r plane.Request) bool {
		return r.Namespace == run.namespace && r.Name == "dropped" && r.Verb == "delete" && r.Time.Before(object.Written)
	}
	// Any user counts, since tether acts as another once its credentials are rotated.
	requests, err := workload.Requests()
	run.must(err)
	if !slices.ContainsFunc(requests, prunedBefore) {
		run.Error("the second stage got the edit before the first had finished it")
	}
}

// watchBindings counts the entries and records that go before their set does.
func (run *faultRun) watchBindings() {
	api, err := kube.NewAPI(run.Config(plane.Admin), run.namespace)
	run.must(err)
	kube.NewCache(api, kube.Bindings, kube.CacheOptions[*addonsv1.ClusterResourceSetBinding]{}).OnChange(func(change kube.Change[*addonsv1.ClusterResourceSetBinding]) {
		if change.Old == nil || run.deleting.Load() {
			return
		}
		for _, entry := range change.Old.Spec.Bindings {
			if entry.ClusterResourceSetName == run.uninstalled() && change.Key.Name == realName && *run.stage.Load() == editStage {
				continue
			}
			if change.New == nil || !slices.ContainsFunc(change.New.Spec.Bindings, func(now addonsv1.ResourceSetBinding) bool {
				return now.ClusterResourceSetName == entry.ClusterResourceSetName && len(now.Resources) >= len(entry.Resources)
			}) {
				run.lostEntries.Add(1)
			}
		}
	})
	go api.Run(klog.NewContext(run.ctx, klog.Logger{}))
	run.must(api.WaitForCaches(run.ctx))
}

// comparedKinds leaves out what only stock and the provider write, which "tether check" has looked over.
var comparedKinds = []string{"MachineDeployment", "MachineSet", "Machine", "MachinePool", "ClusterResourceSet", "ClusterResourceSetBinding", "ConfigMap"}

// snapshot describes all that two runs must agree on, without names and times.
func (run *faultRun) snapshot() string {
	lines := []string{fmt.Sprint("Nodes: ", len(run.nodes()))}
	for _, obj := range run.backUp() {
		if !slices.Contains(comparedKinds, obj.GetKind()) {
			continue
		}
		var owners []string
		for _, ref := range obj.GetOwnerReferences() {
			owners = append(owners, fmt.Sprint(ref.APIVersion, ref.Kind, ref.Controller != nil && *ref.Controller))
		}
		replicas, _, _ := unstructured.NestedInt64(obj.Object, "spec", "replicas")
		entries, _, _ := unstructured.NestedSlice(obj.Object, "spec", "bindings")
		lines = append(lines, fmt.Sprintf("%s: replicas %d, revision %q, entries %d, owners %v, finalizers %v", obj.GetKind(), replicas,
			obj.GetAnnotations()["machinedeployment.clusters.x-k8s.io/revision"], len(entries), slices.Sorted(slices.Values(owners)), slices.Sorted(slices.Values(obj.GetFinalizers()))))
	}
	delivered, err := run.workload().client.CoreV1().ConfigMaps(run.namespace).List(run.ctx, metav1.ListOptions{})
	run.must(err)
	for _, configMap := range delivered.Items {
		lines = append(lines, fmt.Sprint("delivered: ", configMap.Name, configMap.Data))
	}
	var edited corev1.ConfigMap
	if object, found := run.simulated.Object("configmaps", run.namespace, "edited"); found && object.Decode(&edited) == nil {
		lines = append(lines, fmt.Sprint("simulated: ", edited.Data))
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}
