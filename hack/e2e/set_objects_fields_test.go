package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
)

// These tests are about the edits that a plain server-side apply gets wrong.

const mainContainer = ".spec.template.spec.containers[0]"

func TestAnEditRemovesTheDefaultsThatItExcludes(t *testing.T) {
	const (
		port     = "ports: [{port: 80}]"
		balancer = "type: LoadBalancer, externalTrafficPolicy: Local, sessionAffinity: ClientIP, " + port
	)
	edits := []struct{ object, before, after, path, want string }{
		{
			object: "deployment/recreate",
			before: appManifest{kind: "Deployment", name: "recreate"}.String(),
			after:  appManifest{kind: "Deployment", name: "recreate", spec: "strategy: {type: Recreate}"}.String(),
			path:   "{.spec.strategy} {.metadata.labels.theirs}", want: `{"type":"Recreate"} stays`,
		},
		{
			object: "deployment/empty-strategy",
			before: appManifest{kind: "Deployment", name: "empty-strategy", spec: "strategy: {}"}.String(),
			after:  appManifest{kind: "Deployment", name: "empty-strategy", spec: "strategy: {type: Recreate}"}.String(),
			path:   "{.spec.strategy}", want: `{"type":"Recreate"}`,
		},
		{
			object: "statefulset/on-delete",
			before: appManifest{kind: "StatefulSet", name: "on-delete"}.String(),
			after:  appManifest{kind: "StatefulSet", name: "on-delete", spec: "updateStrategy: {type: OnDelete}"}.String(),
			path:   "{.spec.updateStrategy}", want: `{"type":"OnDelete"}`,
		},
		{
			object: "daemonset/on-delete",
			before: appManifest{kind: "DaemonSet", name: "on-delete"}.String(),
			after:  appManifest{kind: "DaemonSet", name: "on-delete", spec: "updateStrategy: {type: OnDelete}"}.String(),
			path:   "{.spec.updateStrategy.type}", want: "OnDelete",
		},
		{
			object: "daemonset/volume",
			before: appManifest{kind: "DaemonSet", name: "volume", pod: "volumes: [{name: first}, {name: data}]"}.String(),
			after:  appManifest{kind: "DaemonSet", name: "volume", pod: "volumes: [{name: data, secret: {secretName: s}}]"}.String(),
			path:   "{.spec.template.spec.volumes[*].secret.secretName}{.spec.template.spec.volumes[*].emptyDir}", want: "s",
		},
		{
			object: "service/internal",
			before: serviceManifest("internal", balancer),
			after:  serviceManifest("internal", port),
			path:   "{.spec.type}{.spec.ports[0].nodePort}{.spec.externalTrafficPolicy}{.spec.healthCheckNodePort}{.spec.sessionAffinityConfig}", want: "ClusterIP",
		},
		{
			object: "service/more-ports",
			before: serviceManifest("more-ports", "type: NodePort, ports: [{name: a, port: 80}, {name: b, port: 81}]"),
			after:  serviceManifest("more-ports", "type: ClusterIP, ports: [{name: a, port: 80}, {name: c, port: 82}]"),
			path:   "{.spec.type} {.spec.ports[*].name}{.spec.ports[*].nodePort}", want: "ClusterIP a c",
		},
		{
			object: "service/alias",
			before: serviceManifest("alias", balancer),
			after:  serviceManifest("alias", "type: ExternalName, externalName: example.invalid, "+port),
			path:   "{.spec.type}{.spec.clusterIP}{.spec.ipFamilies}", want: "ExternalName",
		},
	}
	var before, after []string
	for _, edit := range edits {
		before = append(before, edit.before)
		after = append(after, edit.after)
	}
	w := withoutStock(t)
	w.addRealCluster()
	w.deleteServicesAtEnd()
	w.withObjects(before)
	w.patchAs("someone", "deployment/recreate", `{"metadata":{"labels":{"theirs":"stays"}}}`)

	diff := w.diffObjects(after...)
	if w.must(mentions(diff, "- rollingUpdate:", "+ type: Recreate", "- emptyDir: {}")); strings.Contains(diff, "refused") {
		t.Errorf("the diff is:\n%s", diff)
	}
	w.editObjects(after...)
	for _, edit := range edits {
		w.expectLiveField(edit.object, edit.path, edit.want)
	}
	w.expectLiveField("deployment/recreate", "{.metadata.managedFields[*].manager}", "tether someone")
	w.expectNoDiff()

	w.editObjects(edits[0].before)
	w.patchAs("someone", "deployment/recreate", `{"spec":{"strategy":{"rollingUpdate":{"maxSurge":7}}}}`)
	w.writeSource("set", edits[0].after)
	w.awaitNotApplied("set", "another field manager", "spec.strategy.rollingUpdate")
	w.expectLiveField("deployment/recreate", "{.spec.strategy.rollingUpdate.maxSurge}", "7")
}

