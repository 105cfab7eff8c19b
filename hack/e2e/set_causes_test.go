package e2e

import (
	"errors"
	"fmt"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset"
)

const unreachableWebhook = "down.example.com"

// breakAddOnWebhooks makes the world's namespace behave as it does while stock is down:
// sets and bindings cannot be written, but for a set's status. It needs a set named "set".
func (w *world) breakAddOnWebhooks() (mend func()) {
	w.Helper()
	url, caBundle := w.startFailingWebhook()
	configurations := w.client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	w.done(configurations.Create(w.ctx, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.namespace},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name:                    unreachableWebhook,
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(admissionv1.SideEffectClassNone),
			ClientConfig:            admissionv1.WebhookClientConfig{URL: &url, CABundle: caBundle},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: data{corev1.LabelMetadataName: w.namespace}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule: admissionv1.Rule{
					APIGroups:   []string{addonsv1.GroupVersion.Group},
					APIVersions: []string{"*"},
					Resources:   []string{"clusterresourcesets", "clusterresourcesetbindings"},
				},
			}},
		}},
	}, metav1.CreateOptions{}))
	w.eventually(func() error {
		_, err := w.Kubectl(w.ctx, "", "label", "clusterresourceset/set", "probe=1", "--dry-run=server", "-n", w.namespace)
		return mentions(fmt.Sprint(err), unreachableWebhook)
	})
	return func() { w.must(configurations.Delete(w.ctx, w.namespace, metav1.DeleteOptions{})) }
}

func TestGuarantee6AnEditWhileStocksWebhooksAreDownShowsTheCause(t *testing.T) {
	t.Parallel()
	for name, annotations := range map[string][]string{"under a rollout": {"rollout=50%"}, "plain edit": nil} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			clusters := w.addClustersInRolloutOrder(2)
			w.start()
			w.writeSource("set", setting("a", "1"))
			w.addSetWith("set", annotations...)
			w.awaitResourcesApplied("set", metav1.ConditionTrue)

			mend := w.breakAddOnWebhooks()
			w.writeSource("set", setting("a", "2"))
			w.awaitNotApplied("set", unreachableWebhook)
			w.must(mentions(w.command(1, "status", "set", "-n", w.namespace).Stdout, unreachableWebhook))
			if annotations != nil {
				w.expectWrites(clusters[1], 1)
			}

			mend()
			for _, cluster := range clusters {
				w.awaitSetting(cluster, "a", "2")
			}
			w.awaitResourcesApplied("set", metav1.ConditionTrue)
			w.command(0, "status", "set", "-n", w.namespace, "--watch")
		})
	}
}

func TestGuarantee6StatusSaysThatAClusterHasNoKubernetesService(t *testing.T) {
	w := withoutStock(t)
	cluster := w.simulate("starting")
	cluster.WithholdService()
	w.join(cluster)
	w.start()
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set")
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "default/kubernetes")
	if row := w.awaitStatusCause("set", "starting", "default/kubernetes"); row.State != resourceset.Waiting {
		t.Errorf("a cluster that is still starting is shown as %+v", row)
	}

	cluster.ProvideService()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	if row := w.statusRow("set", "starting"); row.State != resourceset.Applied || row.Cause != "" {
		t.Errorf("once the cluster has everything, it is shown as %+v", row)
	}
}

func TestGuarantee6ATerminatingObjectIsWaitedForAndCreatedAgain(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"while tether runs": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			whole := realConfigMap("anchor", "a: b") + realConfigMap("lingering", "a: b")
			set := w.withPruning(whole)
			w.onWorkload("", "patch", "configmap/lingering", "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
			w.writeSource(set, realConfigMap("anchor", "a: b"))
			w.eventually(func() error {
				live, err := w.realConfigMap("lingering")
				if err == nil && live.DeletionTimestamp == nil {
					return errors.New("the object has not been pruned")
				}
				return err
			})

			w.writeSource(set, whole)
			w.awaitNotApplied(set, "lingering")
			w.awaitStatusCause(set, realName, "lingering")
			if restart {
				w.stop()
			}
			w.onWorkload("", "patch", "configmap/lingering", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
			if restart {
				w.start()
			}
			w.awaitResourcesApplied(set, metav1.ConditionTrue)
			live, err := w.realConfigMap("lingering")
			w.must(err)
			if live.DeletionTimestamp != nil {
				t.Error("the set is applied, and the object is still terminating")
			}
		})
	}
}

func TestASourceWithNoDataIsRecordedAsNotApplied(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.must(w.client.SetSource(w.ctx, w.namespace, "empty", nil))
	content := w.writeSource("full", setting("full", "1"))
	sets := map[string]addonsv1.ClusterResourceSetStrategy{"once": applyOnce, "always": reconcile}
	for set, strategy := range sets {
		w.addSet(set, strategy, "empty", "full")
		w.awaitSourceApplied("a", set, "full", content)
		w.awaitNotApplied(set, "empty")
		w.awaitBinding("a", func(binding *addonsv1.ClusterResourceSetBinding) error {
			return checkRecordedAsNotApplied(binding, set, "empty")
		})
	}

	content = w.writeSource("empty", setting("late", "1"))
	w.awaitSetting(cluster, "late", "1")
	for set := range sets {
		w.awaitSourceApplied("a", set, "empty", content)
	}
}

func checkRecordedAsNotApplied(binding *addonsv1.ClusterResourceSetBinding, set, source string) error {
	for _, entry := range binding.Spec.Bindings {
		for _, record := range entry.Resources {
			isTheSource := entry.ClusterResourceSetName == set && record.Name == source
			if isTheSource && record.Applied != nil && !*record.Applied {
				return nil
			}
		}
	}
	return fmt.Errorf("the set %s has no record of %s with applied: false in %+v", set, source, binding.Spec.Bindings)
}

func TestStatusSaysThatAPausedSetWaitsToBeDeleted(t *testing.T) {
	w := withoutStock(t)
	w.withAppliedSet()
	w.command(0, "pause", "crs/set", "-n", w.namespace)
	w.must(w.sets().Delete(w.ctx, "set", metav1.DeleteOptions{}))
	shown := w.command(1, "status", "set", "-n", w.namespace)
	w.must(mentions(shown.Stdout+shown.Stderr, "deletion", "tether resume"))
}
