package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
)

func TestATerminatingObjectIsCreatedAgainOnceItIsGone(t *testing.T) {
	const (
		held    = "---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: $NS, finalizers: [example.com/hold]}\n"
		release = `{"metadata":{"finalizers":null}}`
	)
	w := withoutStock(t)
	w.addRealCluster()
	doomed := w.namespace + "-doomed"
	definition := "crd/widgets." + w.namespace + ".example.com"
	w.onWorkload(widgetDefinition+"---\n{apiVersion: v1, kind: Namespace, metadata: {name: $NS-doomed}}\n", "create", "-f", "-")
	w.onWorkload("", "wait", "--for=condition=Established", definition)
	holders := fmt.Sprintf(held, "v1", "ConfigMap", "applyonce") + fmt.Sprintf(held, "v1", "ConfigMap", "reconcile") +
		fmt.Sprintf(held, "$NS.example.com/v1", "Widget", "held")
	w.eventually(func() error { return w.readReal("/apis/$NS.example.com/v1/widgets") })
	w.onWorkload(holders, "create", "-f", "-")
	w.onWorkload("", "delete", "--wait=false", "configmap/applyonce", "configmap/reconcile", "namespace/"+doomed, definition)
	w.onWorkload("", "wait", "--for=condition=Terminating", definition)

	w.start()
	strategies := map[string]addonsv1.ClusterResourceSetStrategy{"applyonce": applyOnce, "reconcile": reconcile}
	for name, strategy := range strategies {
		w.writeSource(name, realConfigMap(name, "a: b"))
		w.addSet(name, strategy, name)
		w.writeSource(name+"-namespace", strings.ReplaceAll(realConfigMap(name, "a: b"), "$NS", doomed))
		w.addSet(name+"-namespace", strategy, name+"-namespace")
		w.writeSource(name+"-definition", strings.Replace(widget, "name: one", "name: "+name, 1))
		w.addSet(name+"-definition", strategy, name+"-definition")
	}
	for name := range strategies {
		w.awaitNotApplied(name, "the object is terminating")
		w.awaitNotApplied(name+"-namespace", "its Namespace is terminating")
		w.awaitNotApplied(name+"-definition", "its CustomResourceDefinition is terminating")
	}

	for name := range strategies {
		w.patchAs("holder", "configmap/"+name, release)
	}
	for name := range strategies {
		w.awaitResourcesApplied(name, metav1.ConditionTrue)
		if created := w.awaitRealData(name, data{"a": "b"}); created.DeletionTimestamp != nil {
			t.Errorf("%s is the old object", name)
		}
	}
}

func TestRecreatingAServiceNeverLosesIt(t *testing.T) {
	const (
		port = "ports: [{port: 80}]"
		// Node ports and addresses this low are handed out last, so no other test has them.
		fixedPorts  = "type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30012, ports: [{port: 80, nodePort: 30011}]"
		freeAddress = "10.96.0.13"
		// The Service "kubernetes" has this one.
		takenAddress = "10.96.0.1"
		// This one is outside the cluster's range.
		foreignAddress = "192.0.2.1"
		identity       = "{.metadata.uid} {.spec.clusterIP}"
	)
	w := withoutStock(t)
	w.addRealCluster()
	w.deleteServicesAtEnd()
	w.withObjects([]string{serviceManifest("edge", fixedPorts+", loadBalancerClass: example.com/a"), serviceManifest("web", port)}, "recreate=true")

	edit := []string{serviceManifest("edge", fixedPorts+", loadBalancerClass: example.com/b"), serviceManifest("web", port+", clusterIP: "+freeAddress)}
	if diff := w.diffObjects(edit...); strings.Contains(diff, "refused") || !strings.Contains(diff, "recreate") {
		t.Errorf("the diff is:\n%s", diff)
	}
	w.editObjects(edit...)
	w.expectLiveField("service/edge", "{.spec.loadBalancerClass} {.spec.ports[0].nodePort} {.spec.healthCheckNodePort}", "example.com/b 30011 30012")
	w.expectLiveField("service/web", "{.spec.clusterIP}", freeAddress)

	before := w.liveField("service/web", identity)
	w.writeSource("set", serviceManifest("web", port+", clusterIP: "+takenAddress))
	w.awaitNotApplied("set", "not recreated", "another Service has the cluster IP")
	w.writeSource("set", serviceManifest("web", "ports: [{port: 80, nodePort: 30013}], clusterIP: None"))
	w.awaitNotApplied("set", "not recreated", "would refuse the new object", "nodePort")
	w.writeSource("set", serviceManifest("web", port+", clusterIP: "+foreignAddress))
	w.awaitNotApplied("set", "not recreated", foreignAddress)
	w.expectLiveField("service/web", identity, before)
}

