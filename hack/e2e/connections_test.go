package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

func TestHangingClustersHoldUpNobody(t *testing.T) {
	w := withoutStock(t)
	var hanging []*fleet.Cluster
	for i := range 6 {
		hanging = append(hanging, w.addCluster(fmt.Sprint("hanging-", i)))
		hanging[i].HangWrites()
	}
	w.start("--clusterresourceset-concurrency=1")
	content := w.writeSource("addon", setting("a", "1"), setting("b", "1"))
	w.addSet("set", applyOnce, "addon")
	for _, cluster := range hanging {
		w.awaitHangingWrite(cluster)
	}

	w.addCluster("healthy")
	w.awaitSourceApplied("healthy", "set", "addon", content)
	for _, cluster := range hanging {
		w.expectWrites(cluster, 1) // No write has timed out, which would have freed its worker.
	}

	w.awaitResourcesApplied("set", metav1.ConditionFalse, "6 of 7 clusters", "no answer in time")
	for _, cluster := range hanging {
		cluster.ReleaseWrites()
	}
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
}

func TestAChangedKubeconfigIsUsedBeforeAnyRequestFails(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	rotate := func(kubeconfig []byte) {
		w.must(w.client.SetKubeconfig(w.ctx, w.namespace, "a", kubeconfig))
		w.eventually(func() error {
			if w.metric("tether_workload_connections") > 0 {
				return fmt.Errorf("the old connection to %s is still open", cluster.Name())
			}
			return nil
		})
	}

	cluster.SetTokens("rotated")
	rotate(cluster.Kubeconfig())
	w.writeSource("addon", setting("a", "2"))
	w.awaitSetting(cluster, "a", "2")
	if slices.ContainsFunc(cluster.Requests(), func(r fleet.Request) bool { return r.Code == http.StatusUnauthorized }) {
		t.Errorf("the revoked token was used: %v", cluster.Requests())
	}

	elsewhere := w.simulate("elsewhere")
	rotate(elsewhere.Kubeconfig())
	w.writeSource("addon", setting("a", "3"))
	w.awaitSetting(elsewhere, "a", "3")
	w.expectWrites(cluster, 2)
}

func TestAnUnreachableClusterIsReportedAndRecovers(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.writeSource("addon", setting("a", "1"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	cluster.StartOutage()
	w.writeSource("addon", setting("a", "2"))
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Cluster a: cannot connect")
	cluster.EndOutage()
	w.awaitSetting(cluster, "a", "2")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
}

func TestKubeconfigsRunNothingAndReadNoFiles(t *testing.T) {
	w := withoutStock(t)
	cluster := w.simulate("any")
	marker, tokenFile := filepath.Join(t.TempDir(), "ran"), filepath.Join(t.TempDir(), "token")
	w.must(os.WriteFile(tokenFile, []byte("local"), 0o600))
	for name, edit := range map[string]func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo){
		"exec": func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			*user = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
				APIVersion: "client.authentication.k8s.io/v1", Command: "touch", Args: []string{marker}, InteractiveMode: "Never",
			}}
		},
		"file": func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			*user = clientcmdapi.AuthInfo{TokenFile: tokenFile}
		},
		"insecure": func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.InsecureSkipTLSVerify, server.CertificateAuthorityData = true, nil
		},
	} {
		w.register(lab.Cluster{Name: name, Kubeconfig: w.editKubeconfig(cluster, edit)})
	}
	w.start()
	content := w.writeSource("addon", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "it uses exec", "it uses tokenFile", "--allow-insecure-kubeconfigs")
	if _, err := os.Stat(marker); err == nil || len(cluster.Requests()) > 0 {
		t.Errorf("the plugin ran, or the cluster got %v", cluster.Requests())
	}

	w.stop()
	w.start("--allow-insecure-kubeconfigs")
	w.awaitSourceApplied("insecure", "set", "addon", content)
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "2 of 3 clusters")
}
