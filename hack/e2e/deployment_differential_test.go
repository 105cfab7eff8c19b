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
	tw := deploymentTwins(t, 1)
	tw.step("scale up", edit(replicas(2)), rolledOut)
	tw.step("roll", edit(template(secondTemplate)), rolledOut)
	tw.step("scale to zero", edit(replicas(0)), rolledOut)
	tw.step("roll at zero", edit(func(md *deployment) { md.Spec.Template.Spec.FailureDomain = "east" }), rolledOut)
	tw.tether.expectChurn(2, 3, 4)
	tw.stock.eventually(func() error {
		const component = "machinedeployment-controller"
		if stock, tether := tw.stock.eventReasons(component), tw.tether.eventReasons(component); !slices.Equal(stock, tether) || len(stock) < 3 {
			return fmt.Errorf("stock's Events are %v, and tether's %v", stock, tether)
		}
		return nil
	})
}

func TestLikeStockInPlaceChangesAndRollbacks(t *testing.T) {
	tw := deploymentTwins(t, 1)
	tw.step("start a rollout", edit(template(heldTemplate)), sizes("1/1/1", "1/1/0"))
	tw.step("add", edit(func(md *deployment) {
		md.Labels["own"], md.Annotations["team"] = "yes", "blue"
		md.Spec.Template.Labels["tier"], md.Spec.Template.Annotations = "gold", data{"note": "yes"}
		md.Spec.Deletion.Order, md.Spec.MachineNaming.Template = clusterv1.OldestMachineSetDeletionOrder, "m-{{ .random }}"
		machine := &md.Spec.Template.Spec
		machine.MinReadySeconds, machine.ReadinessGates = new(int32(0)), []clusterv1.MachineReadinessGate{{ConditionType: "NodeReady"}}
		machine.Deletion = clusterv1.MachineDeletionSpec{NodeDrainTimeoutSeconds: new(int32(1)), NodeVolumeDetachTimeoutSeconds: new(int32(2)), NodeDeletionTimeoutSeconds: new(int32(3))}
	}), sizes("1/1/1", "1/1/0"))
	tw.step("remove", edit(func(md *deployment) {
		delete(md.Annotations, "team")
		delete(md.Spec.Template.Labels, "tier")
		md.Spec.Template.Annotations, md.Spec.Deletion.Order, md.Spec.MachineNaming.Template = nil, "", ""
		machine := &md.Spec.Template.Spec
		machine.MinReadySeconds, machine.ReadinessGates, machine.Deletion = nil, nil, clusterv1.MachineDeletionSpec{}
	}), sizes("1/1/1", "1/1/0"))
	tw.step("roll back", edit(template(firstTemplate)), rolledOut)
	tw.tether.expectChurn(1, 1, 1)
}

func TestLikeStockWithSurgeAboveOne(t *testing.T) {
	tw := deploymentTwins(t, 3, limits("35%", "0"))
	tw.step("roll", edit(template(heldTemplate)), sizes("3/3/3", "2/2/0"))
	tw.step("one is available", (*world).launchOne, sizes("2/2/2", "3/3/1"))
	tw.step("two are", (*world).launchOne, sizes("1/1/1", "3/3/2"))
	tw.step("all are", (*world).launchOne, rolledOut)
	tw.tether.expectBounds(5, 3)
	tw.tether.expectChurn(1, 3, 3)
}

func TestLikeStockScalingMidRollout(t *testing.T) {
	tw := deploymentTwins(t, 3, limits("1", "1"))
	tw.step("roll", edit(template(heldTemplate)), sizes("2/2/2", "2/2/0"))
	tw.step("scale up", edit(replicas(4)), sizes("2/2/2", "3/3/0"))
	tw.step("scale down", edit(replicas(2)), sizes("1/1/1", "2/2/0"))
}

func TestLikeStockABrokenTemplateIsNotDrainedInto(t *testing.T) {
	tw := deploymentTwins(t, 3)
	tw.step("all Nodes fail", func(w *world) {
		for _, machine := range w.machines() {
			w.setNodeReady(machine.Status.NodeRef.Name, corev1.ConditionFalse)
		}
	}, sizes("3/3/0"))
	tw.step("roll", edit(template(heldTemplate)), sizes("3/3/0", "1/1/0"))
	tw.tether.expectChurn(1, 1, 0)
	tw.step("one is available", (*world).launchOne, sizes("2/2/0", "2/2/1"))
}

