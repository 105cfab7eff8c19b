package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// appManifest is a workload with one container. spec, pod and container are
// further fields in YAML's flow style, and may be empty.
type appManifest struct{ kind, name, spec, pod, container string }

func (m appManifest) String() string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: %s
metadata: {name: %s, namespace: $NS}
spec: {
  selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: main, image: agent, %[5]s}], %[4]s}},
  %[3]s}
`, m.kind, m.name, m.spec, m.pod, m.container)
}

func serviceManifest(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {name: %s, namespace: $NS}\nspec: {%s}\n", name, spec)
}

// withObjects starts tether, and has the Reconcile set "set" deliver manifests to the real workload server.
func (w *world) withObjects(manifests []string, annotations ...string) {
	w.Helper()
	w.start()
	content := w.writeSource("set", manifests...)
	w.addSetWith("set", annotations...)
	w.awaitSourceApplied(realName, "set", "set", content)
}

// diffObjects returns what "tether diff" says of an edit of the source "set".
func (w *world) diffObjects(manifests ...string) string {
	w.Helper()
	edit, err := json.Marshal(&corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: "set"},
		Data:       data{sourceKey: strings.ReplaceAll(strings.Join(manifests, ""), "$NS", w.namespace)},
	})
	w.must(err)
	return collapseSpaces(w.command(1, "diff", "set", "-n", w.namespace, "-f", w.writeFile(edit)).Stdout)
}

// editObjects edits the source "set", and waits until it is applied.
func (w *world) editObjects(manifests ...string) {
	w.Helper()
	w.awaitSourceApplied(realName, "set", "set", w.writeSource("set", manifests...))
}

// expectNoDiff requires "tether diff" to find the set "set" settled.
func (w *world) expectNoDiff() {
	w.Helper()
	w.command(0, "diff", "set", "-n", w.namespace)
}

// liveField reads a JSONPath of KIND/NAME on the real workload server.
func (w *world) liveField(object, path string) string {
	w.Helper()
	return strings.TrimSpace(w.onWorkload("", "get", object, "--show-managed-fields", "-o", "jsonpath="+path))
}

func (w *world) expectLiveField(object, path, want string) {
	w.Helper()
	if got := w.liveField(object, path); got != want {
		w.Errorf("%s has %s = %q, want %q", object, path, got, want)
	}
}

// patchAs sends a strategic merge patch to the real workload server, as a field manager.
func (w *world) patchAs(manager, object, patch string) {
	w.Helper()
	w.onWorkload("", "patch", object, "--field-manager="+manager, "-p", patch)
}

// deleteServicesAtEnd frees their addresses, of which the shared server has few.
func (w *world) deleteServicesAtEnd() {
	w.Cleanup(func() {
		request := w.workload().client.CoreV1().RESTClient().Delete().Namespace(w.namespace).Resource("services")
		if err := request.Do(suiteCtx).Error(); err != nil {
			w.Errorf("deleting the Services: %v", err)
		}
	})
}
