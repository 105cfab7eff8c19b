package chart

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/diff"
)

const twoShards = `
shards:
- {name: a, namespaces: [fleet-a]}
- {name: b, namespaces: [fleet-b]}
`

var equivalents = []struct {
	name                  string
	values                string
	resources, components []string
}{
	{name: "defaults", resources: []string{"deploy"}},
	{name: "shards", values: twoShards, resources: []string{"deploy/shards"}},
	{name: "monitoring", values: "monitoring: {enabled: true}", resources: []string{"deploy", "deploy/monitoring"}},
	{
		name:       "aggregated role",
		values:     "aggregatedRole: {enabled: true}",
		resources:  []string{"deploy"},
		components: []string{"deploy/aggregated-role"},
	},
	{
		name:       "manage all",
		values:     "manageAll: {enabled: true}",
		resources:  []string{"deploy"},
		components: []string{"deploy/manage-all"},
	},
	{
		name:       "shards with monitoring and manage all",
		values:     twoShards + "monitoring: {enabled: true}\nmanageAll: {enabled: true}",
		resources:  []string{"deploy/shards", "deploy/monitoring"},
		components: []string{"deploy/manage-all"},
	},
}

// The only exception is the Namespace, which must exist before Helm can store a
// release in it. Labels are none: Helm adds the one that it needs when it installs.
func TestChartEqualsDeploy(t *testing.T) {
	for _, test := range equivalents {
		t.Run(test.name, func(t *testing.T) {
			deploy := kustomize(t, test.resources, test.components)
			for _, namespace := range []string{defaultNamespace, "elsewhere"} {
				t.Run(namespace, func(t *testing.T) {
					want := parse(t, strings.ReplaceAll(deploy, defaultNamespace, namespace))
					delete(want, "Namespace/"+namespace)
					got := render(t, namespace, test.values)
					if !slices.Equal(got.keys(), want.keys()) {
						t.Fatalf("the objects differ (- deploy/, + chart):\n%s", diff.Diff(want.keys(), got.keys()))
					}
					for _, key := range want.keys() {
						if got[key] != want[key] {
							t.Errorf("%s differs (- deploy/, + chart):\n%s", key,
								diff.Diff(strings.Split(want[key], "\n"), strings.Split(got[key], "\n")))
						}
					}
				})
			}
		})
	}
}

// A new component in deploy/ is drift too.
func TestEveryDirectoryOfDeployIsCompared(t *testing.T) {
	// These two are parts of deploy and of deploy/shards.
	compared := []string{"deploy/common", "deploy/manager"}
	for _, test := range equivalents {
		compared = slices.Concat(compared, test.resources, test.components)
	}
	entries, err := os.ReadDir(filepath.Join(root, "deploy"))
	must(t, err)
	for _, entry := range entries {
		if entry.IsDir() && !slices.Contains(compared, "deploy/"+entry.Name()) {
			t.Errorf("deploy/%s needs a value in the chart, and a case in equivalents", entry.Name())
		}
	}
}

func TestChartPassesLint(t *testing.T) {
	_, err := run(t, "", helmPath, "lint", "--strict", "charts/tether")
	must(t, err)
}
