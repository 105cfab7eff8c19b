package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// The API server reads ApplyOnce's creates as JSON, and Reconcile's applies as YAML.
func TestAManifestGivesTheSameObjectsUnderBothStrategies(t *testing.T) {
	w := withoutStock(t)
	const text = "🚀 a/b \u0085 \u2028 \u2029 \x7f \u009f \ufeff \ufffe \uffff <&>"
	const escaped = `"\ud83d\ude80 a\/b \u0085 \u2028 \u2029 \u007f \u009f \ufeff \ufffe \uffff \u003c&>"`
	asJSON := func(name, value string) string {
		return `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"` + name + `","namespace":"$NS"},"data":{"text":` + value + "}}\n"
	}
	forms := map[string]func(name string) string{
		"escaped": func(name string) string { return asJSON(name, escaped) },
		"raw":     func(name string) string { return asJSON(name, `"`+text+`"`) },
		"array":   func(name string) string { return "[" + asJSON(name, escaped) + "]" },
		"windows": func(name string) string { return "\ufeff# Source: chart\r\n" + asJSON(name, escaped) },
		"helm":    func(name string) string { return "---\n# Source: chart\n\ufeff" + asJSON(name, escaped) },
		"one-line": func(name string) string {
			expanded := strings.ReplaceAll(asJSON(name, escaped), "$NS", w.namespace)
			return fmt.Sprintf("%4096s", strings.TrimSpace(expanded))
		},
		"yaml": func(name string) string { return realConfigMap(name, "text: "+escaped) },
	}
	const lease = `{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":%q,"namespace":"$NS"},` +
		`"spec":{"leaseDurationSeconds":1e3,"leaseTransitions":2.0}}`
	strategies := map[string]addonsv1.ClusterResourceSetStrategy{"once": applyOnce, "reconcile": reconcile}

	w.addRealCluster()
	for set, strategy := range strategies {
		sources := []string{set + "-numbers"}
		w.writeSource(sources[0], fmt.Sprintf(lease, set))
		for form, write := range forms {
			name := set + "-" + form
			// writeSource applies, and so could not itself carry the raw text.
			w.done(w.client.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Data:       data{sourceKey: strings.ReplaceAll(write(name), "$NS", w.namespace)},
			}, metav1.CreateOptions{}))
			sources = append(sources, name)
		}
		w.addSet(set, strategy, sources...)
	}
	w.start()

	for set := range strategies {
		w.awaitResourcesApplied(set, metav1.ConditionTrue)
		for form := range forms {
			w.awaitRealData(set+"-"+form, data{"text": text})
		}
		got := w.onWorkload("", "get", "lease", set, "-o", "jsonpath={.spec.leaseDurationSeconds} {.spec.leaseTransitions}")
		if got != "1000 2" {
			t.Errorf("the set %s delivers the numbers %q", set, got)
		}
	}
}

func TestASourcePastALimitIsRefusedAndOthersAreDelivered(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	deep := setting("deep", "1") + "spec: " + strings.Repeat("{a: ", 9000) + strings.Repeat("}", 9000) + "\n"
	w.writeSource("deep", deep, deep)
	w.writeSource("wide", setting("wide", "1"), "spec: ["+strings.Repeat("{},", 245_000)+"]\n")
	w.writeSource("fine", setting("colour", "blue"))
	for _, name := range []string{"deep", "wide"} {
		w.addSet(name, applyOnce, name)
	}
	w.addSet("fine", applyOnce, "fine")
	w.start()

	w.awaitResourcesApplied("deep", metav1.ConditionFalse, "limit of 200 levels")
	w.awaitResourcesApplied("wide", metav1.ConditionFalse, "limit of 75000 nodes")
	w.awaitSetting(cluster, "colour", "blue")
}

func TestAnUnquotedBooleanOrNumberForAStringIsExplained(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	for name, value := range map[string]string{"boolean": "on", "number": "8080"} {
		w.writeSource(name, realConfigMap(name, "a: "+value))
		w.addSet(name+"-once", applyOnce, name)
		w.awaitResourcesApplied(name+"-once", metav1.ConditionFalse, "put the value in quotes")
		w.addSet(name+"-reconcile", reconcile, name)
		w.awaitResourcesApplied(name+"-reconcile", metav1.ConditionFalse, "put the value in quotes")
	}
}
