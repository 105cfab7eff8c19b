package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestGuarantee7APoolOrphanedDuringARelistKeepsItsObjects(t *testing.T) {
	for name, restored := range map[string]bool{"running": false, "restored without its status": true} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			link := w.throughProxy()
			w.withPool()

			// The watch expires, and the list that follows is held up.
			held, release := context.WithCancel(w.ctx)
			defer release()
			var relisting atomic.Bool
			link.SetRule(func(request proxy.Request) proxy.Fault {
				if request.Method != http.MethodGet || !request.Concerns("machinepools") {
					return proxy.Fault{}
				}
				if !request.Concerns(workers) {
					relisting.Store(true)
				}
				return proxy.Fault{Before: func() { <-held.Done() }}
			})
			link.ExpireWatches()
			w.eventually(func() error {
				if !relisting.Load() {
					return fmt.Errorf("tether has not asked for the pools of %s again", w.namespace)
				}
				return nil
			})

			if restored {
				w.kubectl("", "-n", w.namespace, "patch", "machinepool", workers, "--subresource=status", "--type=merge", "-p", `{"status":null}`)
			}
			w.must(w.pools().Delete(w.ctx, workers, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
			w.awaitPool(workers, func(p *pool) error {
				if slices.Contains(p.Finalizers, metav1.FinalizerOrphanDependents) {
					return fmt.Errorf("the garbage collector has not orphaned the objects of %s", p.Name)
				}
				return nil
			})
			release()

			w.eventually(func() error { return gone(w.pools().Get(w.ctx, workers)) })
			w.must(checkOwners()(w.provided(provider.MachinePool, workers)))
			w.must(checkOwners()(w.provided(provider.Config, workers)))
			w.awaitNodes(1)
			w.awaitEvent(corev1.EventTypeWarning, "NotDeleted", "LabMachinePool workers", "--cascade=orphan")
		})
	}
}

func TestGuarantee7HowAPoolWasDeletedIsRecordedBeforeItsObjectsAre(t *testing.T) {
	w := withoutStock(t)
	link := w.throughProxy()
	w.withPool()
	var deleteRefused atomic.Bool
	link.SetRule(func(request proxy.Request) proxy.Fault {
		if request.Method != http.MethodDelete {
			return proxy.Fault{}
		}
		deleteRefused.Store(true)
		return proxy.Fault{Code: http.StatusInternalServerError}
	})
	w.must(w.pools().Delete(w.ctx, workers, metav1.DeleteOptions{}))
	w.eventually(func() error {
		if !deleteRefused.Load() {
			return fmt.Errorf("tether has not tried to delete the objects of %s", workers)
		}
		return nil
	})
	w.stop()
	p := w.getPool(workers)
	w.must(mentions(p.Annotations["tether/deletion-propagation"], "Background/"+string(p.UID)))

	// Without the record, the next tether could not tell these objects from orphans.
	for _, kind := range []provider.Kind{provider.MachinePool, provider.Config} {
		w.editProvided(kind, workers, func(obj *provider.Object) { obj.OwnerReferences = nil })
	}
	link.SetRule(nil)
	w.start("--manage=all")
	w.eventually(func() error { return gone(w.pools().Get(w.ctx, workers)) })
	w.expectNoPoolObjects()
}
