package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestDiffShowsAnUpdateWhenAResourceChangesTogetherWithItsCRD(t *testing.T) {
	t.Parallel()
	definition := func(versions ...string) string {
		return `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gauges.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Gauge, plural: gauges}
  versions: [` + strings.Join(versions, ", ") + "]\n"
	}
	version := func(name string, storage bool, properties string) string {
		const format = "{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}"
		return fmt.Sprintf(format, name, storage, properties)
	}
	gauge := func(version, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: $NS.example.com/%s, kind: Gauge, metadata: {name: one, namespace: $NS}, spec: {%s}}\n", version, spec)
	}
	const onlyLow = "low: {type: integer}"

	for name, test := range map[string]struct{ edit, addedLine string }{
		"a new field": {
			edit:      definition(version("v1", true, onlyLow+", high: {type: integer}")) + gauge("v1", "low: 1, high: 9"),
			addedLine: "+  high: 9",
		},
		"a new version": {
			edit:      definition(version("v1", false, onlyLow), version("v2", true, onlyLow)) + gauge("v2", "low: 2"),
			addedLine: "+  low: 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			w.addRealCluster()
			w.start()
			w.writeSource("set", definition(version("v1", true, onlyLow)), gauge("v1", "low: 1"), realConfigMap("plain", "a: b"))
			w.addSetWith("set")
			w.awaitResourcesApplied("set", metav1.ConditionTrue)

			edit := test.edit + realConfigMap("plain", "a: c")
			file := w.writeFile([]byte(strings.ReplaceAll(edit, "$NS", w.namespace)))
			output := w.command(1, "diff", "set", "-n", w.namespace, "-f", file, "-o", "json").Stdout
			var report struct {
				Groups []struct {
					Changes []struct{ Action, Object, Diff, Note string }
				}
			}
			w.must(json.Unmarshal([]byte(output), &report))
			if len(report.Groups) != 1 || len(report.Groups[0].Changes) != 3 {
				t.Fatalf("want one group with three changes:\n%s", output)
			}
			for _, change := range report.Groups[0].Changes {
				unchecked := strings.HasPrefix(change.Object, "Gauge")
				if change.Action != "update" || (change.Note != "") != unchecked {
					t.Fatalf("want updates, with a note on the Gauge alone:\n%s", output)
				}
				if unchecked {
					w.must(mentions(change.Diff, test.addedLine))
					w.must(mentions(w.command(1, "diff", "set", "-n", w.namespace, "-f", file).Stdout, change.Note))
				}
			}

			// The forecast was right: the edit applies.
			w.editAndSettle("set", edit)
			w.command(0, "diff", "set", "-n", w.namespace)
		})
	}
}
