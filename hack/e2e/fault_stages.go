package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

// live takes add-ons, a MachineDeployment and a pool from creation to deletion.
// It returns a portrait of each settled point, and fails the test on any harm done on the way.
func (l *lifecycle) live() (portraits []string) {
	l.Helper()
	for _, stage := range []struct {
		name           string
		change, settle func()
	}{
		{"create", l.create, l.settle},
		{editStage, l.edit, l.settleEdit},
		{"restore", l.restoreElsewhere, l.settleRestore},
		{"delete", l.deleteAll, l.settleDeletion},
	} {
		l.Log(stage.name)
		l.stage.Store(&stage.name)
		stage.change()
		if l.trouble.during != nil {
			l.trouble.during(l)
		}
		stage.settle()
		if lost := l.lostEntries.Load(); lost > 0 {
			l.Errorf("%d entries of bindings were lost", lost)
		}
		portraits = append(portraits, stage.name+":\n"+l.portrait())
	}
	return portraits
}

const editStage = "edit"

// pruned is the name of the set that prunes, which must be unique on the shared workload cluster.
func (l *lifecycle) pruned() string { return l.namespace }

func (l *lifecycle) create() {
	l.watchBindings()
	l.addDeployment(2, tethers)
	l.addPool(plainPool, 2, tethersPool)
	l.writeSource("once", "apiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n", realConfigMap("once", "a: b"))
	l.addSet("once", applyOnce, "once")
	l.writeSource(l.pruned(), realConfigMap("edited", "a: old"), realConfigMap("dropped", "a: b"))
	l.addSetWith(l.pruned(), "prune=true", "rollout=50%", "after=once")
}

func (l *lifecycle) settle() {
	l.Helper()
	l.awaitRolledOut(workers)
	l.awaitSizes("2/2/2")
	l.awaitRunning(workers)
	l.eventually(func() error {
		result, err := l.tether.Run(l.ctx, "status", "-n", l.namespace)
		l.must(err)
		return mentions(squeezed(result.Stdout), " once 2 0 0 -", " "+l.pruned()+" 2 0 0 -")
	})
	l.awaitVerdict("once", metav1.ConditionTrue)
	l.awaitVerdict(l.pruned(), metav1.ConditionTrue)
	l.awaitNoFindings()
}

func (l *lifecycle) edit() {
	l.expectChurn(1, 2, 0)
	l.poolNodes = l.getPool(workers).Status.NodeRefs
	// From here on the source is recorded as applied, so these must never return.
	l.simulated.Delete("configmaps", l.namespace, "once")
	l.must(l.workload().client.CoreV1().ConfigMaps(l.namespace).Delete(l.ctx, "once", metav1.DeleteOptions{}))
	l.census.Reset()
	l.editDeployment(template(secondTemplate))
	l.editPool(func(p *pool) { p.Spec.Replicas = new(int32(1)) })
	l.writeSource(l.pruned(), realConfigMap("edited", "a: new"))
}

func (l *lifecycle) settleEdit() {
	l.Helper()
	l.settle()
	l.awaitNodes(3)
	l.expectChurn(1, 2, 2)
	l.expectBounds(3, 2)
	if left := l.getPool(workers).Status.NodeRefs; len(left) != 1 || !slices.Contains(l.poolNodes, left[0]) {
		l.Errorf("the pool had the Nodes %v, and has %v", l.poolNodes, left)
	}
	l.nodesBefore = l.nodeUIDs()
	l.expectDelivered()
}

func (l *lifecycle) expectDelivered() {
	l.Helper()
	l.awaitRealData("edited", data{"a": "new"})
	l.must(gone(l.realConfigMap("dropped")))
	if _, back := l.simulated.Object("configmaps", l.namespace, "once"); back || gone(l.realConfigMap("once")) != nil {
		l.Error("an ApplyOnce source was applied again")
	}
}

// restoreElsewhere moves the lifecycle to a second management cluster.
func (l *lifecycle) restoreElsewhere() {
	l.stopProvider()
	backup := l.backUp()
	l.stopReplicas()
	l.pauseCluster(realName, true)
	l.pauseCluster(l.simulated.Name(), true)
	l.world = newWorldIn(l.T, withStock, l.namespace).withProvider()
	l.startReplicas()
	l.watchBindings()
	l.restore(backup)
}

