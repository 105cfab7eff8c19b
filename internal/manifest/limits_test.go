package manifest_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/tether/tether/internal/manifest"
)

// nodesAroundSpec is what withSpec adds, with the key "spec".
const nodesAroundSpec = 10

func nested(depth int) string {
	return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
}

// listOfNodes returns a list that is this many nodes, with the list itself.
func listOfNodes(nodes int) string { return "[" + strings.Repeat("0,", nodes-2) + "0]" }

func TestEachLimitIsExact(t *testing.T) {
	asYAML := layouts["inside YAML"]
	for name, test := range map[string]struct {
		limit  int
		source func(size int) string
	}{
		"depth of JSON": {limit: manifest.MaxDepth, source: func(size int) string { return withSpec(nested(size - 1)) }},
		"depth of YAML": {limit: manifest.MaxDepth, source: func(size int) string { return asYAML(nested(size - 1)) }},
		"depth through an alias": {limit: manifest.MaxDepth, source: func(size int) string {
			return asYAML("&a "+nested(size-2)) + "\nother: [*a]"
		}},
		"nodes of JSON": {limit: manifest.MaxNodes, source: func(size int) string { return withSpec(listOfNodes(size - nodesAroundSpec)) }},
		"nodes of YAML": {limit: manifest.MaxYAMLNodes, source: func(size int) string { return asYAML(listOfNodes(size - nodesAroundSpec)) }},
		"nodes of both": {limit: manifest.MaxNodes, source: func(size int) string {
			return withSpec(listOfNodes(size-100-2*nodesAroundSpec)) + "\n---\n" + asYAML(listOfNodes(100))
		}},
		"documents": {limit: manifest.MaxDocuments, source: func(size int) string { return strings.Repeat("# empty\n---\n", size-1) + yamlB }},
		"key": {limit: manifest.MaxKeyLength, source: func(size int) string {
			return withSpec(`{"\u0000` + strings.Repeat("é", size-len(`\u0000`)) + `":1}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			readAsServer(t, &mustParse(t, test.source(test.limit))[0])
			_, err := parse(test.source(test.limit + 1))
			if err == nil || !strings.Contains(err.Error(), fmt.Sprint("limit of ", test.limit)) {
				t.Errorf("past the limit, got %v", err)
			}
		})
	}
}

func TestLimitsSpanTheKeysOfASource(t *testing.T) {
	half := []byte(withSpec(listOfNodes(manifest.MaxNodes / 2)))
	if _, err := manifest.Parse(map[string][]byte{"a": half, "b": half}); err == nil {
		t.Error("the source was accepted")
	}
}

// This counts every byte that is allocated, so it depends on neither the
// garbage collector nor the speed of the machine.
func TestHostileSourcesAreRefusedBeforeTheyAreBuilt(t *testing.T) {
	const maxAllocated = 32 << 20
	for name, text := range map[string]string{
		"deep JSON":          withSpec(nested(9000)),
		"deep YAML":          yamlB + "spec:\n" + strings.Repeat("- ", 9000),
		"tiny JSON mappings": withSpec("[" + strings.Repeat("{},", 245_000) + "{}]"),
		"tiny YAML mappings": yamlB + "spec: [" + strings.Repeat("{a},", 245_000) + "]",
		"keys alone":         yamlB + strings.Repeat("?\n", 200_000),
		"comments":           yamlB + "spec:\n  a:\n" + strings.Repeat(" #\n#\n", 100_000),
		"empty documents":    strings.Repeat("\n---\n", 200_000),
		"aliased mappings":   yamlB + "a: &a [" + strings.Repeat("{a},", 5000) + "]\nb: [" + strings.Repeat("*a,", 50) + "]",
		"aliased escapes":    yamlB + `a: &a "` + strings.Repeat(`\0`, 100_000) + "\"\nb: [" + strings.Repeat("*a,", 40) + "]",
		"long tags":          "%TAG ! " + strings.Repeat("x", 100_000) + "\r---\r[" + strings.Repeat("!a b,", 1000) + "]",
		"long kind of a List": `{"apiVersion":"v1","kind":"` + strings.Repeat("X", 100_000) + `List","items":[` +
			strings.Repeat(`{"metadata":{"name":"a"}},`, 1000) + `{"metadata":{"name":"a"}}]}`,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parse(text)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > maxAllocated {
			t.Errorf("%s: got %v after allocating %d MiB", name, err, allocated>>20)
		}
	}
}

func TestPunctuationInsideAValueIsNotCounted(t *testing.T) {
	parseOne(t, yamlB+"data:\n  table.csv: |\n"+strings.Repeat("    1,2,3,4,5,6,7,8,9\n", 45_000))
}
