package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/provider"
)

func (kind poolKind) portrait(w *world) string {
	p := w.getPool(workers)
	w.remindStock(p)
	p.Status.Conditions, p.Status.ObservedGeneration = nil, p.Generation-p.Status.ObservedGeneration
	deprecatedWithoutWords(p.GetV1Beta1Conditions())
	objects := []metav1.Object{p}
	for _, node := range w.nodes() {
		for i, ref := range p.Status.NodeRefs {
			if ref.UID == node.UID {
				p.Status.NodeRefs[i].UID = "CURRENT"
			}
		}
		objects = append(objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Annotations: node.Annotations}, Spec: corev1.NodeSpec{
			Taints: slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key != clusterv1.NodeUninitializedTaint.Key }),
		}})
	}
	for _, each := range []provider.Kind{kind.infra, kind.config} {
		all, err := w.client.Provided(each).List(w.ctx, w.namespace, metav1.ListOptions{})
		w.must(err)
		for _, obj := range all {
			delete(obj.Annotations, "tether/pool-generation")
			objects = append(objects, obj)
		}
	}
	for _, machine := range w.machines() {
		machine.Status = clusterv1.MachineStatus{Conditions: withoutWords(machine.Status.Conditions)}
		// A Machine that is made before its Node is seen gets its version a generation later.
		for i := range machine.Status.Conditions {
			machine.Status.Conditions[i].ObservedGeneration = 0
		}
		objects = append(objects, &machine)
	}
	return w.sketch(objects...)
}

func TestLikeStockPools(t *testing.T) {
	withMachines := provider.Spec{WithMachines: true}
	for name, kind := range map[string]poolKind{
		"v1beta2":               plainPool,
		"v1beta2 with Machines": {provider.MachinePool, provider.Config, withMachines},
		"v1beta1":               {provider.OldMachinePool, provider.OldConfig, provider.Spec{}},
		"v1beta1 with Machines": {provider.OldMachinePool, provider.OldConfig, withMachines},
	} {
		t.Run(name, func(t *testing.T) {
			tw := newTwins(t, kind.portrait)
			running := func(count int) func(*world) {
				return func(w *world) {
					w.awaitRunning(workers)
					w.awaitNodes(count)
				}
			}
			tw.step("create", func(w *world) {
				w.addPool(kind, 1, func(p *pool) {
					if p.Spec.Template.Labels = (data{"tier": "gold"}); w == tw.tether {
						tethersPool(p)
					}
				})
			}, running(1))
			tw.step("scale up", func(w *world) { w.scale("machinepools", 2) }, running(2))
			tw.step("replace a Node", func(w *world) {
				w.editProvided(kind.infra, workers, func(infra *provider.Object) { infra.Spec.ProviderIDList = infra.Spec.ProviderIDList[1:] })
			}, func(w *world) {
				w.eventually(func() error { return gone(w.node(w.namespace + "-workers-1")) })
				running(2)(w)
			})
			tw.step("change the bootstrap config and a label", func(w *world) {
				w.done(w.client.CreateProvided(w.ctx, kind.config, w.namespace, "next", provider.Spec{}))
				w.editPool(func(p *pool) {
					p.Spec.Template.Spec.Bootstrap.ConfigRef.Name, p.Spec.Template.Labels = "next", data{"other": "label"}
				})
			}, func(w *world) {
				w.awaitPool(workers, func(p *pool) error { return mentions(*p.Spec.Template.Spec.Bootstrap.DataSecretName, "next-data") })
				running(2)(w)
			})
			tw.step("scale to zero", func(w *world) { w.scale("machinepools", 0) }, running(0))
			tw.both(func(w *world) { w.deletePool(workers, metav1.DeletePropagationBackground) })
			tw.both(func(w *world) {
				w.must(gone(w.provided(kind.infra, workers)))
				w.must(gone(w.provided(kind.config, "next")))
				w.eventually(func() error { return gone(w.provided(kind.config, workers)) })
				if left := w.machines(); len(left) > 0 {
					t.Errorf("Machines are left: %v", left)
				}
			})
		})
	}
}
