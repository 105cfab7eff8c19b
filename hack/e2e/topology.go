package e2e

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

// addClassCluster creates a ClusterClass Cluster that leads to the real workload server.
func (w *world) addClassCluster(workers clusterv1.WorkersTopology) {
	w.Helper()
	w.done(w.client.CreateClass(w.ctx, w.namespace))
	w.must(w.client.SetKubeconfig(w.ctx, w.namespace, realName, w.workload().Kubeconfig(plane.Tether)))
	w.done(w.client.Clusters(w.namespace).Create(w.ctx, &clusterv1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: realName},
		Spec: clusterv1.ClusterSpec{Topology: clusterv1.Topology{
			ClassRef: clusterv1.ClusterClassRef{Name: lab.ClassName}, Version: lab.Version, Workers: workers,
		}},
	}))
}

func (w *world) addClassDeployment(annotations data) (name string) {
	w.Helper()
	w.addClassCluster(clusterv1.WorkersTopology{MachineDeployments: []clusterv1.MachineDeploymentTopology{{
		Class: lab.ClassName, Name: workers, Replicas: new(int32(1)), Metadata: clusterv1.ObjectMeta{Annotations: annotations},
	}}})
	w.eventually(func() error {
		list, err := w.deployments().List(w.ctx)
		w.must(err)
		if len(list.Items) != 1 {
			return fmt.Errorf("the topology has made %d MachineDeployments", len(list.Items))
		}
		name = list.Items[0].Name
		return nil
	})
	w.awaitRolledOut(name)
	return name
}

func (w *world) editTopology(edit func(*clusterv1.MachineDeploymentTopology)) {
	w.Helper()
	w.editCluster(realName, func(cluster *clusterv1.Cluster) { edit(&cluster.Spec.Topology.Workers.MachineDeployments[0]) })
}

// addClassPool returns the pool once it runs.
func (w *world) addClassPool(annotations data) *pool {
	w.Helper()
	w.addClassCluster(clusterv1.WorkersTopology{MachinePools: []clusterv1.MachinePoolTopology{{
		Class: lab.ClassName, Name: workers, Replicas: new(int32(1)), Metadata: clusterv1.ObjectMeta{Annotations: annotations},
	}}})
	var name string
	w.eventually(func() error {
		list, err := w.pools().List(w.ctx)
		w.must(err)
		if len(list.Items) != 1 {
			return fmt.Errorf("the topology has made %d MachinePools", len(list.Items))
		}
		name = list.Items[0].Name
		return nil
	})
	return w.awaitRunning(name)
}
