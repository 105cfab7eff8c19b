package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

// awaitScalingUp waits for the ScalingUp condition to be True, and to mention parts.
func (w *world) awaitScalingUp(parts ...string) {
	w.Helper()
	w.eventually(func() error {
		return checkCondition(w.getDeployment(workers).Status.Conditions, clusterv1.ScalingUpCondition, metav1.ConditionTrue, parts...)
	})
}

func TestAMissingTemplateIsStalledOnlyOnceTheWaitHasLasted(t *testing.T) {
	const gracePeriod = 30 * time.Second
	w := withoutStock(t).withWorkers()
	w.start("--manage=all")
	w.addDeployment(1, template("late"))
	w.awaitScalingUp("MachineTemplate late")

	// Nothing changes meanwhile, so only tether's own timer can set the condition.
	w.awaitStalled(workers, "TemplateMissing", "MachineTemplate late")
	md := w.getDeployment(workers)
	stalled := meta.FindStatusCondition(md.Status.Conditions, "Stalled")
	if waited := stalled.LastTransitionTime.Sub(md.CreationTimestamp.Time); waited < gracePeriod {
		t.Errorf("Stalled was set after only %s", waited)
	}
	if md.Status.ObservedGeneration == md.Generation {
		t.Error("the generation is reported as observed, though no MachineSet was created for it")
	}

	w.done(w.client.CreateTemplate(w.ctx, provider.Machine, w.namespace, "late", provider.Spec{}))
	w.awaitSizes("1/0/0")
	w.eventually(func() error {
		if stalled := meta.FindStatusCondition(w.getDeployment(workers).Status.Conditions, "Stalled"); stalled != nil {
			return fmt.Errorf("the condition is still there: %v", stalled)
		}
		return nil
	})
}

func TestATemplateKindThatTetherMayNotReadIsNamed(t *testing.T) {
	w := withoutStock(t).withWorkers()
	link := w.throughProxy()
	kind := w.ownKind("Machine")
	link.SetRule(func(r proxy.Request) (fault proxy.Fault) {
		if r.Concerns(kind.Kind.Group) {
			fault.Code = http.StatusForbidden
		}
		return fault
	})
	w.start("--manage=all")
	w.must(w.InstallCRDs(w.ctx, kind.Template().Definition()))
	w.done(w.client.CreateTemplate(w.ctx, kind, w.namespace, firstTemplate, provider.Spec{}))
	ref := kind.Template().Reference(firstTemplate)
	w.addDeployment(1, func(md *deployment) { md.Spec.Template.Spec.InfrastructureRef = ref })

	w.awaitScalingUp("not allowed", ref.GroupKind().String())
	w.awaitStalled(workers, "TemplateForbidden", ref.GroupKind().String())
	w.expectCreatedAndDeleted(0, 0, 0)

	link.SetRule(nil)
	w.awaitSizes("1/0/0")
}

func TestStatusChangesThatComeCloseTogetherShareAWrite(t *testing.T) {
	const changes = 30
	w := withoutStock(t).withWorkers()
	w.start("--manage=all", "--controllers=machinedeployment")
	w.addDeployment(changes + 1)
	w.awaitScalingUp()
	set := w.machineSets()[0].Name

	// Each change gets a reconcile of its own, which could write the status.
	syncs := fmt.Sprintf("tether_sync_duration_seconds_count{queue=%q", deploymentQueue)
	written := len(w.writesSince(w.server, 0))
	started := time.Now()
	for ready := range int32(changes) {
		before := w.metric(syncs)
		w.done(w.client.MachineSets(w.namespace).UpdateStatus(w.ctx, set, func(set *clusterv1.MachineSet) {
			set.Status.ReadyReplicas = new(ready + 1)
		}))
		w.eventually(func() error {
			if w.metric(syncs) == before {
				return errors.New("tether has not reconciled again")
			}
			return nil
		})
	}
	w.eventually(func() error {
		if ready := ptr.Deref(w.getDeployment(workers).Status.ReadyReplicas, 0); ready != changes {
			return fmt.Errorf("the status has %d ready replicas, want %d", ready, changes)
		}
		return nil
	})

	// One write a second is the limit on a machine of any speed. The other two allow
	// for writes that were pending, or not yet in the audit log, at the start.
	patches := slices.DeleteFunc(w.writesSince(w.server, written), func(r plane.Request) bool { return r.Subresource != "status" })
	if limit := int(time.Since(started).Seconds()) + 2; len(patches) > limit {
		t.Errorf("%d changes took %d status patches, want at most %d", changes, len(patches), limit)
	}
}
