package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// These tests are about what an apply means, so they use the real workload server.

func TestApplyOnceOnlyCreates(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.applyAsSomeoneElse("theirs", data{"by": "them"})
	w.start()
	first := w.writeSource("addon", realConfigMap("theirs", "by: us"), realConfigMap("ours", "by: us"))
	w.addSet("set", applyOnce, "addon")
	w.awaitSourceApplied(realName, "set", "addon", first)
	w.awaitRealData("theirs", data{"by": "them"})
	w.awaitRealData("ours", data{"by": "us"})

	w.must(w.workload().client.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "ours", metav1.DeleteOptions{}))
	w.writeSource("addon", realConfigMap("ours", "by: an edit"))
	later := w.writeSource("later", realConfigMap("later", "by: us"))
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) {
		set.Spec.Resources = append(set.Spec.Resources, configMapRef("later"))
	})
	w.awaitSourceApplied(realName, "set", "later", later)
	w.awaitSourceApplied(realName, "set", "addon", first)
	w.must(gone(w.workload().client.CoreV1().ConfigMaps(w.namespace).Get(w.ctx, "ours", metav1.GetOptions{})))
}

func TestReconcileOwnsOnlyTheFieldsThatTheManifestNames(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("addon", realConfigMap("settings", "forced: ours, dropped: ours"))
	w.addSet("set", reconcile, "addon")
	w.awaitRealData("settings", data{"forced": "ours", "dropped": "ours"})

	w.applyAsSomeoneElse("settings", data{"forced": "theirs", "extra": "theirs"})
	w.writeSource("addon", realConfigMap("settings", "forced: ours, text: '${REGION}'"))
	applied := w.awaitRealData("settings", data{"forced": "ours", "text": "${REGION}", "extra": "theirs"})
	if !slices.ContainsFunc(applied.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "tether" && entry.Operation == metav1.ManagedFieldsOperationApply
	}) {
		t.Errorf("tether is not among the appliers: %v", applied.ManagedFields)
	}
	w.awaitEvent(corev1.EventTypeNormal, "SourceChanged", "ConfigMap addon")
}

func TestStocksFieldsAreTakenOverOnce(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	first := w.writeSource("addon", realConfigMap("settings", "kept: '1', dropped: '1'"))
	w.addPlainSet("set", reconcile, "addon")
	w.awaitSourceApplied(realName, "set", "addon", first)
	w.applyAsSomeoneElse("settings", data{"extra": "theirs"})
	w.start()
	w.command(0, "take", "crs", "set", "-n", w.namespace)
	w.awaitCondition("set", clusterv1.PausedCondition, metav1.ConditionTrue)

	second := w.writeSource("addon", realConfigMap("settings", "kept: '2'"))
	w.awaitRealData("settings", data{"kept": "2", "extra": "theirs"})
	w.awaitSourceApplied(realName, "set", "addon", second)

	// From now on, a field of "manager" is some other program's, even after a restart.
	w.stop()
	w.done(w.workload().client.CoreV1().ConfigMaps(w.namespace).Patch(w.ctx, "settings", types.MergePatchType,
		[]byte(`{"data":{"operator":"theirs"}}`), metav1.PatchOptions{FieldManager: "manager"}))
	w.start()
	w.writeSource("addon", realConfigMap("settings", "kept: '3'"))
	w.awaitRealData("settings", data{"kept": "3", "extra": "theirs", "operator": "theirs"})
}

func TestReconcileRemovesWhatAnApplyOnceSetCreated(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	content := w.writeSource("old", realConfigMap("settings", "kept: '1', dropped: '1'"))
	w.addSet("set", applyOnce, "old")
	w.awaitSourceApplied(realName, "set", "old", content)
	w.deleteSet("set", metav1.DeletePropagationBackground)

	w.writeSource("new", realConfigMap("settings", "kept: '2'"))
	w.addSet("set", reconcile, "new")
	w.awaitRealData("settings", data{"kept": "2"})
}

