package e2e

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestOnlyKubeconfigSecretsAreReadWhole(t *testing.T) {
	w := withoutStock(t)
	var mu sync.Mutex
	readWhole := map[string]int{}
	w.throughProxy().SetRule(func(r proxy.Request) proxy.Fault {
		if r.Concerns("secrets") && !r.MetadataOnly {
			mu.Lock()
			defer mu.Unlock()
			readWhole[path.Base(r.Path)]++
		}
		return proxy.Fault{}
	})
	awaitKubeconfigReads := func(want int) {
		t.Helper()
		w.eventually(func() error {
			mu.Lock()
			defer mu.Unlock()
			if len(readWhole) != 1 || readWhole["a-kubeconfig"] != want {
				return fmt.Errorf("tether read %v whole, want only a-kubeconfig, %d times", readWhole, want)
			}
			return nil
		})
	}
	cluster := w.simulate("a")
	// With no providers, the ownership worker has no cause to write the Secrets.
	w.register(lab.Cluster{Name: "a", Kubeconfig: cluster.Kubeconfig(), NoProviders: true})
	secrets := w.client.CoreV1().Secrets(w.namespace)
	w.done(secrets.Create(w.ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "a-ca", Labels: data{clusterv1.ClusterNameLabel: "a"}},
		StringData: data{"tls.key": "private"},
	}, metav1.CreateOptions{}))
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	// Dialling again needs nothing from the management cluster.
	cluster.StartOutage()
	w.writeSource("addon", setting("a", "2"))
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "cannot connect")
	cluster.EndOutage()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	awaitKubeconfigReads(1)

	// A new version must be fetched, but the same kubeconfig keeps its connection.
	dials := countRequests(cluster, "/services/kubernetes")
	w.kubectl("", "annotate", "secret", "-n", w.namespace, "a-kubeconfig", "a-ca", "example.com/backed-up=true")
	awaitKubeconfigReads(2)
	w.writeSource("addon", setting("a", "3"))
	w.awaitSetting(cluster, "a", "3")
	if again := countRequests(cluster, "/services/kubernetes") - dials; again > 0 {
		t.Errorf("an annotation on the Secret caused %d dials", again)
	}
}

func countRequests(cluster *fleet.Cluster, pathSuffix string) int {
	count := 0
	for _, request := range requestsFromTether(cluster) {
		if strings.HasSuffix(request.Path, pathSuffix) {
			count++
		}
	}
	return count
}

func TestNodesAreWatchedWhileAddOnsWaitOrFail(t *testing.T) {
	w := withoutStock(t)
	cluster := w.simulate(realName)
	cluster.WithholdService()
	w.join(cluster)
	w.start("--manage=all")
	w.addPool(heldPool, 2)
	listInstances := func(names ...string) {
		t.Helper()
		var ids []string
		for _, name := range names {
			ids = append(ids, provider.InstanceID(w.namespace, name))
		}
		node := provider.NewNode(ids[len(ids)-1])
		node.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
		w.must(cluster.Put("nodes", node))
		w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) {
			infra.Spec.ProviderIDList = ids
			infra.Status.Replicas = new(int32(len(ids)))
			infra.Status.Ready = true
		})
		w.awaitPool(workers, counts(int32(len(ids)), int32(len(ids))))
	}

	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "default/kubernetes")
	listInstances("a")

	// A 401 has the add-on worker retire its connection, as a timeout does 15 seconds later.
	cluster.RejectWrites("a", metav1.Status{Code: http.StatusUnauthorized, Reason: metav1.StatusReasonUnauthorized})
	cluster.ProvideService()
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "401")
	cluster.AcceptWrites("a")
	w.awaitSetting(cluster, "a", "1")

	listInstances("a", "b")
	if requests := countRequests(cluster, "/nodes"); requests != 2 {
		t.Errorf("the Nodes cost %d requests, want one list and one watch", requests)
	}
}
