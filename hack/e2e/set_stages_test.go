package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/proxy"
)

const devThenStaging = "rollout-stages=env=dev; env=staging"

// withStages delivers a=1 to the real cluster in dev, and to simulated ones in staging and prod.
func (w *world) withStages(annotations ...string) (staging, prod *fleet.Cluster) {
	w.Helper()
	w.addRealCluster()
	w.labelCluster(realName, "env", "dev")
	staging, prod = w.addClusterIn("staging", "staging"), w.addClusterIn("prod", "prod")
	w.start()
	w.writeSource("set", stagedAddOn("1"))
	w.addSetWith("set", append(annotations, devThenStaging)...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	return staging, prod
}

// stagedAddOn has one object in the world's namespace. A simulated cluster gets that Namespace too.
func stagedAddOn(value string) string {
	return "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n" + realConfigMap("a", "value: '"+value+"'")
}

func (w *world) checkStagedAddOn(value string, clusters ...*fleet.Cluster) error {
	for _, cluster := range clusters {
		var configMap corev1.ConfigMap
		if object, found := cluster.Object("configmaps", w.namespace, "a"); !found || object.Decode(&configMap) != nil || configMap.Data["value"] != value {
			return fmt.Errorf("%s has %v, want the value %s", cluster.Name(), configMap.Data, value)
		}
	}
	return nil
}

func (w *world) rollout(exitCode int, action string) string {
	w.Helper()
	result := w.command(exitCode, "rollout", action, "set", "-n", w.namespace)
	return collapseSpaces(result.Stdout + result.Stderr)
}

func TestAnEditGoesThroughItsStages(t *testing.T) {
	w := withoutStock(t)
	staging, prod := w.withStages("rollout-soak=manual", "rollout=1")
	w.must(mentions(w.rollout(0, "status"), "env=dev 1 real", "env=staging 1 staging", "the remaining clusters 1 prod", "No edit is rolling out"))
	w.must(mentions(w.rollout(1, "promote"), "no edit is rolling out"))
	w.must(mentions(w.rollout(1, "retry"), "not halted"))

	w.writeSource("set", stagedAddOn("2"))
	w.must(mentions(w.command(0, "status", "-n", w.namespace, "--watch").Stdout, "stage 1 passed, needs promotion"))
	w.awaitRealData("a", data{"value": "2"})
	w.restart(resyncOften)
	w.awaitResyncs()
	w.must(w.checkStagedAddOn("1", staging, prod))
	w.must(mentions(w.rollout(0, "status"), "(latest) Applied", "(last good) Waiting", "waits for 'tether rollout promote'"))

	w.rollout(0, "promote")
	w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "has passed stage 2 of 3 (env=staging)")
	w.must(errors.Join(w.checkStagedAddOn("2", staging), w.checkStagedAddOn("1", prod)))

	// A bad value must not end the wait.
	w.annotateSet("set", "tether/rollout-soak", "a while")
	w.awaitCondition("set", "InvalidAnnotations", metav1.ConditionTrue, "edits wait")
	w.awaitResyncs()
	w.must(w.checkStagedAddOn("1", prod))
	w.annotateSet("set", "tether/rollout-soak", "2s")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(w.checkStagedAddOn("2", prod))
}

func TestAHaltKeepsTheLastGoodRevisionInService(t *testing.T) {
	w := withoutStock(t)
	staging, prod := w.withStages("resync=1s", "rollout=1")
	w.writeSource("dependant", setting("dependant", "1"))
	dependant := handedOver(lab.NewResourceSet("dependant", reconcile, data{"env": "new"}, "dependant"))
	dependant.Annotations["tether/after"] = "set"
	w.createSet(dependant)

	// The edit replaces the source, and the old one goes.
	w.writeSource("bad", stagedAddOn("2"), realConfigMap("BAD", "a: b"))
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Spec.Resources[0].Name = "bad" })
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster real")
	w.must(w.client.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "set", metav1.DeleteOptions{}))
	w.restart()

	prod.Delete("configmaps", w.namespace, "a")
	late := w.addClusterIn("new", "late")
	w.eventually(func() error { return w.checkStagedAddOn("1", staging, prod, late) })
	w.awaitSetting(late, "dependant", "1")
	w.awaitStatusCause("set", "late", "halted, so it has the last good revision")
	w.must(mentions(w.rollout(1, "promote"), "it is halted"))
	w.must(ownedBy(w.getSet("set"))(w.secret("tether-revision-set")))
	if findings := w.findings(); strings.Contains(findings, "tether-revision") {
		t.Errorf("tether check finds:\n%s", findings)
	}

	w.editSet("set", func(set *addonsv1.ClusterResourceSet) {
		delete(set.Annotations, "tether/rollout")
		delete(set.Annotations, "tether/rollout-stages")
	})
	w.eventually(func() error { return gone(w.secret("tether-revision-set")) })
}

func TestANewClusterGetsNoEditWhileTheLastGoodRevisionCannotBeRead(t *testing.T) {
	w := withoutStock(t)
	link := w.throughProxy()
	w.withStages("rollout-soak=manual")
	link.SetRule(func(r proxy.Request) proxy.Fault {
		if strings.HasSuffix(r.Path, "/tether-revision-set") {
			return proxy.Fault{Code: http.StatusInternalServerError}
		}
		return proxy.Fault{}
	})
	w.writeSource("set", stagedAddOn("2"))
	w.awaitCondition("set", "RevisionNotKept", metav1.ConditionTrue)
	late := w.addCluster("late")
	w.awaitResourcesApplied("set", metav1.ConditionUnknown, "Cluster late: the rollout has not reached")
	w.expectWrites(late, 0)
	link.SetRule(nil)

	// "kubectl replace" drops the state. The Secret says which revision was good.
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { delete(set.Annotations, "tether/rollout-state") })
	w.eventually(func() error { return w.checkStagedAddOn("1", late) })
	w.awaitNoCondition("set", "RevisionNotKept")
}