func TestSetsThatShipOneObjectAreReportedAndDoNotFight(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	for _, set := range []struct {
		name     string
		strategy addonsv1.ClusterResourceSetStrategy
		fields   string
	}{{"a", applyOnce, "a: '1'"}, {"b", reconcile, "b: '1', both: b"}, {"c", reconcile, "c: '1', both: c"}} {
		w.writeSource(set.name, realConfigMap("shared", set.fields))
		w.addSet(set.name, set.strategy, set.name)
		w.awaitResourcesApplied(set.name, metav1.ConditionTrue)
	}
	w.awaitRealData("shared", data{"a": "1", "b": "1", "c": "1", "both": "b"})
	w.awaitCondition("b", "Overlapping", metav1.ConditionTrue, "Cluster real: ConfigMap "+w.namespace+"/shared also comes from the set a")

	w.writeSource("c", realConfigMap("shared", "both: c, added: '2'"))
	w.awaitRealData("shared", data{"a": "1", "b": "1", "added": "2", "both": "b"})
}

func TestNamespacesAndDefinitionsGoFirst(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("objects", strings.Replace(widget, "namespace: $NS", "namespace: $NS-new", 1))
	w.writeSource("foundations", widgetDefinition, "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $NS-new}\n")
	w.addSet("set", applyOnce, "objects", "foundations")

	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(w.readReal("/apis/$NS.example.com/v1/namespaces/$NS-new/widgets/one"))
	if log := w.log(); strings.Contains(log, `status="False"`) {
		t.Errorf("the first attempt failed:\n%s", log)
	}
}

