package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestAnOversizedProviderStatusDoesNotFreezeAPoolsStatus(t *testing.T) {
	w := withoutStock(t)
	w.withListedPool()
	w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionTrue)

	long := strings.Repeat("x", 12_000)
	patch := fmt.Sprintf(`{"status":{"failureReason":%[1]q,"failureMessage":%[1]q,
		"conditions":[{"type":"Ready","status":"False","severity":%[1]q,"reason":%[1]q,"message":%[1]q}]}}`, long)
	w.kubectl("", "-n", w.namespace, "patch", provider.MachinePool.Plural, workers, "--type=merge", "-p", patch)
	w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "xxx")
	w.setNodeReady(w.namespace+"-a", corev1.ConditionFalse)

	p := w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionFalse, "1 of 2")
	w.must(mentions(*p.Status.Deprecated.V1Beta1.FailureMessage, long[:10_000]))
}

func TestAPoolWithMachinesSaysWhyItsNodesCannotBeWatched(t *testing.T) {
	w := withoutStock(t).withWorkers()
	link := w.proxyWorkloadCluster()
	w.start("--manage=all")
	w.addPool(poolWithMachines, 1)
	// No Machine controller runs here, so the Machine never becomes available.
	w.awaitPoolCondition(clusterv1.MachinesUpToDateCondition, metav1.ConditionTrue)
	w.awaitPoolMachineVersion(provider.KubeletVersion)

	link.SetRule(failRequestsFor("nodes", http.StatusGatewayTimeout))
	link.ExpireWatches()
	w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionUnknown, "Cluster real", "504")
	w.must(mentions(w.log(), "The availability of the pool is unknown"))

	// A list that gets no answer at all is a failure too.
	hanging, answer := context.WithCancel(w.ctx)
	defer answer()
	link.SetRule(func(request proxy.Request) proxy.Fault {
		if request.Concerns("nodes") {
			return proxy.Fault{Before: func() { <-hanging.Done() }}
		}
		return proxy.Fault{}
	})
	w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionUnknown, "no answer in time")

	answer()
	link.SetRule(nil)
	w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionFalse, "0 of 1")
}

func TestAPoolIsNotUpToDateWhileItsNodesRunTheOldVersion(t *testing.T) {
	const next = "v1.35.0"
	for name, kind := range map[string]poolKind{"without Machines": plainPool, "with Machines": poolWithMachines} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t).withWorkers()
			w.start("--manage=all")
			w.addPool(kind, 2)
			awaitUpToDate := func(status metav1.ConditionStatus, replicas int32) {
				w.awaitPool(workers, func(p *pool) error {
					if got := ptr.Deref(p.Status.UpToDateReplicas, -1); got != replicas || len(p.Status.NodeRefs) != 2 {
						return fmt.Errorf("%d replicas are up to date, want %d; the Nodes are %v", got, replicas, p.Status.NodeRefs)
					}
					return checkCondition(p.Status.Conditions, clusterv1.MachinesUpToDateCondition, status)
				})
			}
			awaitUpToDate(metav1.ConditionTrue, 2)

			w.editPool(func(p *pool) { p.Spec.Template.Spec.Version = next })
			awaitUpToDate(metav1.ConditionFalse, 0)
			nodes := w.nodes()
			w.setKubeletVersion(nodes[0].Name, next)
			awaitUpToDate(metav1.ConditionFalse, 1)
			w.setKubeletVersion(nodes[1].Name, next)
			awaitUpToDate(metav1.ConditionTrue, 2)
		})
	}
}

func TestAPoolNamesAProviderKindThatTetherMayNotRead(t *testing.T) {
	w := withoutStock(t).withWorkers()
	link := w.throughProxy()
	link.SetRule(failRequestsFor(provider.MachinePool.Plural, http.StatusForbidden))
	w.start("--manage=all", "--controllers=machinepool")
	w.addPool(plainPool, 1)
	w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "Forbidden", "LabMachinePool.infrastructure.cluster.x-k8s.io")

	link.SetRule(nil)
	w.awaitRunning(workers)
}
