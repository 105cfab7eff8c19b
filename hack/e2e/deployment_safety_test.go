package e2e

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/proxy"
	"github.com/tether/tether/kube"
)

func TestOneSetPerRolloutWhateverGoesWrong(t *testing.T) {
	for name, fault := range map[string]func(*world) proxy.Fault{
		"a stale cache": func(*world) proxy.Fault { return proxy.Fault{} },
		"a lost reply":  func(*world) proxy.Fault { return proxy.Fault{LoseReply: true} },
		"a crash":       func(w *world) proxy.Fault { return proxy.Fault{After: w.manager.Kill} },
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t).withWorkers()
			link := w.throughProxy()
			w.start("--manage=all", resyncOften)
			release := link.HoldWatch("machinesets")
			var struck atomic.Bool
			fault := fault(w)
			link.SetRule(func(r proxy.Request) proxy.Fault {
				if r.IsWrite() && r.Concerns("machinesets") && !struck.Swap(true) {
					return fault
				}
				return proxy.Fault{}
			})
			w.addDeployment(2)
			w.awaitSizes("2/0/0")
			if fault.After != nil {
				w.expectExit(-1)
				release()
				w.start("--manage=all", resyncOften)
			}
			w.awaitSyncs(deploymentQueue, 4)
			w.expectCreatedAndDeleted(1, 0, 0)
		})
	}
}

func TestOneSetPerRolloutWithTwoLeaders(t *testing.T) {
	w := withoutStock(t).withWorkers()
	link := w.throughProxy()
	w.start("--manage=all")
	w.addDeployment(2)
	w.awaitSizes("2/0/0")
	w.start("--manage=all")

	// Neither create is passed on until both leaders have sent theirs.
	var arrived atomic.Int32
	both := make(chan struct{})
	meet := sync.OnceFunc(func() { close(both) })
	first := w.machineSets()[0].Name
	link.SetRule(func(r proxy.Request) (fault proxy.Fault) {
		if r.IsWrite() && r.Concerns("machinesets") && !r.Concerns(first) {
			fault.Before = func() {
				if arrived.Add(1) == 2 {
					meet()
				}
				<-both
			}
		}
		return fault
	})
	t.Cleanup(meet)
	w.editDeployment(template(secondTemplate))
	w.awaitRevision("2")
	w.eventually(func() error {
		return mentions(fmt.Sprint(slices.DeleteFunc(w.writesSince(w.server, 0), func(r plane.Request) bool { return r.Resource != "machinesets" || r.Name == first })), ": 201", ": 409")
	})
	w.expectCreatedAndDeleted(2, 0, 0)
}

func TestAStaleSpecCostsNoMachine(t *testing.T) {
	w := withoutStock(t).withWorkers()
	link := w.throughProxy()
	w.start("--manage=all")
	w.addDeployment(1)
	w.awaitSizes("1/0/0")
	set := w.machineSets()[0].Name

	// Another leader has followed a change that this one has not heard of.
	w.eventually(func() error { return mentions(w.getDeployment(workers).Status.Phase, "ScalingUp") })
	link.HoldWatch("machinedeployments")
	w.editDeployment(replicas(5))
	w.editMachineSet(set, func(set *clusterv1.MachineSet) { set.Spec.Replicas = new(int32(5)) })
	w.eventually(func() error {
		return mentions(w.machineSets()[0].Annotations[clusterv1.DesiredReplicasAnnotation], "5")
	})
	if generation := w.machineSets()[0].Generation; generation != 2 {
		t.Errorf("the set was scaled back meanwhile: it is at generation %d", generation)
	}
}

func TestNoSetIsMadeUntilStockHasLetGo(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.start(resyncOften)
	w.addDeployment(1, handOverDeployment)
	w.awaitSyncs(deploymentQueue, 3)
	w.expectCreatedAndDeleted(0, 0, 0)
	w.done(w.deployments().UpdateStatus(w.ctx, workers, func(md *deployment) {
		md.Status.Conditions = []metav1.Condition{{
			Type: "Paused", Status: "True", Reason: "Paused", LastTransitionTime: metav1.Now(),
			Message: "MachineDeployment has the cluster.x-k8s.io/paused annotation",
		}}
	}))
	w.awaitSizes("1/0/0")

	// No stock manager has seen that set, so one that started now could make another.
	w.handOver(1, data{workers: "pending"}, "release", "--all", "--timeout=1s")
}

