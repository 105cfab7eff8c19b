package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/plane"
)

const identityAnnotation = "example.com/identity"

func TestTheExampleForkRecordsIdentitiesAndRespectsPauses(t *testing.T) {
	w := withoutStock(t)
	fork, err := tools.ExampleFork(w.ctx)
	w.must(err)
	w.tether.Binary = fork
	identityOf := func(cluster *fleet.Cluster) string {
		obj, err := w.client.Clusters(w.namespace).Get(w.ctx, cluster.Name())
		w.must(err)
		return obj.Annotations[identityAnnotation]
	}
	awaitIdentity := func(cluster *fleet.Cluster) {
		w.eventually(func() error {
			if got := identityOf(cluster); got != string(cluster.Identity()) {
				return fmt.Errorf("%s has the identity %q, want %q", cluster.Name(), got, cluster.Identity())
			}
			return nil
		})
	}

	// deploy/ does not grant what the new worker declares, which matters only once it is enabled.
	w.start()
	w.stop()
	denied := w.command(2, "run", "--controllers=identity", "-n", w.namespace, "--kubeconfig", w.KubeconfigFile(plane.Deployed))
	w.must(mentions(denied.Stderr, "clusters.cluster.x-k8s.io (patch)"))
	w.kubectl("", "create", "role", "identity", "-n", w.namespace, "--verb=patch", "--resource=clusters.cluster.x-k8s.io")
	w.kubectl("", "create", "rolebinding", "identity", "-n", w.namespace, "--role=identity", "--user="+string(plane.Deployed))
	w.awaitAllowed(plane.Deployed, "patch", "clusters.cluster.x-k8s.io")

	running := w.addCluster("running")
	paused := w.addCluster("paused")
	w.pauseCluster("paused", true)
	annotated := w.addCluster("annotated")
	w.editCluster("annotated", func(cluster *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, clusterv1.PausedAnnotation, "")
	})
	w.start("--controllers=identity", "--identity-concurrency=2", resyncOften)
	awaitIdentity(running)
	w.awaitSyncs("identity", 6)
	for _, cluster := range []*fleet.Cluster{paused, annotated} {
		if identityOf(cluster) != "" || cluster.RequestCount() > 0 {
			t.Errorf("%s has the identity %q, and got %v", cluster.Name(), identityOf(cluster), cluster.Requests())
		}
	}

	// No resync from here on, so only the events can requeue the Cluster.
	w.stop()
	w.start(firstReleaseControllers + ",identity")
	w.pauseCluster("paused", false)
	awaitIdentity(paused)
}

func TestTheExampleForkUsesTheSameLease(t *testing.T) {
	w := withoutStock(t)
	fork, err := tools.ExampleFork(w.ctx)
	w.must(err)
	// As an administrator, who may keep the Lease in the test's own namespace.
	w.tether.RunKubeconfig = ""
	for _, process := range []struct{ binary, controllers string }{
		{binary: binary, controllers: firstReleaseControllers},
		{binary: fork, controllers: firstReleaseControllers},
		{binary: fork, controllers: firstReleaseControllers + ",identity"},
	} {
		w.tether.Binary = process.binary
		w.start(process.controllers, "--leader-elect", "--leader-elect-resource-namespace="+w.namespace)
		w.awaitLeading()
		w.stop()

		leases, err := w.client.CoordinationV1().Leases(w.namespace).List(w.ctx, metav1.ListOptions{})
		w.must(err)
		if len(leases.Items) != 1 {
			t.Fatalf("after %s %s has led, there are %d Leases", process.binary, process.controllers, len(leases.Items))
		}
	}
}