func TestACustomResourceFollowsALateDefinition(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("addon", widget, realConfigMap("settings", "a: b"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Widget", "does not serve this kind")
	w.awaitRealData("settings", data{"a": "b"})

	w.must(w.workload().client.CoreV1().RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", "application/yaml").Body([]byte(strings.ReplaceAll(widgetDefinition, "$NS", w.namespace))).Do(w.ctx).Error())
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(w.readReal("/apis/$NS.example.com/v1/namespaces/$NS/widgets/one"))
}

func TestAnUnavailableAPIServiceBlocksNothingElse(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("addon", `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.$NS.example.com}
spec: {group: $NS.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: $NS, name: absent}}
`)
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.eventually(func() error {
		return mentions(fmt.Sprint(w.readReal("/apis/$NS.example.com/v1")), "unable to handle the request")
	})

	w.stop() // A new connection has discovered nothing.
	w.start()
	w.writeSource("addon", widget, realConfigMap("settings", "a: b"))
	w.awaitRealData("settings", data{"a": "b"})
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Widget", "unable to handle the request")
}

func TestAnImmutableFieldIsNamedAndBlocksNothingElse(t *testing.T) {
	daemonSet := func(app string) string {
		return fmt.Sprintf(`---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: $NS}
spec:
  selector: {matchLabels: {app: %s}}
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: agent, image: agent}]}}
`, app)
	}
	const role = "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: after, namespace: $NS}\n"
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("addon", daemonSet("old"))
	w.addSet("set", reconcile, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	w.writeSource("addon", daemonSet("new"), role)
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "DaemonSet "+w.namespace+"/agent", "spec.selector", "field is immutable")
	w.must(w.readReal("/apis/rbac.authorization.k8s.io/v1/namespaces/$NS/roles/after"))
	kept, err := w.workload().client.AppsV1().DaemonSets(w.namespace).Get(w.ctx, "agent", metav1.GetOptions{})
	if w.must(err); kept.Spec.Selector.MatchLabels["app"] != "old" {
		t.Error("the DaemonSet was recreated")
	}
}

// Since Kubernetes 1.25, the lowest addresses of the range are handed out last.
// Were they not, 200 of 254 would all but surely include some of those 16.
func TestAddonServicesLeaveKubeDNSItsAddress(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	var manifests []string
	for i := range 200 {
		manifests = append(manifests, fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {name: web-%d, namespace: $NS}\nspec: {ports: [{port: 80}]}\n", i))
	}
	w.writeSource("addon", manifests...)
	w.addSet("set", applyOnce, "addon")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	services := w.workload().client.CoreV1().Services(w.namespace)
	created, err := services.List(w.ctx, metav1.ListOptions{})
	if w.must(err); len(created.Items) != len(manifests) {
		t.Fatalf("got %d Services", len(created.Items))
	}
	for _, service := range created.Items {
		if netip.MustParseAddr(service.Spec.ClusterIP).Less(netip.MustParseAddr("10.96.0.17")) {
			t.Errorf("%s has the reserved address %s", service.Name, service.Spec.ClusterIP)
		}
	}
	w.done(services.Create(w.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-dns"},
		Spec:       corev1.ServiceSpec{ClusterIP: "10.96.0.10", Ports: []corev1.ServicePort{{Port: 53}}},
	}, metav1.CreateOptions{}))

	// The server refuses the taken address before it looks at the name.
	w.writeSource("dns", "apiVersion: v1\nkind: Service\nmetadata: {name: kube-dns, namespace: $NS}\nspec: {clusterIP: 10.96.0.10, ports: [{port: 53}]}\n")
	w.addSet("dns", applyOnce, "dns")
	w.awaitResourcesApplied("dns", metav1.ConditionTrue)
	w.must(w.workload().client.CoreV1().RESTClient().Delete().Namespace(w.namespace).Resource("services").Do(w.ctx).Error())
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("windows", "\uFEFF", strings.ReplaceAll("# Nothing here\n"+realConfigMap("windows", "a: b"), "\n", "\r\n"))
	w.writeSource("list", `{"apiVersion":"v1","kind":"List","items":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"$NS"}}]}`)
	w.createSecret("array", addonsv1.ClusterResourceSetSecretType,
		`[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"array","namespace":"$NS"},"data":{"a":"b"}},
		  {"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":"$NS","namespace":"ignored"}}]`)
	for _, strategy := range []addonsv1.ClusterResourceSetStrategy{applyOnce, reconcile} {
		name := strings.ToLower(string(strategy))
		w.addSetOf(name, strategy, configMapRef("windows"), configMapRef("list"), secretRef("array"))
		w.awaitResourcesApplied(name, metav1.ConditionTrue)
	}
	w.awaitRealData("windows", data{"a": "b"})
	w.awaitRealData("array", data{"a": "b"})
	w.must(w.readReal("/api/v1/namespaces/default/configmaps/$NS"))
	w.must(w.readReal("/apis/rbac.authorization.k8s.io/v1/clusterroles/$NS"))
}

func TestSecretValuesAreNeverShown(t *testing.T) {
	const value = "hunter2"
	w := besideStock(t)
	w.addRealCluster()
	w.start("-v=7")
	w.createSecret("unparsed", addonsv1.ClusterResourceSetSecretType, "password: *"+value+"\n")
	w.createSecret("refused", addonsv1.ClusterResourceSetSecretType,
		"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, namespace: $NS, labels: {password: '"+value+"!'}}\n"+realConfigMap("b", "password: ["+value+"]"))
	w.writeSource("holds-a-secret", "apiVersion: v1\nkind: Secret\nmetadata: {name: c, namespace: $NS}\nstringData: {password: ["+value+"]}\n")
	var shown string
	for _, strategy := range []addonsv1.ClusterResourceSetStrategy{applyOnce, reconcile} {
		name := strings.ToLower(string(strategy))
		w.addSetOf(name, strategy, secretRef("unparsed"), secretRef("refused"), configMapRef("holds-a-secret"))
		shown += w.awaitResourcesApplied(name, metav1.ConditionFalse, "Secret unparsed", "metadata.labels", "/b from Secret refused", "/c from ConfigMap").Message
	}
	w.awaitEvent(corev1.EventTypeWarning, "NotApplied", "metadata.labels")

	shown += fmt.Sprint(w.events()) + w.log()
	for _, secret := range []string{value, w.workload().Config("tether").BearerToken} {
		if at := strings.Index(shown, secret); at >= 0 {
			t.Errorf("a secret is shown: %s", shown[max(0, at-300):at+len(secret)])
		}
	}
}
