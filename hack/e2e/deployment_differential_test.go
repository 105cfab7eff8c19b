package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestLikeStockScalingAndRolling(t *testing.T) {
	c := compareDeployments(t, 1)
	c.step("scale up", edit(replicas(2)), rolledOut)
	c.step("roll", edit(template(secondTemplate)), rolledOut)
	c.step("scale to zero", edit(replicas(0)), rolledOut)
	c.step("roll at zero", edit(func(md *deployment) { md.Spec.Template.Spec.FailureDomain = "east" }), rolledOut)
	c.tether.expectCreatedAndDeleted(2, 3, 4)
	c.stock.eventually(func() error {
		const component = "machinedeployment-controller"
		if stock, tether := c.stock.eventReasons(component), c.tether.eventReasons(component); !slices.Equal(stock, tether) || len(stock) < 3 {
			return fmt.Errorf("stock's Events are %v, and tether's %v", stock, tether)
		}
		return nil
	})
}

func TestLikeStockInPlaceChangesAndRollbacks(t *testing.T) {
	c := compareDeployments(t, 1)
	c.step("start a rollout", edit(template(heldTemplate)), sizes("1/1/1", "1/1/0"))
	c.step("add", edit(func(md *deployment) {
		md.Labels["own"], md.Annotations["team"] = "yes", "blue"
		md.Spec.Template.Labels["tier"], md.Spec.Template.Annotations = "gold", data{"note": "yes"}
		md.Spec.Deletion.Order, md.Spec.MachineNaming.Template = clusterv1.OldestMachineSetDeletionOrder, "m-{{ .random }}"
		machine := &md.Spec.Template.Spec
		machine.MinReadySeconds, machine.ReadinessGates = new(int32(0)), []clusterv1.MachineReadinessGate{{ConditionType: "NodeReady"}}
		machine.Deletion = clusterv1.MachineDeletionSpec{NodeDrainTimeoutSeconds: new(int32(1)), NodeVolumeDetachTimeoutSeconds: new(int32(2)), NodeDeletionTimeoutSeconds: new(int32(3))}
	}), sizes("1/1/1", "1/1/0"))
	c.step("remove", edit(func(md *deployment) {
		delete(md.Annotations, "team")
		delete(md.Spec.Template.Labels, "tier")
		md.Spec.Template.Annotations, md.Spec.Deletion.Order, md.Spec.MachineNaming.Template = nil, "", ""
		machine := &md.Spec.Template.Spec
		machine.MinReadySeconds, machine.ReadinessGates, machine.Deletion = nil, nil, clusterv1.MachineDeletionSpec{}
	}), sizes("1/1/1", "1/1/0"))
	c.step("roll back", edit(template(firstTemplate)), rolledOut)
	c.tether.expectCreatedAndDeleted(1, 1, 1)
}

func TestLikeStockWithSurgeAboveOne(t *testing.T) {
	c := compareDeployments(t, 3, limits("35%", "0"))
	c.step("roll", edit(template(heldTemplate)), sizes("3/3/3", "2/2/0"))
	c.step("one is available", (*world).provisionOneMachine, sizes("2/2/2", "3/3/1"))
	c.step("two are", (*world).provisionOneMachine, sizes("1/1/1", "3/3/2"))
	c.step("all are", (*world).provisionOneMachine, rolledOut)
	c.tether.expectMachineBounds(5, 3)
	c.tether.expectCreatedAndDeleted(1, 3, 3)
}

func TestLikeStockScalingMidRollout(t *testing.T) {
	c := compareDeployments(t, 3, limits("1", "1"))
	c.step("roll", edit(template(heldTemplate)), sizes("2/2/2", "2/2/0"))
	c.step("scale up", edit(replicas(4)), sizes("2/2/2", "3/3/0"))
	c.step("scale down", edit(replicas(2)), sizes("1/1/1", "2/2/0"))
}

func TestLikeStockABrokenTemplateIsNotDrainedInto(t *testing.T) {
	c := compareDeployments(t, 3)
	c.step("all Nodes fail", func(w *world) {
		for _, machine := range w.machines() {
			w.setNodeReady(machine.Status.NodeRef.Name, corev1.ConditionFalse)
		}
	}, sizes("3/3/0"))
	c.step("roll", edit(template(heldTemplate)), sizes("3/3/0", "1/1/0"))
	c.tether.expectCreatedAndDeleted(1, 1, 0)
	c.step("one is available", (*world).provisionOneMachine, sizes("2/2/0", "2/2/1"))
}