func TestReconcileChangesAProbeThatApplyOnceCreated(t *testing.T) {
	app := func(container string) string {
		return appManifest{kind: "Deployment", name: "app", container: container}.String()
	}
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	first := w.writeSource("once", app("livenessProbe: {tcpSocket: {port: 80}}, env: [{name: DROPPED}]"))
	w.addSet("once", applyOnce, "once")
	w.awaitSourceApplied(realName, "once", "once", first)
	w.deleteSet("once", metav1.DeletePropagationBackground)
	w.patchAs("injector", "deployment/app", `{"spec":{"template":{"spec":{"containers":[{"name":"main","env":[{"name":"THEIRS"}]}]}}}}`)

	w.stop()
	second := w.writeSource("set", app("livenessProbe: {httpGet: {port: 80, path: /live}}"))
	w.addSetWith("set")
	diff := collapseSpaces(w.command(1, "diff", "set", "-n", w.namespace).Stdout)
	w.must(mentions(diff, "- tcpSocket:", "+ httpGet:", "- - name: DROPPED"))
	w.start()
	w.awaitSourceApplied(realName, "set", "set", second)
	w.expectLiveField("deployment/app", "{"+mainContainer+".livenessProbe.httpGet.path}{"+mainContainer+".livenessProbe.tcpSocket}", "/live")
	w.expectLiveField("deployment/app", "{"+mainContainer+".env[*].name}", "THEIRS")
	w.expectNoDiff()
}

func TestReconcileRemovesWhatStocksApplyOnceSetCreated(t *testing.T) {
	app := func(name, container string) string {
		return appManifest{kind: "Deployment", name: name, container: container}.String()
	}
	const flag = "env: [{name: OLD_FLAG, value: '1'}]"
	const overlay = "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: overlaid, namespace: $NS, labels: {ours: '1'}}\n"
	w := besideStock(t)
	w.addRealCluster()
	first := w.writeSource("once",
		app("later", flag+", livenessProbe: {tcpSocket: {port: 80}}"), app("at-once", flag), app("overlaid", flag), app("owned", flag),
		realConfigMap("settings", "kept: '1', dropped: '1'"))
	w.addPlainSet("once", applyOnce, "once")
	w.awaitSourceApplied(realName, "once", "once", first)
	w.deleteSet("once", metav1.DeletePropagationBackground)
	// These are a controller's, though its field manager has the name of stock's.
	w.patchAs("manager", "configmap/settings", `{"data":{"operator":"theirs"}}`)
	w.patchAs("manager", "deployment/owned", `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"settings","uid":"`+
		w.liveField("configmap/settings", "{.metadata.uid}")+`"}]}}`)

	unchanged := app("at-once", "") + app("owned", "") + overlay
	second := w.writeSource("set", unchanged, app("later", flag+", livenessProbe: {tcpSocket: {port: 80}}"), realConfigMap("settings", "kept: '1', dropped: '1'"))
	w.addSetWith("set")
	if diff := collapseSpaces(w.command(1, "diff", "set", "-n", w.namespace).Stdout); strings.Count(diff, "- - name: OLD_FLAG") != 1 {
		t.Errorf("the variable should go from one Deployment, and the diff is:\n%s", diff)
	}
	w.start()
	w.awaitSourceApplied(realName, "set", "set", second)
	const variables = "{" + mainContainer + ".env[*].name}"
	w.expectLiveField("deployment/at-once", variables, "")

	edit := []string{unchanged, app("later", ""), realConfigMap("settings", "kept: '1'")}
	w.must(mentions(w.diffObjects(edit...), "- - name: OLD_FLAG", "- dropped:"))
	w.editObjects(edit...)
	w.expectLiveField("deployment/later", variables+"{"+mainContainer+".livenessProbe}", "")
	w.awaitRealData("settings", data{"kept": "1", "operator": "theirs"})
	w.expectLiveField("deployment/overlaid", variables, "OLD_FLAG")
	w.expectLiveField("deployment/owned", variables, "OLD_FLAG")
	w.expectNoDiff()
}