func TestAnInvalidSpecChangesNoSet(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.start("--manage=all")
	w.addDeployment(0, func(md *deployment) { md.Spec.Replicas = nil })
	w.awaitSizes("1/0/0")
	valid, before := w.getDeployment(workers).Spec, w.machineSets()[0]
	for cause, spoil := range map[string]func(*deployment){
		"spec.replicas is not set": func(md *deployment) { md.Spec.Replicas = nil },
		"both 0":                   limits("0", "0"),
		`maxSurge is "lots"`:       limits("lots", "0"),
		"does not match":           func(md *deployment) { md.Spec.Selector.MatchLabels = data{"other": "label"} },
	} {
		w.editDeployment(func(md *deployment) { md.Spec = *valid.DeepCopy() }, replicas(3), template(secondTemplate), spoil)
		w.awaitStalled(workers, "InvalidSpec", cause)
	}
	if after := w.machineSets(); len(after) != 1 || after[0].ResourceVersion != before.ResourceVersion {
		t.Errorf("the sets changed to %v", after)
	}
	w.editDeployment(func(md *deployment) { md.Spec = valid }, replicas(2))
	w.awaitSizes("2/0/0")
	w.eventually(func() error {
		if checkCondition(w.getDeployment(workers).Status.Conditions, "Stalled", metav1.ConditionTrue) == nil {
			return errors.New("it is still stalled")
		}
		return nil
	})
}

func TestAnInPlaceUpdateIsLeftToStock(t *testing.T) {
	w := withoutStock(t).withPendingRollout()
	w.editMachineSet(w.machineSets()[0].Name, func(set *clusterv1.MachineSet) {
		set.Annotations["in-place-updates.internal.cluster.x-k8s.io/move-machines-to-machineset"] = "next"
	})
	w.expectUntouched("in-place update")
}

func TestARolloutThatStockCouldDoInPlaceIsLeftToIt(t *testing.T) {
	w := withoutStock(t).withPendingRollout()
	extensions := kube.NewClient(w.client.API, kube.ResourceOf(runtimev1.GroupVersion.WithKind("ExtensionConfig"), "extensionconfigs", &runtimev1.ExtensionConfig{}))
	extension, err := extensions.Create(w.ctx, &runtimev1.ExtensionConfig{
		ObjectMeta: metav1.ObjectMeta{Name: w.namespace},
		Spec: runtimev1.ExtensionConfigSpec{
			ClientConfig:      runtimev1.ClientConfig{URL: "https://extension.test"},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: data{corev1.LabelMetadataName: w.namespace}},
		},
	})
	w.must(err)
	w.done(extensions.Edit(w.ctx, extension, func(e *runtimev1.ExtensionConfig) {
		e.Status.Handlers = []runtimev1.ExtensionHandler{{Name: "update", RequestHook: runtimev1.GroupVersionHook{APIVersion: "hooks/v1alpha1", Hook: "CanUpdateMachineSet"}}}
	}, "status"))
	w.expectUntouched("ExtensionConfig " + w.namespace)

	// Without the gate, stock would replace the Machines too.
	w.restart("--manage=all", "--feature-gates=InPlaceUpdates=false")
	w.eventually(func() error {
		if count := len(w.machineSets()); count != 2 {
			return fmt.Errorf("there are %d MachineSets, want an old and a new one", count)
		}
		return nil
	})
}

// This test runs alone, since changing the CRD ends everyone's watches.
func TestFieldsFromANewerAPIAreLeftToStock(t *testing.T) {
	w := newWorld(t, bare).withPendingRollout()
	w.must(w.EditCRD(w.ctx, "machinedeployments.cluster.x-k8s.io", func(crd *apiextensionsv1.CustomResourceDefinition) {
		current := crd.Spec.Versions[len(crd.Spec.Versions)-1].Schema.OpenAPIV3Schema
		current.Properties["spec"].Properties["template"].Properties["spec"].Properties["accelerator"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	}))
	w.eventually(func() error {
		return w.client.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath("/apis", clusterv1.GroupVersion.String()).
			Namespace(w.namespace).Resource("machinedeployments").Name(workers).Param("fieldValidation", "Strict").
			Body([]byte(`{"spec":{"template":{"spec":{"accelerator":"gpu"}}}}`)).Do(w.ctx).Error()
	})
	w.expectUntouched("spec.template.spec.accelerator")
}

func TestTheAutoscalersDeploymentIsTakenOnlyByForce(t *testing.T) {
	w := besideStock(t).withWorkers()
	w.start()
	w.addDeployment(0, func(md *deployment) {
		md.Annotations = data{clusterv1.AutoscalerMinSizeAnnotation: "0", clusterv1.AutoscalerMaxSizeAnnotation: "5"}
	})
	w.must(mentions(w.handOver(1, data{workers: "refused"}, "take", "--all"), "cluster-autoscaler", "--force"))
	w.handOver(0, data{workers: "taken"}, "take", "--all", "--force")
	w.awaitEvent(corev1.EventTypeWarning, "AutoscalerIgnores")
}
