package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestRepairRestoresExactlyWhatStockMade(t *testing.T) {
	w := besideStock(t).withFleetBuiltByStock()
	before := w.ownerGraph()
	w.must(mentions(w.command(0, "tree", realName, "-n", w.namespace).Stdout, "Cluster/real\n├─ LabCluster/", "│        ├─ LabConfig/", "ClusterResourceSet/set\n├─ ClusterResourceSetBinding/real\n└─ ConfigMap/addon"))
	w.must(mentions(w.findings("--drop-version", "infrastructure.cluster.x-k8s.io/v1"), "ClusterClass/class DroppedVersion false", "CustomResourceDefinition/labmachines."))

	w.editAllOwners(func([]metav1.OwnerReference) []metav1.OwnerReference { return nil })
	w.must(mentions(w.command(1, "check", "-n", w.namespace).Stdout, "MissingOwner", "yes (paused)", "deleting the Cluster would hang"))
	w.must(mentions(w.command(1, "tree", realName, "-n", w.namespace, "-o", "dot").Stdout, "digraph", "style=dashed"))
	w.must(mentions(w.command(1, "repair", "-n", w.namespace, "--include-paused", "--dry-run").Stderr, "Nothing was written"))
	w.must(mentions(w.command(2, "repair", "-n", w.namespace, "--include-paused").Stderr, "pass --yes"))
	if writes := w.writesSince(w.server, 0); len(writes) > 0 {
		t.Errorf("tether wrote %v", writes)
	}
	w.must(mentions(w.command(1, "repair", "-n", w.namespace, "--yes").Stderr, "--include-paused repairs them"))
	w.must(checkOwners()(w.pools().Get(w.ctx, workers)))

	w.repairAll()
	w.awaitGarbageCollector()
	if after := w.ownerGraph(); after != before {
		t.Errorf("stock made (-), and repair (+):\n%s", diff.Diff(strings.Split(before, "\n"), strings.Split(after, "\n")))
	}
}

func TestAfterRepairOfUnservedVersionsDeletionLeavesNothing(t *testing.T) {
	w := besideStock(t).withFleetBuiltByStock()
	w.editAllOwners(func(refs []metav1.OwnerReference) []metav1.OwnerReference {
		for i, ref := range refs {
			refs[i].APIVersion = strings.Split(ref.APIVersion, "/")[0] + "/v1alpha3"
		}
		return refs
	})
	w.must(mentions(w.findings(), "MachinePool/workers UnservedVersion true"))
	w.repairAll()
	w.pauseCluster(realName, false)
	w.deleteCluster(realName)
	w.eventually(func() error {
		left := slices.DeleteFunc(w.backUp(), func(obj saved) bool {
			return slices.Contains([]string{lab.ClassName, "set", "addon", realName + "-kubeconfig"}, obj.GetName())
		})
		if len(left) > 0 {
			return fmt.Errorf("%s %s is left", left[0].GetKind(), left[0].GetName())
		}
		return nil
	})
}

func TestATypingErrorDoesNotPassForACleanCheck(t *testing.T) {
	w := withoutStock(t)
	w.must(mentions(w.command(0, "check", "-n", w.namespace).Stderr, "No findings"))
	w.must(mentions(w.command(2, "check", "-n", "nowhere").Stderr, "there is no namespace nowhere"))
	for version, want := range (data{"cluster.x-k8s.oi/v1beta1": "no CRD is in the group", "cluster.x-k8s.io/v1bta1": "no CRD serves"}) {
		w.must(mentions(w.command(2, "check", "-n", w.namespace, "--drop-version", version).Stderr, want, "spelling"))
	}
}

func TestGeneratedSecretsRegainTheirOwnerAndAUsersStays(t *testing.T) {
	w := withoutStock(t)
	w.register(lab.Cluster{Name: "a"})
	w.done(w.client.CreateProvided(w.ctx, provider.KubeadmControlPlane, w.namespace, "a", provider.Spec{}))
	w.editCluster("a", func(cluster *clusterv1.Cluster) {
		cluster.Spec.ControlPlaneRef = provider.KubeadmControlPlane.Reference("a")
	})
	for name, secretType := range map[string]corev1.SecretType{"a-etcd": clusterv1.ClusterSecretType, "a-ca": corev1.SecretTypeOpaque} {
		w.done(w.client.CoreV1().Secrets(w.namespace).Create(w.ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: data{clusterv1.ClusterNameLabel: "a"}}, Type: secretType,
		}, metav1.CreateOptions{}))
	}
	w.repairAll()
	w.editCluster("a", func(cluster *clusterv1.Cluster) { cluster.Finalizers = nil })
	w.deleteCluster("a")
	w.eventually(func() error { return gone(w.secret("a-etcd")) })
	w.must(checkOwners()(w.secret("a-ca")))
}

func TestRepairNeverPointsAtAnOwnerThatWentMeanwhile(t *testing.T) {
	w := withoutStock(t).withWorkers()
	w.addDeployment(1)
	w.throughProxy().SetRule(func(r proxy.Request) (fault proxy.Fault) {
		if r.Concerns("clusters") && r.Concerns(realName) {
			fault.Before = func() { _ = w.client.Clusters(w.namespace).Delete(w.ctx, realName, metav1.DeleteOptions{}) }
		}
		return fault
	})
	w.must(mentions(w.command(1, "repair", "-n", w.namespace, "--yes").Stderr, "changed meanwhile"))
	w.must(checkOwners()(w.deployments().Get(w.ctx, workers)))
}
