package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
)

func TestADeploymentChangesHandsMidRollout(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	w.addDeployment(1, templateLabel("by", "stock"))
	w.awaitRolledOut(workers)
	w.handOver(0, data{workers: "taken"}, "take", "--cluster", realName)
	w.scale("machinedeployments", 3)
	w.awaitRolledOut(workers)
	w.machineCounter.Reset()

	w.editDeployment(template(heldTemplate), templateLabel("by", ""), templateLabel("also", "tether"))
	w.awaitSizes("3/3/3", "1/1/0")
	w.awaitMachineLabel("by", "")
	w.handOver(0, data{workers: "released"}, "release", "md", workers)
	w.editDeployment(templateLabel("also", ""))
	w.provisionOneMachine()
	w.awaitSizes("2/2/2", "2/2/1")
	w.awaitMachineLabel("also", "")
	w.handOver(0, data{workers: "taken"}, "take", "md", workers)
	w.provisionOneMachine()
	w.provisionOneMachine()
	w.awaitRolledOut(workers)
	w.expectCreatedAndDeleted(1, 3, 3)
	w.expectMachineBounds(4, 3)

	w.must(w.deployments().Delete(w.ctx, workers, metav1.DeleteOptions{}))
	w.awaitNoWorkers()
}

func TestASettledDeploymentCostsNoWrites(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.addDeployment(1, func(md *deployment) {
		md.Spec.Template.Spec.ReadinessGates = []clusterv1.MachineReadinessGate{{ConditionType: "NodeReady"}}
	})
	w.awaitRolledOut(workers)
	w.editMachineSet(w.machineSets()[0].Name, func(set *clusterv1.MachineSet) {
		set.Labels["added"], set.Spec.Template.Spec.MinReadySeconds = "by-hand", new(int32(0))
	})
	w.start(resyncOften)
	w.editDeployment(handOverDeployment, func(md *deployment) { md.Spec.Paused = new(false) })
	w.awaitRolledOut(workers)
	w.awaitSyncs(deploymentQueue, 3)
	if writes := w.writesSince(w.server, 0); slices.ContainsFunc(writes, func(r plane.Request) bool { return r.Subresource != "status" }) {
		t.Errorf("taking over wrote %v", writes)
	}

	written := len(w.writesSince(w.server, 0))
	w.stop()
	w.start(resyncOften)
	w.awaitSyncs(deploymentQueue, 3)
	if writes := w.writesSince(w.server, written); len(writes) > 0 {
		t.Errorf("tether wrote %v", writes)
	}
}

func TestAClusterClassDeploymentChangesHandsThroughItsTopology(t *testing.T) {
	w := besideStock(t).withProvider()
	w.start()
	handedOver := data{clusterv1.PausedAnnotation: "tether"}
	name := w.addClassDeployment(handedOver)
	awaitPaused := func(status metav1.ConditionStatus) {
		w.eventually(func() error {
			return checkCondition(w.getDeployment(name).Status.Conditions, clusterv1.PausedCondition, status)
		})
	}
	w.must(mentions(w.handOver(1, data{name: "refused"}, "release", "--all"), "capi-topology", "would pause the Machines"))
	w.editTopology(func(md *clusterv1.MachineDeploymentTopology) { md.Replicas = new(int32(2)) })
	w.expectCreatedAndDeleted(1, 2, 0)
	w.awaitRolledOut(name)
	w.machineCounter.Reset()

	// A change to the class's template makes the topology roll to a new copy of it.
	templates := w.client.Provided(provider.Machine.Template())
	class, err := templates.Get(w.ctx, w.key(lab.ClassName))
	w.must(err)
	w.done(templates.Edit(w.ctx, class, func(t *provider.Object) { t.Spec.Template = &provider.Template{Spec: provider.Spec{Held: true}} }))
	w.editTopology(func(md *clusterv1.MachineDeploymentTopology) { md.Metadata.Labels = data{"nudge": "1"} })
	w.expectCreatedAndDeleted(1, 1, 0)
	w.editTopology(func(md *clusterv1.MachineDeploymentTopology) { md.Metadata.Annotations = nil })
	awaitPaused(metav1.ConditionFalse)
	w.provisionOneMachine()
	w.expectCreatedAndDeleted(1, 2, 1)
	w.editTopology(func(md *clusterv1.MachineDeploymentTopology) { md.Metadata.Annotations = handedOver })
	awaitPaused(metav1.ConditionTrue)
	w.provisionOneMachine()
	w.awaitRolledOut(name)
	w.expectMachineBounds(3, 2)

	w.deleteCluster(realName)
	w.awaitNoWorkers()
	w.expectCreatedAndDeleted(1, 2, 4)
}