func TestReconcileReplacesThePortsAndWebhooksThatStockCreated(t *testing.T) {
	// The webhooks have no rules, so the server calls none.
	webhooks := func(names ...string) string {
		text := "---\napiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\nmetadata: {name: $NS}\nwebhooks:\n"
		for _, name := range names {
			text += "- {name: " + name + ".example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: $NS, name: absent}}}\n"
		}
		return text
	}
	const (
		selector = "selector: {app: a}, "
		twoPorts = selector + "ports: [{name: a, port: 80}, {name: b, port: 81}]"
	)
	w := withoutStock(t)
	w.addRealCluster()
	w.deleteServicesAtEnd()
	created := serviceManifest("moved", selector+"ports: [{port: 80}]") + serviceManifest("fewer", twoPorts) + serviceManifest("overlaid", twoPorts) + webhooks("kept", "dropped")
	// A webhook server that injects its own bundle often has the same field manager.
	created = strings.ReplaceAll(created, "clientConfig: {", "clientConfig: {caBundle: Cg==, ")
	// This is the request that stock sends for an ApplyOnce set.
	w.onWorkload(created, "create", "--field-manager=manager", "-f", "-")
	configuration := "validatingwebhookconfiguration/" + w.namespace

	w.withObjects([]string{
		serviceManifest("moved", selector+"ports: [{port: 8080}]"),
		serviceManifest("fewer", selector+"ports: [{name: a, port: 80}]"),
		serviceManifest("overlaid", "ports: [{name: c, port: 82}]"),
		webhooks("kept"),
	})
	w.expectLiveField("service/moved", "{.spec.ports[*].port} {.spec.ports[*].targetPort}", "8080 8080")
	w.expectLiveField("service/fewer", "{.spec.ports[*].name}", "a")
	w.expectLiveField("service/overlaid", "{.spec.ports[*].name}", "a b c")
	w.expectLiveField(configuration, "{.webhooks[*].name} {.webhooks[*].clientConfig.caBundle}", "kept.example.com Cg==")
	w.expectNoDiff()
}

func TestAListWithOneKeyTwiceArrivesAsWritten(t *testing.T) {
	const (
		variables = "{range " + mainContainer + ".env[*]}{.name}={.value} {end}"
		ports     = "{" + mainContainer + ".ports[*].name}"
	)
	app := func(spec, container string) string {
		return appManifest{kind: "Deployment", name: "app", spec: spec, container: container}.String()
	}
	w := withoutStock(t)
	w.addRealCluster()
	w.withObjects([]string{app("", `args: [old], ports: [{name: web, containerPort: 80}, {name: metrics, containerPort: 80}],
		env: [{name: OPTS, value: a}, {name: SEEN, value: $(OPTS)}, {name: OPTS, value: $(OPTS)+b}]`)})
	w.expectLiveField("deployment/app", variables+ports, "OPTS=a SEEN=$(OPTS) OPTS=$(OPTS)+b web metrics")
	w.expectNoDiff()

	w.onWorkload("", "scale", "deployment/app", "--replicas=3")
	w.patchAs("injector", "deployment/app", `{"spec":{"template":{"spec":{"containers":[{"name":"sidecar","image":"theirs"}],"$setElementOrder/containers":[{"name":"main"},{"name":"sidecar"}]}}}}`)
	edit := app("strategy: {type: Recreate}", "env: [{name: OPTS, value: c}, {name: OPTS, value: d}]")
	w.must(mentions(w.diffObjects(edit), "- - old", "+ value: d"))
	w.editObjects(edit)
	w.expectLiveField("deployment/app", variables+ports+"{"+mainContainer+".args}{.spec.strategy.type}", "OPTS=c OPTS=d Recreate")
	w.expectLiveField("deployment/app", "{.spec.replicas} {.spec.template.spec.containers[*].name}", "3 main sidecar")
	w.expectNoDiff()

	w.editObjects(app("", "env: [{name: OPTS, value: e}]"))
	w.expectLiveField("deployment/app", variables+"{.spec.strategy.type}", "OPTS=e RollingUpdate")

	w.writeSource("set", app("", "env: [{name: OPTS, value: f}, {name: OPTS, value: g}], imagePullPolicey: Never"))
	w.awaitNotApplied("set", "imagePullPolicey")
	w.expectLiveField("deployment/app", variables, "OPTS=e")
}

func TestApplyingDuplicateKeysAgainChangesNothing(t *testing.T) {
	const (
		variables = "env: [{name: A, value: '1'}, {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"
		pod       = "{restartPolicy: Never, containers: [{name: main, image: agent, " + variables + "}]}"
		version   = "{.metadata.uid} {.metadata.generation}"
	)
	// The server adds labels to a Job's template, which may not change afterwards.
	job := func(name, metadata string) string {
		return fmt.Sprintf("---\n{apiVersion: batch/v1, kind: Job, metadata: {name: %s, namespace: $NS}, spec: {template: {%s spec: %s}}}\n", name, metadata, pod)
	}
	manifests := appManifest{kind: "Deployment", name: "app", container: variables}.String() +
		job("plain", "") + job("labelled", "metadata: {labels: {a: b}},") + job("empty-labels", "metadata: {labels: {}},") + job("exported", "metadata: {creationTimestamp: null},")
	w := withoutStock(t)
	w.addRealCluster()
	w.withObjects([]string{manifests}, "recreate=true")
	before := map[string]string{}
	for _, object := range []string{"deployment/app", "job/plain", "job/labelled", "job/empty-labels", "job/exported"} {
		before[object] = w.liveField(object, version)
	}

	w.expectNoDiff()
	w.editObjects(manifests, realConfigMap("another", "a: b"))
	for object, want := range before {
		w.expectLiveField(object, version, want)
	}
}

