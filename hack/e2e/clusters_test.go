package e2e

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

// realName is the Cluster that leads to the real workload server.
const realName = "real"

var fleetLabels = map[string]string{"fleet": "test"}

// simulate starts a workload cluster that has no Cluster yet.
func (w *world) simulate(name string) *fleet.Cluster {
	w.Helper()
	cluster, err := w.fleet.Add(w.ctx, name)
	w.must(err)
	return cluster
}

// register creates a Cluster with the fleet's labels.
func (w *world) register(spec lab.Cluster) {
	w.Helper()
	spec.Namespace, spec.Labels = w.namespace, fleetLabels
	w.done(w.client.CreateCluster(w.ctx, spec))
}

func (w *world) join(cluster *fleet.Cluster) *fleet.Cluster {
	w.Helper()
	w.register(lab.Cluster{Name: cluster.Name(), Kubeconfig: cluster.Kubeconfig()})
	return cluster
}

func (w *world) addCluster(name string) *fleet.Cluster {
	w.Helper()
	return w.join(w.simulate(name))
}

// addRealCluster also gives the world its namespace on the workload server.
// Stock reaches that server as plane.Tether too.
func (w *world) addRealCluster() {
	w.Helper()
	w.must(workload.client.CreateNamespace(w.ctx, w.namespace))
	w.register(lab.Cluster{Name: realName, Kubeconfig: workload.Kubeconfig(plane.Tether)})
}

func (w *world) editCluster(name string, edit func(*clusterv1.Cluster)) {
	w.Helper()
	w.done(w.client.Clusters(w.namespace).Update(w.ctx, name, edit))
}

func (w *world) pauseCluster(name string, paused bool) {
	w.Helper()
	w.editCluster(name, func(cluster *clusterv1.Cluster) { cluster.Spec.Paused = &paused })
}

func (w *world) deleteCluster(name string) {
	w.Helper()
	clusters := w.client.Clusters(w.namespace)
	w.must(clusters.Delete(w.ctx, name, metav1.DeleteOptions{}))
	w.eventually(func() error { return gone(clusters.Get(w.ctx, name)) })
}

// requestsFromTether leaves out stock's probes.
func requestsFromTether(cluster *fleet.Cluster) []fleet.Request {
	return slices.DeleteFunc(cluster.Requests(), func(r fleet.Request) bool { return !strings.HasPrefix(r.UserAgent, "tether/") })
}

func (w *world) expectWrites(cluster *fleet.Cluster, want int) {
	w.Helper()
	if got := cluster.Writes(); got != want {
		w.Errorf("%s got %d writes, want %d: %v", cluster.Name(), got, want, cluster.Requests())
	}
}