func TestManageAllRunsADeploymentBesideTheCompanion(t *testing.T) {
	w := besideCompanion(t).withWorkers()
	w.start("--manage=all")
	w.addDeployment(1)
	w.awaitRolledOut(workers)
	w.scale("machinedeployments", 2)
	w.awaitRolledOut(workers)
	w.machineCounter.Reset()
	w.editDeployment(template(secondTemplate))
	w.awaitRolledOut(workers)
	w.expectCreatedAndDeleted(1, 2, 2)
	w.expectMachineBounds(3, 2)

	w.pauseCluster(realName, true)
	awaitPaused := func(status metav1.ConditionStatus, parts ...string) {
		w.eventually(func() error {
			return checkCondition(w.getDeployment(workers).Status.Conditions, clusterv1.PausedCondition, status, parts...)
		})
	}
	awaitPaused(metav1.ConditionTrue, "Cluster spec.paused is set to true")
	w.must(w.deployments().Delete(w.ctx, workers, metav1.DeleteOptions{}))
	w.eventually(func() error {
		if md := w.getDeployment(workers); meta.FindStatusCondition(md.Status.Conditions, clusterv1.PausedCondition).ObservedGeneration != md.Generation {
			return fmt.Errorf("tether has not seen generation %d", md.Generation)
		}
		return nil
	})
	if w.machineSets()[0].DeletionTimestamp != nil {
		t.Error("a set of a paused Cluster was deleted")
	}
	w.pauseCluster(realName, false)
	w.awaitNoWorkers()
}

func TestManageAllRunsAClusterClassBesideTheCompanion(t *testing.T) {
	w := besideCompanion(t).withProvider()
	w.start("--manage=all")
	name := w.addClassDeployment(nil)
	w.editTopology(func(md *clusterv1.MachineDeploymentTopology) { md.FailureDomain = "east" })
	w.expectCreatedAndDeleted(2, 2, 1)
	w.awaitRolledOut(name)
	w.deleteCluster(realName)
	w.awaitNoWorkers()
}

func TestAPausedRolloutScalesAndKeepsItsRevision(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	w.addDeployment(1, handOverDeployment)
	w.awaitRolledOut(workers)
	w.editDeployment(func(md *deployment) { md.Spec.Paused, md.Spec.Template.Spec.Version = new(true), "v1.34.1" })
	w.editDeployment(replicas(2))
	w.awaitSizes("2/2/2")
	w.eventually(func() error {
		return checkCondition(w.getDeployment(workers).Status.Conditions, clusterv1.AvailableCondition, metav1.ConditionTrue)
	})
	if revision := w.getDeployment(workers).Annotations[clusterv1.RevisionAnnotation]; revision != "1" {
		t.Errorf("the revision is %q", revision)
	}
	w.expectCreatedAndDeleted(1, 2, 0)
	w.editDeployment(func(md *deployment) { md.Spec.Paused = nil })
	w.awaitRolledOut(workers)
	w.expectCreatedAndDeleted(2, 4, 2)
}

func TestRolloutAfterFiresByItself(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.start("--manage=all")
	w.addDeployment(0)
	w.awaitSizes("0/0/0")
	after := metav1.NewTime(time.Now().Add(3 * time.Second).Truncate(time.Second))
	w.editDeployment(func(md *deployment) { md.Spec.Rollout.After = after })
	w.awaitEvent(corev1.EventTypeNormal, "SuccessfulCreate", "spec.rollout.after was reached")
	if sets := w.machineSets(); len(sets) != 2 || sets[1].CreationTimestamp.Before(&after) {
		t.Errorf("for %s, got %v", after, sets)
	}
}

func TestDeletionHonoursItsPropagation(t *testing.T) {
	for _, test := range []struct {
		name        string
		propagation metav1.DeletionPropagation
		whileDown   bool
	}{
		{"foreground", metav1.DeletePropagationForeground, false},
		{"orphan", metav1.DeletePropagationOrphan, false},
		{"orphan while tether is down", metav1.DeletePropagationOrphan, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := besideStock(t).withWorkers()
			w.start()
			w.addDeployment(1, handOverDeployment)
			w.awaitRolledOut(workers)
			if test.whileDown {
				w.stop()
			}
			w.must(w.deployments().Delete(w.ctx, workers, metav1.DeleteOptions{PropagationPolicy: &test.propagation}))
			if test.whileDown {
				w.eventually(func() error {
					if finalizers := w.getDeployment(workers).Finalizers; len(finalizers) > 1 {
						return fmt.Errorf("the finalizers are %v", finalizers)
					}
					return nil
				})
				w.start()
			}
			w.eventually(func() error { return gone(w.deployments().Get(w.ctx, workers)) })
			if test.propagation == metav1.DeletePropagationForeground {
				if left := w.machines(); len(left) > 0 {
					t.Errorf("%s outlived its MachineDeployment", left[0].Name)
				}
				return
			}
			w.addDeployment(1, handOverDeployment)
			w.awaitRolledOut(workers)
			w.expectCreatedAndDeleted(1, 1, 0)
		})
	}
}
