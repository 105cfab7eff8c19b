package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/ownerref"
)

func TestGuarantee1SourcesAreOwnedWithNoCluster(t *testing.T) {
	w := besideStock(t)
	w.start()
	w.writeSource("plain", setting("a", "1"))
	w.createSecret("hidden", addonsv1.ClusterResourceSetSecretType, setting("b", "1"))
	first := w.addSetOf("first", applyOnce, configMapRef("plain"), secretRef("hidden"))
	second := w.addSet("second", reconcile, "plain")

	w.eventually(func() error { return ownedBy(first, second)(w.source("plain")) })
	w.eventually(func() error { return ownedBy(first)(w.secret("hidden")) })
}

func TestGuarantee1BindingsAreOwnedWithNoConnection(t *testing.T) {
	w := besideStock(t)
	w.start()
	down := w.simulate("down")
	down.StartOutage()
	w.join(down)
	w.register(lab.Cluster{Name: "no-kubeconfig"})
	w.register(lab.Cluster{Name: "unprovisioned", Stage: lab.Unprovisioned})
	w.writeSource("addon", setting("a", "1"))
	first, second := w.addSet("first", applyOnce, "addon"), w.addSet("second", reconcile, "addon")

	for _, cluster := range []string{"down", "no-kubeconfig", "unprovisioned"} {
		for _, entry := range w.awaitBindingEntries(cluster, first, second).Spec.Bindings {
			if len(entry.Resources) > 0 {
				t.Errorf("%s records %v with no connection", cluster, entry.Resources)
			}
		}
	}
	down.EndOutage()
	w.awaitSetting(down, "a", "1")
}

func TestGuarantee1SetsShareAConnectionAndABinding(t *testing.T) {
	w := besideStock(t)
	w.start()
	cluster := w.addCluster("slow")
	cluster.SetLatency(100 * time.Millisecond)
	var sets []*addonsv1.ClusterResourceSet
	for i := range 5 {
		name := fmt.Sprint("addon-", i)
		w.writeSource(name, setting(name, "1"))
		sets = append(sets, w.addSet(name, applyOnce, name))
	}

	for _, set := range sets {
		w.awaitSourceApplied("slow", set.Name, set.Name, setting(set.Name, "1"))
	}
	w.awaitBindingEntries("slow", sets...)
	w.expectWrites(cluster, 5)
	if failures := w.metric(`tether_syncs_total{outcome="error"`); failures > 0 {
		t.Errorf("contention caused %g syncs to fail and back off", failures)
	}
}

func TestGuarantee2NothingIsAppliedBeforeTheKubernetesService(t *testing.T) {
	w := besideStock(t)
	w.start()
	cluster := w.simulate("starting")
	cluster.WithholdService()
	w.join(cluster)
	content := w.writeSource("addon", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}\n", setting("a", "1"))
	w.addSet("set", applyOnce, "addon")

	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "starting", "default/kubernetes Service does not exist yet")
	w.awaitSyncs("dial", 2)
	w.expectWrites(cluster, 0)

	cluster.ProvideService()
	w.awaitSourceApplied("starting", "set", "addon", content)
	successfulChecks := slices.DeleteFunc(requestsFromTether(cluster), func(r fleet.Request) bool {
		return !strings.HasSuffix(r.Path, "/services/kubernetes") || r.Code != http.StatusOK
	})
	if len(successfulChecks) != 1 {
		t.Errorf("the wait cost %v, want one request per connection", successfulChecks)
	}
}

func TestGuarantee5BlockOwnerDeletionIsTheCallersChoice(t *testing.T) {
	type setter func(metav1.Object, ownerref.Owner, ...ownerref.Option) (bool, error)
	for name, set := range map[string]setter{"owner": ownerref.SetOwner, "controller": ownerref.SetController} {
		for _, block := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/block=%t", name, block), func(t *testing.T) {
				w := withoutStock(t)
				configMaps := w.client.CoreV1().ConfigMaps(w.namespace)
				owner, err := configMaps.Create(w.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{})
				w.must(err)
				child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "child", Finalizers: []string{"example.com/hold"}}}
				_, err = set(child, ownerref.Of(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap")), ownerref.BlockOwnerDeletion(block))
				w.must(err)
				w.done(configMaps.Create(w.ctx, child, metav1.CreateOptions{}))

				w.must(configMaps.Delete(w.ctx, "owner", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
				w.eventually(func() (err error) {
					if child, err = w.source("child"); err == nil && child.DeletionTimestamp == nil {
						return fmt.Errorf("the garbage collector has not reached %s", child.Name)
					}
					return err
				})
				if block {
					w.awaitGarbageCollector()
					w.must(exists(w.source("owner")))
					child.Finalizers = nil
					w.done(configMaps.Update(w.ctx, child, metav1.UpdateOptions{}))
				}
				w.eventually(func() error { return gone(w.source("owner")) })
			})
		}
	}
}
