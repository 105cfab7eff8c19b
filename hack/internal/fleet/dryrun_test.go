package fleet

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

func TestADryRunAnswersAndStoresNothing(t *testing.T) {
	fleet, err := New()
	must(t, err)
	defer fleet.Close()
	cluster, err := fleet.Add(t.Context(), "a")
	must(t, err)
	must(t, cluster.Put("configmaps", configMap("existing", "old")))
	before := cluster.store.snapshot("configmaps")

	config, err := clientcmd.RESTConfigFromKubeConfig(cluster.Kubeconfig())
	must(t, err)
	config.QPS = -1
	protobufClient := corev1client.NewForConfigOrDie(config)
	config.ContentType = runtime.ContentTypeJSON
	client := corev1client.NewForConfigOrDie(config).RESTClient()
	dryRun := func(request *rest.Request) *rest.Request {
		return request.Namespace("default").Resource("configmaps").Param("dryRun", metav1.DryRunAll)
	}
	options := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}

	for _, test := range []struct {
		name    string
		request *rest.Request
		// wantValue is what the answer must hold. It is empty for a delete or a refusal.
		wantValue  string
		wantReason metav1.StatusReason
	}{
		{name: "create", request: dryRun(client.Post()).Body(configMap("added", "new")), wantValue: "new"},
		{name: "create what exists", request: dryRun(client.Post()).Body(configMap("existing", "new")), wantReason: metav1.StatusReasonAlreadyExists},
		{name: "apply to create", request: dryRun(client.Patch(types.ApplyYAMLPatchType)).Name("added").Body([]byte(manifest("added"))), wantValue: "new"},
		{name: "apply to update", request: dryRun(client.Patch(types.ApplyYAMLPatchType)).Name("existing").Body([]byte(manifest("existing"))), wantValue: "new"},
		{name: "merge patch", request: dryRun(client.Patch(types.MergePatchType)).Name("existing").Body([]byte(`{"data": {"key": "new"}}`)), wantValue: "new"},
		{name: "JSON patch", request: dryRun(client.Patch(types.JSONPatchType)).Name("existing").Body([]byte(`[{"op": "add", "path": "/data/key", "value": "new"}]`)), wantValue: "new"},
		{name: "delete, asked in the query", request: dryRun(client.Delete()).Name("existing")},
		{name: "delete, asked in the body", request: client.Delete().Namespace("default").Resource("configmaps").Name("existing").Body(&options)},
		{name: "delete what is missing", request: dryRun(client.Delete()).Name("missing"), wantReason: metav1.StatusReasonNotFound},
	} {
		t.Run(test.name, func(t *testing.T) {
			result := test.request.Do(t.Context())
			if err := result.Error(); err != nil || test.wantReason != "" {
				if test.wantReason == "" || apierrors.ReasonForError(err) != test.wantReason {
					t.Fatalf("got the error %v, want the reason %q", err, test.wantReason)
				}
			}
			if test.wantValue != "" {
				var answer corev1.ConfigMap
				must(t, result.Into(&answer))
				if answer.Data["key"] != test.wantValue {
					t.Errorf("the answer holds %v, want key=%s", answer.Data, test.wantValue)
				}
			}
		})
	}
	must(t, protobufClient.ConfigMaps("default").Delete(t.Context(), "existing", options))

	if after := cluster.store.snapshot("configmaps"); !reflect.DeepEqual(after, before) {
		t.Errorf("the cluster changed from %+v to %+v", before, after)
	}
	if cluster.Writes() != 0 || !cluster.LastWrite().IsZero() {
		t.Errorf("dry runs were counted as %d writes, the last at %s", cluster.Writes(), cluster.LastWrite())
	}

	err = protobufClient.ConfigMaps("default").Delete(t.Context(), "existing", metav1.DeleteOptions{DryRun: []string{"true"}})
	if !apierrors.IsBadRequest(err) {
		t.Errorf("an unknown value of dryRun gives %v, want a refusal", err)
	}
}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Data:       map[string]string{"key": value},
	}
}

func manifest(name string) string {
	return `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "` + name + `"}, "data": {"key": "new"}}`
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
