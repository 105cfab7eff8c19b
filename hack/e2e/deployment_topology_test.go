package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

func TestDeletingATopologysDeploymentLeavesNothingBehind(t *testing.T) {
	w := besideStock(t).withProvider()
	w.start()
	name := w.addClassDeployment(data{clusterv1.PausedAnnotation: "tether"})
	w.editTopology(func(md *clusterv1.MachineDeploymentTopology) {
		md.HealthCheck.Checks.NodeStartupTimeoutSeconds = new(int32(3600))
	})
	healthChecks := kube.NewClient(w.client.API,
		kube.ResourceOf(clusterv1.GroupVersion.WithKind("MachineHealthCheck"), "machinehealthchecks", &clusterv1.MachineHealthCheck{}))
	awaitHealthCheck := func(want bool) {
		w.Helper()
		w.eventually(func() error {
			healthCheck, err := healthChecks.Get(w.ctx, w.key(name))
			w.must(err)
			if exists := healthCheck != nil; exists != want {
				return fmt.Errorf("the MachineHealthCheck exists: %t", exists)
			}
			return nil
		})
	}
	awaitHealthCheck(true)

	// Stock's controller for the Cluster's topology recreates the MachineHealthCheck
	// if it runs between that object's deletion and the MachineDeployment's. This
	// annotation stops that controller, but not the one that cleans up.
	w.editCluster(realName, func(cluster *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, clusterv1.PausedAnnotation, "")
	})
	machine := w.getDeployment(name).Spec.Template.Spec
	w.must(w.deployments().Delete(w.ctx, name, metav1.DeleteOptions{}))
	w.awaitNoWorkers()

	awaitHealthCheck(false)
	w.eventually(func() error { return gone(w.provided(provider.Machine.Template(), machine.InfrastructureRef.Name)) })
	w.eventually(func() error { return gone(w.provided(provider.Config.Template(), machine.Bootstrap.ConfigRef.Name)) })
}
