package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/provider"
)

func TestLikeStockPools(t *testing.T) {
	withMachines := provider.Spec{WithMachines: true}
	for name, kind := range map[string]poolKind{
		"v1beta2":               plainPool,
		"v1beta2 with Machines": {provider.MachinePool, provider.Config, withMachines},
		"v1beta1":               {provider.OldMachinePool, provider.OldConfig, provider.Spec{}},
		"v1beta1 with Machines": {provider.OldMachinePool, provider.OldConfig, withMachines},
	} {
		t.Run(name, func(t *testing.T) {
			c := newComparison(t, kind.snapshot)
			running := func(count int) func(*world) {
				return func(w *world) {
					w.awaitRunning(workers)
					w.awaitNodes(count)
				}
			}
			c.step("create", func(w *world) {
				w.addPool(kind, 1, func(p *pool) {
					p.Spec.Template.Labels = data{"tier": "gold"}
					if w == c.tether {
						handOverPool(p)
					}
				})
			}, running(1))
			c.step("scale up", func(w *world) { w.scale("machinepools", 2) }, running(2))
			c.step("replace a Node", func(w *world) {
				w.editProvided(kind.infra, workers, func(infra *provider.Object) { infra.Spec.ProviderIDList = infra.Spec.ProviderIDList[1:] })
			}, func(w *world) {
				w.eventually(func() error { return gone(w.node(w.namespace + "-workers-1")) })
				running(2)(w)
			})
			c.step("change the bootstrap config and a label", func(w *world) {
				w.done(w.client.CreateProvided(w.ctx, kind.config, w.namespace, "next", provider.Spec{}))
				w.editPool(func(p *pool) {
					p.Spec.Template.Spec.Bootstrap.ConfigRef.Name = "next"
					p.Spec.Template.Labels = data{"other": "label"}
				})
			}, func(w *world) {
				w.awaitPool(workers, func(p *pool) error { return mentions(*p.Spec.Template.Spec.Bootstrap.DataSecretName, "next-data") })
				running(2)(w)
			})
			c.step("scale to zero", func(w *world) { w.scale("machinepools", 0) }, running(0))
			c.both(func(w *world) { w.deletePool(workers, metav1.DeletePropagationBackground) })
			c.both(func(w *world) {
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