func TestLikeStockATerminatingMachineTakesUpRoom(t *testing.T) {
	tw := deploymentTwins(t, 3, limits("0", "1"))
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
	tw.both(hold(true))
	tw.both(edit(template(secondTemplate)))
	tw.both(func(w *world) {
		w.eventually(func() error {
			if !slices.ContainsFunc(w.machines(), func(m clusterv1.Machine) bool { return len(m.Finalizers) == 1 }) {
				return fmt.Errorf("no Machine waits for the finalizer alone: %+v", w.census.Tally())
			}
			return nil
		})
	})
	tw.step("the first is held", func(*world) {}, sizes("2/3/2", "0/0/0"))
	tw.step("let go", hold(false), rolledOut)
	tw.tether.expectBounds(3, 2)
}

func TestLikeStockOnDelete(t *testing.T) {
	tw := deploymentTwins(t, 3, func(md *deployment) { md.Spec.Rollout.Strategy.Type = clusterv1.OnDeleteMachineDeploymentStrategyType })
	deleteOld := func(w *world) {
		at := slices.IndexFunc(w.machines(), func(m clusterv1.Machine) bool { return metav1.IsControlledBy(&m, &w.machineSets()[0]) })
		w.must(w.client.Machines(w.namespace).Delete(w.ctx, w.machines()[at].Name, metav1.DeleteOptions{}))
	}
	tw.step("change the template", edit(template(secondTemplate)), sizes("3/3/3", "0/0/0"))
	tw.step("delete a Machine", deleteOld, sizes("2/2/2", "1/1/1"))
	tw.step("scale down", edit(replicas(2)), sizes("1/1/1", "1/1/1"))
	tw.step("delete the last", deleteOld, rolledOut)
	tw.tether.expectChurn(1, 2, 3)
}

func TestLikeStockPausedMidRollout(t *testing.T) {
	tw := deploymentTwins(t, 2)
	tw.step("roll", edit(template(heldTemplate)), sizes("2/2/2", "1/1/0"))
	tw.step("pause", edit(func(md *deployment) { md.Spec.Paused = new(true) }), sizes("2/2/2", "1/1/0"))
	tw.step("one is available", (*world).launchOne, sizes("2/2/2", "1/1/1"))
	tw.step("scale up", edit(replicas(3)), sizes("3/3/3", "1/1/1"))
	tw.step("scale down", edit(replicas(2)), sizes("2/2/2", "1/1/1"))
	tw.step("resume", edit(func(md *deployment) { md.Spec.Paused = nil }), sizes("1/1/1", "2/2/1"))
}

func TestLikeStockRolloutAfter(t *testing.T) {
	tw := deploymentTwins(t, 1)
	// It must be in a later second than the sets were made in, and reached, since stock sets no timer.
	after := tw.tether.machineSets()[0].CreationTimestamp.Add(time.Second)
	if other := tw.stock.machineSets()[0].CreationTimestamp.Add(time.Second); other.After(after) {
		after = other
	}
	tw.stock.eventually(func() error { return checkReached(after) })
	tw.step("roll", edit(func(md *deployment) { md.Spec.Rollout.After = metav1.NewTime(after) }), func(w *world) {
		w.expectChurn(1, 1, 1)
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
	tw := deploymentTwins(t, 1)
	tw.step("strip the owner", func(w *world) {
		w.editMachineSet(w.machineSets()[0].Name, func(set *clusterv1.MachineSet) { set.OwnerReferences = nil })
	}, rolledOut)
	tw.tether.awaitEvent(corev1.EventTypeNormal, "SuccessfulAdopt")
	tw.tether.expectChurn(0, 0, 0)
	tw.both(func(w *world) { w.must(w.deployments().Delete(w.ctx, workers, metav1.DeleteOptions{})) })
	tw.both((*world).awaitNoWorkers)
}
