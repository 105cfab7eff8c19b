package remote_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
)

// serveOneCluster is both the management cluster and its one workload cluster.
func serveOneCluster(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch resource := path.Base(r.URL.Path); {
	case r.URL.Query().Has("sendInitialEvents"):
		http.Error(w, "list instead", http.StatusBadRequest)
	case r.URL.Query().Has("watch"):
		<-r.Context().Done()
	case resource == "clusters":
		fmt.Fprint(w, `{"apiVersion":"cluster.x-k8s.io/v1beta2","kind":"ClusterList","items":[{"metadata":{"namespace":"fleet","name":"prod"}}]}`)
	case resource == "secrets":
		kubeconfig := fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
			clusters: [{name: c, cluster: {server: "http://%s"}}], users: [{name: u, user: {}}]}`, r.Host)
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"SecretList","items":[{"metadata":{"namespace":"fleet","name":"prod-kubeconfig"},"data":{"value":%q}}]}`,
			base64.StdEncoding.EncodeToString(kubeconfig))
	default:
		fmt.Fprint(w, `{"metadata":{"uid":"5f0c2a"}}`)
	}
}
