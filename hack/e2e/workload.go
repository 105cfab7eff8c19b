package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

// realName is the Cluster that leads to the real workload server.
const realName = "real"

// workload returns the real workload cluster, and starts it if no test has yet.
func (w *world) workload() *server {
	w.Helper()
	workload.ensureStarted(w.T)
	return workload
}

// addRealCluster also gives the world its namespace on the workload server.
// Stock reaches that server as plane.Tether too.
func (w *world) addRealCluster() {
	w.Helper()
	w.must(w.workload().client.CreateNamespace(w.ctx, w.namespace))
	w.Cleanup(w.deleteAPIServices)
	w.register(lab.Cluster{Name: realName, Kubeconfig: w.workload().Kubeconfig(plane.Tether)})
}

// deleteAPIServices removes those that lead to the world's namespace. No Pod ever serves
// one, and for as long as it exists no other test can have a Namespace pruned.
func (w *world) deleteAPIServices() {
	const path = "/apis/apiregistration.k8s.io/v1/apiservices"
	client := workload.client.CoreV1().RESTClient()
	reply, err := client.Get().AbsPath(path).DoRaw(suiteCtx) // w.ctx has ended.
	w.must(err)
	var list struct {
		Items []struct {
			Metadata metav1.ObjectMeta
			Spec     struct{ Service struct{ Namespace string } }
		}
	}
	w.must(json.Unmarshal(reply, &list))
	for _, item := range list.Items {
		if item.Spec.Service.Namespace == w.namespace {
			w.must(client.Delete().AbsPath(path, item.Metadata.Name).Do(suiteCtx).Error())
		}
	}
}

// awaitRealData waits for a ConfigMap on the real workload server to hold exactly this.
func (w *world) awaitRealData(name string, want map[string]string) (configMap *corev1.ConfigMap) {
	w.Helper()
	w.eventually(func() (err error) {
		configMap, err = w.workload().client.CoreV1().ConfigMaps(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
		if err == nil && !maps.Equal(configMap.Data, want) {
			return fmt.Errorf("%s holds %v, want %v", name, configMap.Data, want)
		}
		return err
	})
	return configMap
}

func realConfigMap(name, fields string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: $NS}\ndata: {%s}\n", name, fields)
}

const (
	widgetDefinition = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	widget = "---\napiVersion: $NS.example.com/v1\nkind: Widget\nmetadata: {name: one, namespace: $NS}\n"
)

// applyAsSomeoneElse sets fields of a ConfigMap on the workload server.
func (w *world) applyAsSomeoneElse(name string, fields data) {
	w.Helper()
	w.done(w.workload().client.CoreV1().ConfigMaps(w.namespace).Apply(w.ctx,
		corev1apply.ConfigMap(name, w.namespace).WithData(fields), metav1.ApplyOptions{FieldManager: "someone", Force: true}))
}

func (w *world) readReal(path string) error {
	return w.workload().client.CoreV1().RESTClient().Get().AbsPath(strings.ReplaceAll(path, "$NS", w.namespace)).Do(w.ctx).Error()
}

// onWorkload runs kubectl in the world's namespace of the real workload server.
func (w *world) onWorkload(input string, args ...string) string {
	w.Helper()
	output, err := w.workload().Kubectl(w.ctx, strings.ReplaceAll(input, "$NS", w.namespace), append([]string{"-n", w.namespace}, args...)...)
	w.must(err)
	return output
}

func (w *world) realConfigMap(name string) (*corev1.ConfigMap, error) {
	return w.workload().client.CoreV1().ConfigMaps(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
}

func (w *world) expectReal(names ...string) {
	w.Helper()
	for _, name := range names {
		w.must(exists(w.realConfigMap(name)))
	}
}
