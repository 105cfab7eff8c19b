package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/lab"
)

func TestTheConditionIsUnknownWhileAClusterProvisions(t *testing.T) {
	w := besideStock(t)
	w.addCluster("ready")
	late := w.simulate("late")
	late.StartOutage()
	w.register(lab.Cluster{Name: "late", Stage: lab.Unprovisioned, Kubeconfig: late.Kubeconfig()})
	w.start()
	w.writeSource("addon", setting("a", "1"))
	set := w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "1 of 2 clusters", "Cluster late: its infrastructure is not provisioned yet")

	w.done(w.client.AdvanceCluster(w.ctx, w.namespace, "late", lab.InfrastructureOnly))
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "Cluster late: cannot connect")

	// A control plane may need its add-ons before it counts as initialized.
	late.EndOutage()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.awaitEvent(corev1.EventTypeNormal, "Applied", "2 in all")
	if status := w.getSet("set").Status; status.ObservedGeneration != set.Generation || status.Deprecated.V1Beta1.Conditions[0].Status != corev1.ConditionTrue {
		t.Errorf("the status is %+v", status)
	}
}

func TestAFailureIsNamedAndStaysSteady(t *testing.T) {
	w := besideStock(t)
	w.addCluster("a")
	strict := w.addCluster("b")
	w.addCluster("c")
	strict.RejectWrites("refused", overQuota)
	w.start()
	w.writeSource("fine", setting("fine", "1"))
	w.writeSource("mixed", setting("refused", "1"), setting("after", "1"))
	w.addSet("set", applyOnce, "fine", "mixed")

	parts := []string{"1 of 3 clusters (2 applied, 0 waiting)", "Cluster b", "ConfigMap default/refused from ConfigMap mixed", "over quota"}
	w.awaitResourcesApplied("set", metav1.ConditionFalse, parts...)
	w.awaitEvent(corev1.EventTypeWarning, "NotApplied", parts...)
	w.awaitSetting(strict, "after", "1")

	// Neither retries nor a restart write anything, or repeat what is recorded.
	strict.Delete("configmaps", "default", "fine")
	written := len(w.writesSince(w.server, 0))
	w.awaitSyncs(bindingQueue, 1)
	w.stop()
	w.start()
	w.awaitSyncs(bindingQueue, 2)
	w.awaitSyncs(setQueue, 1)
	w.expectNoWritesButEvents(written)

	strict.AcceptWrites("refused")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	if _, back := strict.Object("configmaps", "default", "fine"); back {
		t.Error("a retry repeated a source that was recorded as applied")
	}
}

func TestASettledFleetCostsNoWritesAndNoWorkloadRequests(t *testing.T) {
	w := besideStock(t)
	cluster := w.addCluster("a")
	w.start(resyncOften)
	w.writeSource("addon", setting("a", "1"))
	w.addSet("once", applyOnce, "addon")
	w.addSet("always", reconcile, "addon")
	w.awaitResourcesApplied("once", metav1.ConditionTrue)
	w.awaitResourcesApplied("always", metav1.ConditionTrue)
	w.awaitResyncs()
	written, asked := len(w.writesSince(w.server, 0)), len(requestsFromTether(cluster))

	w.awaitResyncs()
	w.stop()
	w.start(resyncOften)
	w.awaitResyncs()
	if writes := w.writesSince(w.server, written); len(writes) > 0 {
		t.Errorf("tether wrote %v", writes)
	}
	if requests := requestsFromTether(cluster)[asked:]; len(requests) > 0 {
		t.Errorf("tether sent %v", requests)
	}
}