func TestAnAggregatedRoleKeepsItsRules(t *testing.T) {
	role := func(name, rules, revision string) string {
		return fmt.Sprintf(`---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $NS-%s, labels: {revision: %q}}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {$NS: "true"}}]}
rules: %s
`, name, revision, rules)
	}
	const gathered = `[{apiGroups: [""], resources: [pods], verbs: [get]}]`
	w := withoutStock(t)
	w.addRealCluster()
	// An earlier release applied the rules, so tether is their only owner.
	w.onWorkload(role("earlier", gathered, "0"), "apply", "--server-side", "--field-manager=tether", "-f", "-")
	w.withObjects([]string{role("new", "[]", "1")})
	// The workload server has no controllers, so this stands in for the one that aggregates.
	w.patchAs("clusterrole-aggregation-controller", "clusterrole/"+w.namespace+"-new", "rules: "+gathered)

	edit := []string{role("new", "[]", "2"), role("earlier", "[]", "2")}
	if diff := w.diffObjects(edit...); strings.Contains(diff, "- - get") {
		t.Errorf("the diff removes rules:\n%s", diff)
	}
	w.editObjects(edit...)
	for _, name := range []string{"new", "earlier"} {
		w.expectLiveField("clusterrole/"+w.namespace+"-"+name, "{.metadata.labels.revision} {.rules[*].verbs[*]}", "2 get")
	}
	w.expectNoDiff()
}

func TestAnInjectedCABundleOutlastsAPlaceholder(t *testing.T) {
	// The webhook has no rules and the CRD one version, so the server calls neither.
	manifests := func(bundle, revision string) string {
		return strings.NewReplacer("$BUNDLE", bundle, "$REVISION", revision).Replace(`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NS, labels: {revision: "$REVISION"}}
webhooks:
- {name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: $NS, name: absent}, caBundle: $BUNDLE}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: dials.$NS.example.com, labels: {revision: "$REVISION"}}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Dial, plural: dials}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: absent}, caBundle: $BUNDLE}}}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.metrics.$NS.example.com, labels: {revision: "$REVISION"}}
spec: {group: metrics.$NS.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: $NS, name: absent}, caBundle: $BUNDLE}
`)
	}
	w := withoutStock(t)
	w.addRealCluster()
	holders := []struct{ object, path, patch string }{
		{"validatingwebhookconfiguration/" + w.namespace, "{.webhooks[0].clientConfig.caBundle}", "webhooks: [{name: a.example.com, clientConfig: {caBundle: %s}}]"},
		{"crd/dials." + w.namespace + ".example.com", "{.spec.conversion.webhook.clientConfig.caBundle}", "spec: {conversion: {webhook: {clientConfig: {caBundle: %s}}}}"},
		{"apiservice/v1.metrics." + w.namespace + ".example.com", "{.spec.caBundle}", "spec: {caBundle: %s}"},
	}
	expectBundles := func(bundle, revision string) {
		t.Helper()
		for _, holder := range holders {
			w.expectLiveField(holder.object, "{.metadata.labels.revision} "+holder.path, revision+" "+bundle)
		}
	}
	newBundle := func() string {
		certificate, _, err := cert.GenerateSelfSignedCertKey("example.invalid", nil, nil)
		w.must(err)
		return base64.StdEncoding.EncodeToString(certificate)
	}
	w.withObjects([]string{manifests("Cg==", "1")})
	injected := newBundle()
	for _, holder := range holders {
		w.patchAs("manager", holder.object, fmt.Sprintf(holder.patch, injected))
	}
	w.expectNoDiff()
	w.editObjects(manifests("Cg==", "2"))
	expectBundles(injected, "2")

	for _, revision := range []string{"3", "4"} {
		shipped := newBundle()
		w.editObjects(manifests(shipped, revision))
		expectBundles(shipped, revision)
	}
}

func TestAServerWithoutServerSideApplyIsNamedAsTheCause(t *testing.T) {
	w := withoutStock(t)
	w.addCluster("a").RejectWrites("colour", metav1.Status{Code: http.StatusUnsupportedMediaType, Reason: metav1.StatusReasonUnsupportedMediaType})
	w.start()
	w.writeSource("set", setting("colour", "blue"))
	w.addSetWith("set")
	w.awaitNotApplied("set", "does not support server-side apply")
}