func TestLikeStockATerminatingMachineTakesUpRoom(t *testing.T) {
	c := compareDeployments(t, 3, limits("0", "1"))
	hold := func(held bool) func(*world) {
		return func(w *world) {
			for _, machine := range w.machines() {
				w.done(w.client.Machines(w.namespace).Update(w.ctx, machine.Name, func(machine *clusterv1.Machine) {
					if machine.Finalizers = slices.DeleteFunc(machine.Finalizers, func(f string) bool { return f == "example.com/hold" }); held {
						machine.Finalizers = append(machine.Finalizers, "example.com/hold")
					}
				}))
			}
		}
	}
	c.both(hold(true))
	c.both(edit(template(secondTemplate)))
	c.both(func(w *world) {
		w.eventually(func() error {
			if !slices.ContainsFunc(w.machines(), func(m clusterv1.Machine) bool { return len(m.Finalizers) == 1 }) {
				return fmt.Errorf("no Machine waits for the finalizer alone: %+v", w.machineCounter.Counts())
			}
			return nil
		})
	})
	c.step("the first is held", func(*world) {}, sizes("2/3/2", "0/0/0"))
	c.step("let go", hold(false), rolledOut)
	c.tether.expectMachineBounds(3, 2)
}

func TestLikeStockOnDelete(t *testing.T) {
	c := compareDeployments(t, 3, func(md *deployment) { md.Spec.Rollout.Strategy.Type = clusterv1.OnDeleteMachineDeploymentStrategyType })
	deleteOld := func(w *world) {
		at := slices.IndexFunc(w.machines(), func(m clusterv1.Machine) bool { return metav1.IsControlledBy(&m, &w.machineSets()[0]) })
		w.must(w.client.Machines(w.namespace).Delete(w.ctx, w.machines()[at].Name, metav1.DeleteOptions{}))
	}
	c.step("change the template", edit(template(secondTemplate)), sizes("3/3/3", "0/0/0"))
	c.step("delete a Machine", deleteOld, sizes("2/2/2", "1/1/1"))
	c.step("scale down", edit(replicas(2)), sizes("1/1/1", "1/1/1"))
	c.step("delete the last", deleteOld, rolledOut)
	c.tether.expectCreatedAndDeleted(1, 2, 3)
}

func TestLikeStockPausedMidRollout(t *testing.T) {
	c := compareDeployments(t, 2)
	c.step("roll", edit(template(heldTemplate)), sizes("2/2/2", "1/1/0"))
	c.step("pause", edit(func(md *deployment) { md.Spec.Paused = new(true) }), sizes("2/2/2", "1/1/0"))
	c.step("one is available", (*world).provisionOneMachine, sizes("2/2/2", "1/1/1"))
	c.step("scale up", edit(replicas(3)), sizes("3/3/3", "1/1/1"))
	c.step("scale down", edit(replicas(2)), sizes("2/2/2", "1/1/1"))
	c.step("resume", edit(func(md *deployment) { md.Spec.Paused = nil }), sizes("1/1/1", "2/2/1"))
}

func TestLikeStockRolloutAfter(t *testing.T) {
	c := compareDeployments(t, 1)
	// It must be in a later second than the sets were made in, and reached, since stock sets no timer.
	after := c.tether.machineSets()[0].CreationTimestamp.Add(time.Second)
	if other := c.stock.machineSets()[0].CreationTimestamp.Add(time.Second); other.After(after) {
		after = other
	}
	c.stock.eventually(func() error { return checkReached(after) })
	c.step("roll", edit(func(md *deployment) { md.Spec.Rollout.After = metav1.NewTime(after) }), func(w *world) {
		w.expectCreatedAndDeleted(1, 1, 1)
		rolledOut(w)
	})
}

func checkReached(moment time.Time) error {
	if time.Now().Before(moment) {
		return fmt.Errorf("it is not yet %s", moment)
	}
	return nil
}

func TestLikeStockAdoptingAndDeleting(t *testing.T) {
	c := compareDeployments(t, 1)
	c.step("strip the owner", func(w *world) {
		w.editMachineSet(w.machineSets()[0].Name, func(set *clusterv1.MachineSet) { set.OwnerReferences = nil })
	}, rolledOut)
	c.tether.awaitEvent(corev1.EventTypeNormal, "SuccessfulAdopt")
	c.tether.expectCreatedAndDeleted(0, 0, 0)
	c.both(func(w *world) { w.must(w.deployments().Delete(w.ctx, workers, metav1.DeleteOptions{})) })
	c.both((*world).awaitNoWorkers)
}
