package kube_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
)

func ExampleClient_Patch() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Println(r.Method, r.URL.Path, string(body))
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"v1","kind":"ConfigMap"}`)
	}))
	defer server.Close()

	api, err := kube.NewAPI(&rest.Config{Host: server.URL})
	if err != nil {
		log.Panic(err)
	}
	configMaps := kube.NewClient(api, kube.ConfigMaps)

	cached := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "cni", ResourceVersion: "7"},
		Data:       map[string]string{"mtu": "1500", "debug": "true"},
	}
	edited := kube.Copy(cached)
	delete(edited.Data, "debug")

	// The first has no difference to send. The second is guarded by the version.
	for _, after := range []*corev1.ConfigMap{cached, edited} {
		if _, err := configMaps.Patch(context.Background(), cached, after); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// PATCH /api/v1/namespaces/fleet/configmaps/cni {"data":{"debug":null},"metadata":{"resourceVersion":"7"}}
}
