package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestReadinessFollowsTheNodes(t *testing.T) {
	w := withoutStock(t)
	w.withListedPool(func(p *pool) { p.Spec.Template.Spec.MinReadySeconds = new(int32(3)) })
	w.awaitPool(workers, counts(2, 2))
	w.setNodeReady(w.namespace+"-a", corev1.ConditionFalse)
	if p := w.awaitPool(workers, counts(1, 1)); p.Status.Phase != "ScalingUp" {
		t.Errorf("the phase is %s", p.Status.Phase)
	}
	w.awaitPoolCondition(clusterv1.MachinesReadyCondition, metav1.ConditionFalse, "1 of 2 Nodes")

	w.editPool(func(p *pool) {
		p.Annotations = data{clusterv1.ReplicasManagedByAnnotation: ""}
		p.Spec.Template.Spec.MinReadySeconds = new(int32(3600))
	})
	w.awaitPool(workers, func(p *pool) error { return mentions(p.Status.Phase+".", "Scaling.") })
	w.setNodeReady(w.namespace+"-a", corev1.ConditionTrue)
	w.awaitPool(workers, counts(2, 0))
}

func TestARecreatedNodeIsInitializedAgain(t *testing.T) {
	w := withoutStock(t)
	w.withListedPool()
	node := w.recreateNode("a", provider.InstanceID(w.namespace, "a"))
	w.awaitPool(workers, func(p *pool) error { return mentions(fmt.Sprint(p.Status.NodeRefs), string(node.UID)) })
	node, err := w.node(node.Name)
	w.must(err)
	if node.Annotations[clusterv1.OwnerNameAnnotation] != workers || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&clusterv1.NodeUninitializedTaint) }) {
		t.Errorf("the Node has %v and %v", node.Annotations, node.Spec.Taints)
	}
}

func TestANodeThatReusesAnObsoleteNodesNameIsNotDeleted(t *testing.T) {
	w := withoutStock(t)
	link := w.withListedPool()
	release := link.HoldWatch("nodes")
	stranger := w.recreateNode("b", provider.InstanceID(w.namespace, "stranger"))
	w.list("a")
	w.eventually(func() error {
		requests, err := w.workload().Requests()
		w.must(err)
		if !slices.ContainsFunc(requests, func(r plane.Request) bool {
			return r.User == plane.Tether && r.Verb == "delete" && r.Name == stranger.Name
		}) {
			return fmt.Errorf("tether has not tried to delete %s", stranger.Name)
		}
		return nil
	})
	release()
	w.editPool(func(p *pool) { p.Spec.Replicas = new(int32(1)) })
	w.awaitRunning(workers)
	w.must(exists(w.node(stranger.Name)))
}

func TestANodeWhoseInstanceLeftDuringAnOutageIsDeletedAfterIt(t *testing.T) {
	w := withoutStock(t)
	link := w.withListedPool()
	link.SetRule(func(proxy.Request) proxy.Fault { return proxy.Fault{Code: 503} })
	link.ExpireWatches()
	w.awaitPoolCondition(clusterv1.AvailableCondition, metav1.ConditionUnknown, "503")

	// Bootstrap data and the provider's list still flow.
	w.list("a", "c")
	w.done(w.client.CreateProvided(w.ctx, provider.Config, w.namespace, "next", provider.Spec{}))
	w.editPool(func(p *pool) { p.Spec.Template.Spec.Bootstrap.ConfigRef.Name = "next" })
	w.awaitPool(workers, func(p *pool) error {
		return mentions(fmt.Sprint(*p.Spec.Template.Spec.Bootstrap.DataSecretName, p.Spec.ProviderIDList, p.Status.NodeRefs), "next-data", "-c]", w.namespace+"-b")
	})
	w.awaitNodes(3)

	link.SetRule(nil)
	w.awaitRunning(workers)
	w.eventually(func() error { return gone(w.node(w.namespace + "-b")) })
}

