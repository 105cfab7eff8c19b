package remote_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
)

const secretMetadata = `{"namespace":"fleet","name":"prod-kubeconfig","resourceVersion":"1","labels":{"cluster.x-k8s.io/cluster-name":"prod"}}`

// serveOneCluster is both the management cluster and its one workload cluster.
func serveOneCluster(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	resource := path.Base(r.URL.Path)
	switch {
	case r.URL.Query().Has("sendInitialEvents"):
		http.Error(w, "list instead", http.StatusBadRequest)
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case resource == "clusters":
		fmt.Fprint(w, `{"apiVersion":"cluster.x-k8s.io/v1beta2","kind":"ClusterList","items":[{"metadata":{"namespace":"fleet","name":"prod"}}]}`)
	case resource == "secrets":
		fmt.Fprintf(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","items":[{"metadata":%s}]}`, secretMetadata)
	case resource == "prod-kubeconfig":
		kubeconfig := fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
			clusters: [{name: c, cluster: {server: "http://%s"}}], users: [{name: u, user: {}}]}`, r.Host)
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Secret","metadata":%s,"data":{"value":%q}}`,
			secretMetadata, base64.StdEncoding.EncodeToString(kubeconfig))
	case resource == "nodes":
		fmt.Fprint(w, `{"apiVersion":"v1","kind":"NodeList","metadata":{"resourceVersion":"1"},
			"items":[{"metadata":{"name":"worker-1"},"spec":{"providerID":"aws:///i-0a1b"}}]}`)
	default:
		fmt.Fprint(w, `{"metadata":{"uid":"5f0c2a"}}`)
	}
}