func TestAnObjectIsNotRecreatedForItsName(t *testing.T) {
	app := appManifest{kind: "Deployment", name: "immutable"}
	w := withoutStock(t)
	w.addRealCluster()
	w.withObjects([]string{app.String()}, "recreate=true")
	w.patchAs("someone", "deployment/immutable", `{"spec":{"strategy":{"rollingUpdate":{"maxSurge":7}}}}`)
	uid := w.liveField("deployment/immutable", "{.metadata.uid}")

	// The refusal quotes the name, and is not about a field that cannot change.
	app.spec = "strategy: {type: Recreate}"
	w.writeSource("set", app.String())
	w.awaitNotApplied("set", "spec.strategy.rollingUpdate")
	w.expectLiveField("deployment/immutable", "{.metadata.uid}", uid)
}

func TestAFallbackShowsNoValueOfASecret(t *testing.T) {
	const value = "hunter2"
	secret := func(secretType, rest string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, type: %s, metadata: {name: login, namespace: $NS, %s}}\n", secretType, rest)
	}
	w := withoutStock(t)
	w.addRealCluster()
	w.withObjects([]string{secret("Opaque", "")}, "recreate=true")

	// The server quotes the value in each of these refusals.
	for _, edit := range []struct{ manifest, field string }{
		// The dry run before a recreation is refused.
		{manifest: secret("example.com/other", "labels: {a: '"+value+"!'}"), field: "metadata.labels"},
		// The update that stands in for an apply with duplicates is refused.
		{manifest: secret("Opaque", "finalizers: ['"+value+"!', '"+value+"!']"), field: "metadata.finalizers"},
	} {
		w.writeSource("set", edit.manifest)
		w.awaitNotApplied("set", edit.field)
		shown := fmt.Sprint(w.getSet("set").Status.Conditions, w.diffObjects(edit.manifest), w.log())
		if strings.Contains(shown, value) {
			t.Errorf("the value is in:\n%s", shown)
		}
	}
}

func TestAnObjectIsPutBackIfItsReplacementIsRefused(t *testing.T) {
	// The policy passes the dry run, as a quota that fills up in between would.
	const policy = `---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NS}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
  validations: [{expression: "request.dryRun || object.data.value != 'new'", message: not this one}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NS}
spec: {policyName: $NS, validationActions: [Deny]}
`
	frozen := func(value string) string { return realConfigMap("frozen", "value: "+value) + "immutable: true\n" }
	w := withoutStock(t)
	w.addRealCluster()
	w.onWorkload(policy, "create", "-f", "-")
	w.withObjects([]string{frozen("old")}, "recreate=true")
	w.patchAs("someone", "configmap/frozen", `{"metadata":{"labels":{"theirs":"stays"}}}`)
	w.eventually(func() error {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}, Data: data{"value": "new"}}
		_, err := w.workload().client.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, probe, metav1.CreateOptions{})
		return mentions(fmt.Sprint(err), "not this one")
	})

	w.writeSource("set", frozen("new"))
	w.awaitNotApplied("set", "put back", "not this one")
	w.awaitRealData("frozen", data{"value": "old"})
	requests := func(verb string) int {
		return len(slices.DeleteFunc(w.writesSince(workload, 0), func(r plane.Request) bool { return r.Verb != verb || !strings.Contains(r.URI, "/frozen") }))
	}
	patches := requests("patch")
	w.eventually(func() error {
		if retries := requests("patch") - patches; retries < 2 {
			return fmt.Errorf("it has been tried again %d times", retries)
		}
		return nil
	})
	if deletes := requests("delete"); deletes != 1 {
		t.Errorf("it was deleted %d times", deletes)
	}
	w.editObjects(frozen("old"))
	w.expectLiveField("configmap/frozen", "{.metadata.labels.theirs} {.metadata.managedFields[*].manager}", "stays tether someone")
}

func TestPruningListsLargeObjectsInPages(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	var manifests []string
	for i := range 48 {
		name := fmt.Sprintf("adopted-%02d", i)
		manifests = append(manifests, realConfigMap(name, "a: b"))
		w.done(w.workload().client.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Annotations: data{corev1.LastAppliedConfigAnnotation: strings.Repeat("x", 190<<10)},
		}}, metav1.CreateOptions{FieldManager: "kubectl-client-side-apply"}))
	}
	w.start()
	w.writeSource(w.namespace, manifests...)
	w.addSetWith(w.namespace, "prune=true")
	w.awaitResourcesApplied(w.namespace, metav1.ConditionTrue)

	// One is on the first page, and one on the last.
	w.editAndSettle(w.namespace, manifests[1:47]...)
	w.eventually(func() error {
		var deleted []string
		for _, write := range slices.DeleteFunc(w.writesSince(workload, 0), func(r plane.Request) bool { return r.Verb != "delete" }) {
			deleted = append(deleted, write.Name)
		}
		if slices.Sort(deleted); !slices.Equal(deleted, []string{"adopted-00", "adopted-47"}) {
			return fmt.Errorf("tether deleted %v", deleted)
		}
		return nil
	})
	// Other tests list ConfigMaps in all namespaces.
	w.stop()
	w.must(w.workload().client.CoreV1().ConfigMaps(w.namespace).DeleteCollection(w.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}
