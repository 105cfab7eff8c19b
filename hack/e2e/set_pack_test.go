package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const chart = `---
# Source: chart/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data: {a: b}
---
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {a: b}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $NS}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: probe
  annotations: {helm.sh/hook: test}
`

func TestPackedManifestsAreDelivered(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	dir := t.TempDir()
	w.must(os.WriteFile(filepath.Join(dir, "chart.yaml"), []byte(strings.ReplaceAll(chart, "$NS", w.namespace)), 0o600))
	w.must(os.WriteFile(filepath.Join(dir, "README.md"), []byte("not a manifest"), 0o600))
	// Together these are too large for one source that kubectl apply can take.
	for _, name := range []string{"large-1", "large-2"} {
		noise := make([]byte, 120<<10)
		_, _ = rand.Read(noise)
		manifest := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "binaryData": {"a": %q}}`, name, base64.StdEncoding.EncodeToString(noise))
		w.must(os.WriteFile(filepath.Join(dir, name+".json"), []byte(manifest), 0o600))
	}

	packed := w.command(0, "pack", "set", dir, "--selector", "fleet=test,env!=dev", "--target-namespace", w.namespace, "-n", w.namespace)
	w.must(mentions(packed.Stderr, "ConfigMap probe is left out: it is a Helm test hook"))
	w.kubectl(packed.Stdout, "apply", "-f", "-")
	w.command(0, "status", "set", "-n", w.namespace, "--watch")
	w.expectReal("settings", "large-1", "large-2")
	w.expectLiveField("secret/token", "{.data.a}", "Yg==")
	w.expectLiveField("clusterrole/"+w.namespace, "{.metadata.name}", w.namespace)
	w.must(gone(w.realConfigMap("probe")))
	w.command(0, "diff", "set", "-n", w.namespace, "-f", w.writeFile([]byte(packed.Stdout)))
	repacked := w.command(0, "pack", "set", dir, "-l", "fleet=other", "-l", "env=dev", "-n", w.namespace).Stdout
	w.must(mentions(repacked, "fleet: other", "env: dev"))
	w.must(mentions(w.command(0, "diff", "set", "-n", w.namespace, "-f", w.writeFile([]byte(repacked))).Stderr, "changes clusterSelector", "lacks the annotation tether/namespace"))
	w.must(mentions(w.handOver(1, data{"set": "refused"}, "release", "crs/set"), "tether/namespace", "is compressed"))

	for problem, args := range map[string][]string{
		"did you mean tether/prune":      {"set", dir, "-l", "a=b", "--annotation", "tether/prun=true"},
		"--selector is required":         {"set", dir},
		"standard input has no objects":  {"set", "-l", "a=b"},
		"no such file":                   {"set", filepath.Join(dir, "absent.yaml"), "-l", "a=b"},
		"README.md, document 1 (line 1)": {"set", filepath.Join(dir, "README.md"), "-l", "a=b"},
		"give it before the files":       {dir, "-l", "a=b"},
	} {
		if result := w.command(2, append([]string{"pack"}, args...)...); result.Stdout != "" || mentions(result.Stderr, problem) != nil {
			t.Errorf("pack %v gave %+v, want %q", args, result, problem)
		}
	}
}

func TestHooksAndOversizedSourcesAreNamed(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("set", chart)
	w.addSetWith("set", "namespace="+w.namespace)
	w.awaitCondition("set", "SourceWarnings", metav1.ConditionTrue, "ConfigMap probe, a Helm test hook")
	w.must(mentions(w.command(0, "status", "-n", w.namespace, "--watch").Stdout, "Helm test hook"))

	var bomb bytes.Buffer
	writer := gzip.NewWriter(&bomb)
	_, err := writer.Write(make([]byte, 9<<20))
	w.must(errors.Join(err, writer.Close()))
	w.patchSource("set", fmt.Sprintf(`{"binaryData": {"more.yaml.gz": %q}}`, base64.StdEncoding.EncodeToString(bomb.Bytes())))
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "key more.yaml.gz", "limit of 8 MiB")
}
