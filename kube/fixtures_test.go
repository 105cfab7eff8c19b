package kube_test

import (
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/kube"
)

const namespace = "fleet"

var must = apitest.Must

func newAPI(t *testing.T) (*apitest.Server, *kube.API) {
	t.Parallel()
	server := apitest.NewServer(t)
	server.Serve(kube.ConfigMaps.Kind, kube.ConfigMaps.Plural)
	api, err := kube.NewAPI(server.Config())
	must(t, err)
	return server, api
}

func start(t *testing.T, api *kube.API) {
	t.Helper()
	go api.Run(t.Context())
	must(t, api.WaitForCaches(t.Context()))
}

func key(name string) kube.Key { return kube.Key{Namespace: namespace, Name: name} }

func configMap(name, value string, finalizers ...string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Finalizers: finalizers},
		Data:       map[string]string{"value": value},
	}
}

func withValue(obj *corev1.ConfigMap, value string) *corev1.ConfigMap {
	obj = kube.Copy(obj)
	obj.Data = map[string]string{"value": value}
	return obj
}

// create writes past every store, as another program would.
func create[T kube.Object](t *testing.T, api *kube.API, resource kube.Resource[T], obj T) T {
	t.Helper()
	created, err := kube.NewClient(api, resource).Create(t.Context(), obj)
	must(t, err)
	return created
}

func names[T kube.Object](objects []T) (sorted []string) {
	for _, obj := range objects {
		sorted = append(sorted, obj.GetName())
	}
	slices.Sort(sorted)
	return sorted
}

func isGet(r apitest.Request) bool { return r.Method == http.MethodGet && r.Name != "" }

// withoutStreamingLists answers as Kubernetes 1.33 does.
func withoutStreamingLists(r apitest.Request) apitest.Fault {
	if r.Query.Has("sendInitialEvents") {
		return apitest.Fault{Refuse: http.StatusUnprocessableEntity}
	}
	return apitest.Fault{}
}
