package e2e

import (
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

func TestAWebhookDoesNotBlockTheDeploymentThatServesIt(t *testing.T) {
	w := withoutStock(t)
	url, caBundle := w.startFailingWebhook()
	manifests := []string{fmt.Sprintf(`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NS}
webhooks:
- name: app.example.com
  clientConfig: {url: %q, caBundle: %s}
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
  rules: [{operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments]}]
`, url, base64.StdEncoding.EncodeToString(caBundle))}
	// These would give the API server the time to load a webhook that was sent first.
	for i := range 10 {
		manifests = append(manifests, fmt.Sprintf("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: role-%d, namespace: $NS}}\n", i))
	}
	w.addRealCluster()
	w.start()
	w.writeSource("set", append(manifests, app("app:1"))...)
	w.addSetWith("set")

	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(w.readReal("/apis/apps/v1/namespaces/$NS/deployments/app"))
	w.must(w.readReal("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/$NS"))
}

func TestWebhookConfigurationsAndAPIServicesGoLast(t *testing.T) {
	t.Parallel()
	for _, strategy := range []addonsv1.ClusterResourceSetStrategy{applyOnce, reconcile} {
		t.Run(string(strategy), func(t *testing.T) {
			w := withoutStock(t)
			cluster := w.addCluster("a")
			w.writeSource("hooks",
				"---\n{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: app}}\n",
				"---\n{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: app}}\n",
				"---\n{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}}\n")
			w.writeSource("server", app("app:1"), "---\n{apiVersion: v1, kind: Service, metadata: {name: app, namespace: $NS}}\n")
			w.addSet("set", strategy, "hooks", "server")
			w.start()
			w.awaitResourcesApplied("set", metav1.ConditionTrue)

			var written []string
			for _, request := range cluster.Requests() {
				collection := request.Path
				if strategy == reconcile {
					collection = path.Dir(request.Path)
				}
				if request.IsWrite() {
					written = append(written, path.Base(collection))
				}
			}
			last := []string{"apiservices", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"}
			if len(written) != 6 || !slices.Equal(slices.Sorted(slices.Values(written[3:])), last) {
				t.Errorf("tether wrote %v, want six objects with %v last", written, last)
			}
		})
	}
}