func TestAnEmptyListWithReplicasDeletesNoNode(t *testing.T) {
	w := withoutStock(t)
	w.withListedPool()
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) {
		infra.Spec.ProviderIDList = nil
		infra.Status.FailureMessage = "cannot list"
	})
	if p := w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "cannot list"); len(p.Spec.ProviderIDList) != 2 {
		t.Errorf("the pool lists %v", p.Spec.ProviderIDList)
	}
	w.awaitNodes(2)
}

func TestAProvidersFailureShowsStopsNothingAndClears(t *testing.T) {
	w := withoutStock(t)
	w.withListedPool()
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) {
		infra.Status.FailureReason = "Quota"
		infra.Status.FailureMessage = "out of cores"
	})
	w.list("a", "c")
	w.eventually(func() error { return gone(w.node(w.namespace + "-b")) })
	if failed := w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionFalse, "out of cores").Status.Deprecated.V1Beta1; *failed.FailureReason != "Quota" {
		t.Errorf("the status is %+v", failed)
	}
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) {
		infra.Status.FailureReason = ""
		infra.Status.FailureMessage = ""
	})
	if cleared := w.awaitPoolCondition(clusterv1.InfrastructureReadyCondition, metav1.ConditionTrue).Status.Deprecated.V1Beta1; cleared.FailureReason != nil || cleared.FailureMessage != nil {
		t.Errorf("the status is %+v", cleared)
	}
}

func TestAnUnreadyConfigLeavesTheOldBootstrapData(t *testing.T) {
	w := withoutStock(t).withPool()
	w.done(w.client.CreateProvided(w.ctx, provider.Config, w.namespace, "next", provider.Spec{Held: true}))
	w.editPool(func(p *pool) { p.Spec.Template.Spec.Bootstrap.ConfigRef.Name = "next" })
	p := w.awaitPoolCondition(clusterv1.BootstrapConfigReadyCondition, metav1.ConditionFalse, "Waiting for LabConfig next")
	w.must(mentions(*p.Spec.Template.Spec.Bootstrap.DataSecretName, "workers-data"))
	w.editProvided(provider.Config, "next", func(config *provider.Object) { config.Spec.Held = false })
	p = w.awaitPoolCondition(clusterv1.BootstrapConfigReadyCondition, metav1.ConditionTrue)
	w.must(mentions(*p.Spec.Template.Spec.Bootstrap.DataSecretName, "next-data"))
}

func TestNodesStayWhenTheirProviderIDsChangeInLetterCase(t *testing.T) {
	w := withoutStock(t)
	w.withListedPool()
	recased := []string{strings.ToUpper(provider.InstanceID(w.namespace, "a")), strings.ToUpper(provider.InstanceID(w.namespace, "b"))}
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) { infra.Spec.ProviderIDList = recased })
	w.awaitPool(workers, func(p *pool) error { return mentions(fmt.Sprint(p.Spec.ProviderIDList), recased...) })
	w.awaitRunning(workers)
	w.awaitNodes(2)

	// They are still the pool's: it follows their health, and deletes one whose instance leaves.
	w.setNodeReady(w.namespace+"-a", corev1.ConditionFalse)
	w.awaitPool(workers, counts(1, 1))
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) { infra.Spec.ProviderIDList = recased[:1] })
	w.eventually(func() error { return gone(w.node(w.namespace + "-b")) })
	w.must(exists(w.node(w.namespace + "-a")))
}

func TestAPoolsNodesAreWatchedWithoutTheKubernetesService(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.proxyWorkloadCluster().SetRule(failRequestsFor("services", http.StatusNotFound))
	w.start("--manage=all")
	w.addPool(plainPool, 1)
	w.awaitRunning(workers)
	w.setNodeReady(w.nodes()[0].Name, corev1.ConditionFalse)
	w.awaitPool(workers, counts(0, 0))
}