func (l *lifecycle) settleRestore() {
	l.Helper()
	l.settle()
	l.expectChurn(1, 2, 0)
	l.expectDelivered()
	if now := l.nodeUIDs(); !slices.Equal(now, l.nodesBefore) {
		l.Errorf("the Nodes were %v, and are %v", l.nodesBefore, now)
	}
}

func (l *lifecycle) deleteAll() {
	l.deleting.Store(true)
	l.must(l.sets().Delete(l.ctx, "once", metav1.DeleteOptions{}))
	l.must(l.sets().Delete(l.ctx, l.pruned(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	l.must(l.deployments().Delete(l.ctx, workers, metav1.DeleteOptions{}))
	l.must(l.pools().Delete(l.ctx, workers, metav1.DeleteOptions{}))
}

func (l *lifecycle) settleDeletion() {
	l.Helper()
	l.awaitNoWorkers()
	l.eventually(func() error { return gone(l.pools().Get(l.ctx, workers)) })
	l.awaitNodes(0)
	l.expectDelivered()
	l.deleteCluster(realName)
	l.deleteCluster(l.simulated.Name())
	l.eventually(func() error {
		// Nothing owns the lab's kubeconfigs, or a restored template that is not in use.
		left := slices.DeleteFunc(l.backUp(), func(obj saved) bool {
			return strings.HasSuffix(obj.GetName(), "-kubeconfig") || obj.GetKind() == provider.Machine.Template().Kind.Kind && obj.GetName() != secondTemplate
		})
		if len(left) > 0 {
			return fmt.Errorf("%s %s is left, with the finalizers %v", left[0].GetKind(), left[0].GetName(), left[0].GetFinalizers())
		}
		return nil
	})
}

func (l *lifecycle) nodeUIDs() (uids []string) {
	for _, node := range l.nodes() {
		uids = append(uids, string(node.UID))
	}
	return uids
}

// watchBindings counts the entries and records that go before their set does.
func (l *lifecycle) watchBindings() {
	api, err := kube.NewAPI(l.Config(plane.Admin), l.namespace)
	l.must(err)
	kube.NewCache(api, kube.Bindings, kube.CacheOptions[*addonsv1.ClusterResourceSetBinding]{}).OnChange(func(change kube.Change[*addonsv1.ClusterResourceSetBinding]) {
		if change.Old == nil || l.deleting.Load() {
			return
		}
		for _, entry := range change.Old.Spec.Bindings {
			if change.New == nil || !slices.ContainsFunc(change.New.Spec.Bindings, func(now addonsv1.ResourceSetBinding) bool {
				return now.ClusterResourceSetName == entry.ClusterResourceSetName && len(now.Resources) >= len(entry.Resources)
			}) {
				l.lostEntries.Add(1)
			}
		}
	})
	go api.Run(klog.NewContext(l.ctx, klog.Logger{}))
	l.must(api.WaitForCaches(l.ctx))
}

// portrayedKinds leaves out what only stock and the provider write, which "tether check" has looked over.
var portrayedKinds = []string{"MachineDeployment", "MachineSet", "Machine", "MachinePool", "ClusterResourceSet", "ClusterResourceSetBinding", "ConfigMap"}

// portrait is all that two lifecycles must agree on, without their names and times.
func (l *lifecycle) portrait() string {
	lines := []string{fmt.Sprint("Nodes: ", len(l.nodes()))}
	for _, obj := range l.backUp() {
		if !slices.Contains(portrayedKinds, obj.GetKind()) {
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
	delivered, err := l.workload().client.CoreV1().ConfigMaps(l.namespace).List(l.ctx, metav1.ListOptions{})
	l.must(err)
	for _, configMap := range delivered.Items {
		lines = append(lines, fmt.Sprint("delivered: ", configMap.Name, configMap.Data))
	}
	var edited corev1.ConfigMap
	if object, found := l.simulated.Object("configmaps", l.namespace, "edited"); found && object.Decode(&edited) == nil {
		lines = append(lines, fmt.Sprint("simulated: ", edited.Data))
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}