func TestANewClusterCanProveItsStage(t *testing.T) {
	w := withoutStock(t)
	staging, _ := w.withStages()
	w.pauseCluster(realName, true)
	w.writeSource("set", stagedAddOn("2"))
	w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "No cluster of this stage can be tried")
	name := "dev"
	for compareRolloutOrder(name, realName) > 0 {
		name += "x" // It is to be within the wave.
	}
	w.done(w.client.CreateCluster(w.ctx, lab.Cluster{
		Namespace: w.namespace, Name: name, Labels: data{"fleet": "test", "env": "dev"}, Kubeconfig: w.simulate(name).Kubeconfig(),
	}))
	w.eventually(func() error { return w.checkStagedAddOn("2", staging) })
}

func TestARevertGoesAtOnceAndARetryGoesOn(t *testing.T) {
	w := withoutStock(t)
	staging, prod := w.withStages()
	prod.RejectWrites("a", overQuota)
	w.writeSource("set", stagedAddOn("2"))
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster prod")
	prod.AcceptWrites("a")
	w.rollout(0, "retry")
	w.awaitNoCondition("set", "RollingOut")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(w.checkStagedAddOn("2", staging, prod))

	prod.RejectWrites("a", overQuota)
	w.writeSource("set", stagedAddOn("3"))
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster prod")
	// In waves, the revert would wait for dev.
	w.pauseCluster(realName, true)
	w.writeSource("set", stagedAddOn("2"))
	w.eventually(func() error { return w.checkStagedAddOn("2", staging) })
}

func TestWithoutPermissionToKeepARevisionAHaltBlocksNewClusters(t *testing.T) {
	w := withoutStock(t)
	w.throughProxy().SetRule(func(r proxy.Request) proxy.Fault {
		if r.Method == http.MethodPost && r.Concerns("secrets") {
			return proxy.Fault{Code: http.StatusForbidden}
		}
		return proxy.Fault{}
	})
	w.withStages()
	w.awaitCondition("set", "RevisionNotKept", metav1.ConditionTrue, "may not create")
	w.must(mentions(w.command(0, "status", "-n", w.namespace).Stdout, "last good revision is not kept"))
	w.writeSource("set", stagedAddOn("2"), realConfigMap("BAD", "a: b"))
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster real")
	late := w.addCluster("late")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Failed on 1 of 4")
	w.awaitStatusCause("set", "late", "the rollout is halted")
	w.expectWrites(late, 0)
}

func TestAnObjectThatMovesToAHeldEditIsNotPruned(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.addClusterIn("dev", "dev")
	namespace, from := "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n", w.namespace
	w.start()
	w.writeSource(from, realConfigMap("stays", "a: b"), realConfigMap("moves", "a: b"), realConfigMap("leaves", "a: b"))
	w.addSetWith(from, "prune=true")
	w.writeSource("set", namespace)
	w.addSetWith("set", devThenStaging, "rollout-soak=manual")
	w.awaitAllApplied()

	w.writeSource("set", namespace, realConfigMap("moves", "a: b"))
	w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "promote")
	w.editAndSettle(from, realConfigMap("stays", "a: b"))
	w.must(gone(w.realConfigMap("leaves")))
	w.expectReal("moves")
}

func TestWhatAWaveWaitsFor(t *testing.T) {
	const setupJob = `---
{apiVersion: batch/v1, kind: Job, metadata: {name: setup, namespace: $NS}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
`
	const gauge = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gauges.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Gauge, plural: gauges}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
{apiVersion: $NS.example.com/v1, kind: Gauge, metadata: {name: one, namespace: $NS}, status: {conditions: [{type: Reconciling, status: "True"}]}}
`
	t.Parallel()
	for name, test := range map[string]struct {
		edit         string
		before, then func(*world)
		waitsFor     string
	}{
		"a Job":             {edit: setupJob, waitsFor: "/setup has not finished"},
		"a custom resource": {edit: gauge, waitsFor: "/one is not ready: it has the condition Reconciling"},
		"another set": {
			before:   func(w *world) { w.annotateSet("set", "tether/after", "absent") },
			waitsFor: "comes after the set absent",
		},
		"a Cluster that is paused after it got the edit": {
			edit: app("app:2"),
			then: func(w *world) {
				w.reportApp("app:2", appsv1.DeploymentStatus{})
				w.pauseCluster(realName, true)
			},
			waitsFor: "the Cluster is paused",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			staging, prod := w.withStages()
			if test.before != nil {
				test.before(w)
			}
			w.writeSource("set", stagedAddOn("2"), test.edit)
			if test.then != nil {
				w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "is not ready")
				test.then(w)
			}
			w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, "stage 1 of 3", test.waitsFor)
			w.annotateSet("set", "tether/rollout-timeout", "3s")
			w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, "halted at Cluster real: after 3s", test.waitsFor)
			w.must(w.checkStagedAddOn("1", staging, prod))
		})
	}
}
