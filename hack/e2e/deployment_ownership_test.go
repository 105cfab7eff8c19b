package e2e

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestGuarantee4OwnerVersionsAndTheRevisionAreMendedTogether(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	w.addDeployment(1, handOverDeployment)
	w.awaitRolledOut(workers)
	w.editDeployment(template(heldTemplate))
	w.awaitSizes("1/1/1", "1/1/0")
	w.stop()
	w.machineCounter.Reset()
	sets := w.machineSets()
	for _, set := range sets {
		w.editMachineSet(set.Name, func(set *clusterv1.MachineSet) { set.OwnerReferences[0].APIVersion = oldVersion })
	}
	w.editProvided(provider.Machine.Template(), heldTemplate, func(t *provider.Object) { t.OwnerReferences[0].APIVersion = oldVersion })
	w.editDeployment(func(md *deployment) {
		md.OwnerReferences[0].APIVersion = oldVersion
		delete(md.Annotations, clusterv1.RevisionAnnotation)
	})

	w.start()
	w.eventually(func() error { return mentions(w.getDeployment(workers).Annotations[clusterv1.RevisionAnnotation], "2") })
	w.must(checkOwners("Cluster/real")(w.deployments().Get(w.ctx, workers)))
	w.must(checkOwners("Cluster/real")(w.provided(provider.Machine.Template(), heldTemplate)))
	for _, set := range sets {
		w.must(checkOwners("MachineDeployment/workers!")(w.client.MachineSets(w.namespace).Get(w.ctx, set.Name)))
	}
	w.expectCreatedAndDeleted(0, 0, 0)
	w.must(w.deployments().Delete(w.ctx, workers, metav1.DeleteOptions{}))
	w.awaitNoWorkers()
}

func TestGuarantee4ATemplateIsFollowedToItsNewVersion(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.start("--manage=all")
	kind := w.ownKind("Machine")
	w.addDeployment(1, func(md *deployment) { md.Spec.Template.Spec.InfrastructureRef = kind.Template().Reference("late") })
	w.awaitStalled(workers, "TemplateMissing", "CRD is not installed")
	w.must(w.InstallCRDs(w.ctx, kind.Template().Definition()))
	w.awaitStalled(workers, "MachineTemplate late does not exist")
	w.must(checkCondition(w.getDeployment(workers).Status.Conditions, clusterv1.ScalingUpCondition, metav1.ConditionTrue, "MachineTemplate"))
	w.done(w.client.CreateTemplate(w.ctx, kind, w.namespace, "late", provider.Spec{}))
	w.awaitSizes("1/0/0")

	upgraded := w.moveToV2(kind.Template())
	w.editProvided(upgraded, "late", func(template *provider.Object) { template.OwnerReferences = nil })
	w.eventually(func() error { return checkOwners("Cluster/real")(w.provided(upgraded, "late")) })
	w.expectCreatedAndDeleted(1, 0, 0)
}

func TestEachSetReturnsToItsOwnDeploymentAfterARestore(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	names := []string{"a", "b", "c"}
	for _, name := range names {
		w.addDeployment(1, handOverDeployment, named(name))
	}
	w.expectCreatedAndDeleted(3, 3, 0)
	for _, name := range names {
		w.awaitRolledOut(name)
	}
	w.stop()
	w.editAllMachineSets(func(set *clusterv1.MachineSet) { set.OwnerReferences = nil })
	w.start()
	for _, name := range names {
		w.awaitRolledOut(name)
		sets, err := w.client.SetsOf(w.ctx, w.getDeployment(name))
		w.must(err)
		w.must(mentions(sets[0].Name, name+"-"))
		w.must(checkOwners("MachineDeployment/"+name+"!")(&sets[0], nil))
	}
	w.expectCreatedAndDeleted(3, 3, 0)
}

func TestNothingIsMadeOrScaledWhileOwnershipIsInDoubt(t *testing.T) {
	w := withoutStock(t).withWorkers()
	link := w.throughProxy()
	w.start("--manage=all")
	w.addDeployment(1, named(workers))
	w.awaitSizes("1/0/0")
	set := w.machineSets()[0].Name
	w.stop()
	w.editMachineSet(set, func(set *clusterv1.MachineSet) {
		set.OwnerReferences = nil
		delete(set.Labels, clusterv1.MachineDeploymentNameLabel)
	})
	w.addDeployment(1, named("rival"))
	w.editDeployment(replicas(2))

	link.SetRule(func(r proxy.Request) (fault proxy.Fault) {
		if r.IsWrite() && r.Concerns(set) {
			fault.Code = http.StatusForbidden
		}
		return fault
	})
	w.start("--manage=all")
	w.awaitStalled(workers, "AmbiguousOwnership", set, "also selected by MachineDeployment rival")
	w.awaitStalled("rival", "also selected by MachineDeployment workers")
	w.must(w.deployments().Delete(w.ctx, "rival", metav1.DeleteOptions{}))
	w.awaitStalled(workers, "FailedAdopt")
	w.awaitEvent(corev1.EventTypeWarning, "FailedAdopt", "injected")

	link.SetRule(nil)
	w.awaitSizes("2/0/0")
	w.expectCreatedAndDeleted(1, 0, 0)
}

func TestALabelLeavesAfterAMove(t *testing.T) {
	for name, keepFields := range map[string]bool{"with its managed fields": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			source := withoutStock(t).withWorkers()
			source.start("--manage=all")
			source.addDeployment(1, templateLabel("tier", "gold"))
			source.awaitSizes("1/0/0")
			set := source.machineSets()[0]

			w := newWorld(t, bare).withWorkers()
			w.addDeployment(1, templateLabel("tier", "gold"))
			fields := []metav1.ManagedFieldsEntry{{}} // This clears them.
			if keepFields {
				fields = set.ManagedFields
			}
			set.ObjectMeta = metav1.ObjectMeta{Name: "moved", Labels: set.Labels, Annotations: set.Annotations}
			w.done(w.client.MachineSets(w.namespace).Create(w.ctx, &set))
			w.editMachineSet("moved", func(set *clusterv1.MachineSet) { set.ManagedFields = fields })
			w.start("--manage=all")
			w.eventually(func() error { return mentions(w.getDeployment(workers).Annotations[clusterv1.RevisionAnnotation], "1") })

			w.editDeployment(templateLabel("tier", ""))
			w.eventually(func() error {
				if set := w.machineSets()[0]; set.Labels["tier"]+set.Spec.Template.Labels["tier"] != "" {
					return fmt.Errorf("the label is stranded: %v", set.ManagedFields)
				}
				return nil
			})
			w.expectCreatedAndDeleted(1, 0, 0)
		})
	}
}

func TestADeploymentWaitsForItsCluster(t *testing.T) {
	w := withoutStock(t).withProvider()
	w.start("--manage=all")
	w.done(w.deployments().Create(w.ctx, lab.NewDeployment(workers, "late", firstTemplate, 1)))
	w.eventually(func() error { return mentions(w.log(), "Waiting for the Cluster") })
	if writes := w.writesSince(w.server, 0); len(writes) > 0 {
		t.Errorf("tether wrote %v", writes)
	}
	w.addCluster("late")
	w.eventually(func() error { return checkOwners("Cluster/late")(w.deployments().Get(w.ctx, workers)) })
}
