package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

// memoryCap is how much bad input may add to the peak, in a binary with the race detector's own overhead.
const memoryCap = 512 << 20

// greeting answers what tether asks of a new connection, and leaves writes to another handler.
func greeting(write http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Method != http.MethodGet {
			write(w, r)
			return
		}
		fmt.Fprint(w, `{"metadata": {"uid": "1"}, "resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}`)
	}
}

func endless(w http.ResponseWriter, _ *http.Request) {
	for chunk := bytes.Repeat([]byte(" "), 1<<16); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func TestBadInputIsRefusedAndHarmsNoOtherCluster(t *testing.T) {
	w := withoutStock(t)
	w.start()
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set")
	before, err := w.manager.Usage()
	w.must(err)

	unasked := func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a refused kubeconfig led to %s", r.URL) }
	causes := map[string]string{}
	for cause, edit := range map[string]kubeconfigEdit{
		"exec": func(_ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) {
			u.Exec = &clientcmdapi.ExecConfig{Command: "true"}
		},
		"auth-provider": func(_ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) {
			u.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: "oidc"}
		},
		"tokenFile":             func(_ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) { u.TokenFile = "token" },
		"client-certificate":    func(_ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) { u.ClientCertificate = "cert" },
		"client-key":            func(_ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) { u.ClientKey = "key" },
		"certificate-authority": func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.CertificateAuthority = "ca" },
		"verify":                func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.InsecureSkipTLSVerify = true },
	} {
		w.addClusterServedBy(strings.ToLower(cause), unasked, edit)
		causes[strings.ToLower(cause)] = cause
	}
	w.addClusterServedBy("endless-greeting", endless)
	w.addClusterServedBy("endless-reply", greeting(endless))
	w.addClusterServedBy("oversized-reply", greeting(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 9<<20)) }))
	for _, name := range []string{"endless-greeting", "endless-reply", "oversized-reply"} {
		causes[name] = "larger than 8 MiB"
	}

	bomb := "a0: &a0 [" + strings.Repeat("x,", 100) + "]\n"
	for i := range 9 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	for name, test := range map[string]struct{ manifest, cause string }{
		"many":   {strings.Repeat(setting("a", "1"), 2001), "limit of 2000 objects"},
		"bomb":   {bomb, "aliases"},
		"nested": {strings.Repeat(`{"kind": "List", "items": [`, 9) + strings.Repeat("]}", 9), "nested more than 8"},
	} {
		w.writeSource(name, test.manifest)
		w.addSetWith(name)
		w.awaitResourcesApplied(name, metav1.ConditionFalse, test.cause)
	}
	for cluster, cause := range causes {
		w.awaitCause("set", cluster, cause)
	}
	w.awaitSetting(w.addCluster("healthy"), "a", "1")
	after, err := w.manager.Usage()
	if w.must(err); after.PeakRSS-before.PeakRSS > memoryCap {
		t.Errorf("the peak grew from %d to %d MiB", before.PeakRSS>>20, after.PeakRSS>>20)
	}
}

func TestWhatIsInASecretIsShownNowhere(t *testing.T) {
	const marker = "marker-4f1c9a"
	w := withoutStock(t)
	w.addRealCluster()
	w.start("-v=7")
	// This server quotes all that it is sent.
	w.addClusterServedBy("parrot", greeting(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Warning", fmt.Sprintf("299 - %q", marker))
		w.WriteHeader(http.StatusUnprocessableEntity)
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 422, "reason": "Invalid", "message": %q}`, marker+r.Header.Get("Authorization"))
	}), func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Token = marker })
	w.addClusterServedBy("bad-key", endless, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		user.ClientCertificateData, user.ClientKeyData = []byte(marker), []byte(marker)
	})
	w.register(lab.Cluster{Name: "garbled", Kubeconfig: []byte("users: " + marker + "\n")})

	for name, manifest := range map[string]string{
		"valid":     realConfigMap("a", "a: "+marker),
		"invalid":   "{apiVersion: v1, kind: ConfigMap, metadata: {name: b, namespace: $NS, labels: {a: '" + marker + " !'}}}",
		"mistyped":  "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: $NS}, immutable: " + marker + "}",
		"malformed": "a: *" + marker,
	} {
		w.createSecret(name, addonsv1.ClusterResourceSetSecretType, manifest)
		w.addSetOf(name, reconcile, secretRef(name))
	}
	w.createSecret("opaque", "Opaque", marker)
	w.addSetOf("opaque", applyOnce, secretRef("opaque"))
	w.awaitRealData("a", data{"a": marker})
	w.awaitCause("valid", "parrot", "422")
	w.awaitCause("valid", "bad-key", "do not load")
	w.awaitCause("valid", "garbled", "not a valid kubeconfig")
	w.awaitCause("invalid", realName, "422")
	w.awaitCause("mistyped", realName, "the server answered")

	shown, err := w.manager.Metrics(w.ctx)
	w.must(err)
	for _, set := range []string{"valid", "invalid", "mistyped", "malformed", "opaque"} {
		w.awaitResourcesApplied(set, metav1.ConditionFalse)
		diff := w.command(2, "diff", set, "-n", w.namespace)
		shown += diff.Stdout + diff.Stderr
	}
	w.stop()
	shown += w.log() + w.kubectl("", "get", "events,clusterresourcesets,clusterresourcesetbindings", "-n", w.namespace, "-o", "yaml")
	for line := range strings.Lines(shown) {
		if strings.Contains(line, marker) || strings.Contains(line, base64.RawStdEncoding.EncodeToString([]byte(marker))[:12]) {
			t.Errorf("the marker is in %q", line)
		}
	}
}
