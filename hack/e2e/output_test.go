package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// terminalEscapes clear the screen in two ways, and then reverse the text.
const terminalEscapes = "\x1b[2J\u009b2J\u202e"

// hostileText has the escapes at its start, and then this many more bytes.
func hostileText(length int) string {
	return "evil" + terminalEscapes + strings.Repeat("x", length) + "end"
}

func (w *world) expectNoEscapes(args []string, output string) {
	w.Helper()
	at := strings.IndexFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
	if at >= 0 {
		w.Errorf("tether %.40q prints %.40q", args, output[at:])
	}
}

// expectSafeOutput runs a command that must show hostileText, escaped and clipped.
func (w *world) expectSafeOutput(exitCode int, args ...string) string {
	w.Helper()
	result := w.command(exitCode, append(args, "-n", w.namespace)...)
	output := result.Stdout + result.Stderr
	w.expectNoEscapes(args, output)
	if len(output) > 20_000 || mentions(output, "evil", "xxend") != nil {
		w.Errorf("tether %.40q prints %d bytes: %.300q", args, len(output), output)
	}
	return output
}

func TestCommandsEscapeAndClipTheirArguments(t *testing.T) {
	w := withoutStock(t)
	text := hostileText(50_000)
	for _, command := range []string{"run", "take", "release", "pause", "resume", "status", "diff", "render", "rollout", "pack", "check", "repair", "tree", "version"} {
		w.expectSafeOutput(2, command, "--"+text)
	}
	w.expectSafeOutput(2, "tree", text)
	w.expectNoEscapes([]string{"help"}, w.command(0, "help", "\u009b2J").Stderr)
	w.expectSafeOutput(2, "diff", "set", "-f", text)
}

func TestCommandsEscapeAndClipWhatObjectsHold(t *testing.T) {
	w := withoutStock(t)
	text := hostileText(50_000)

	w.addCluster("a")
	w.editCluster("a", func(cluster *clusterv1.Cluster) {
		cluster.OwnerReferences = []metav1.OwnerReference{{APIVersion: "cluster.x-k8s.io/v1alpha1", Kind: "ClusterClass", Name: text, UID: "gone"}}
	})
	w.expectSafeOutput(1, "check")
	w.expectSafeOutput(1, "tree", "a")

	w.addSet("set", reconcile, "source")
	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { set.Annotations[clusterv1.PausedAnnotation] = text })
	w.expectSafeOutput(1, "take", "crs", "set")
	w.expectSafeOutput(1, "release", "crs", "set")
	w.expectSafeOutput(0, "resume", "crs", "set")

	args := []string{"check", "-n", w.namespace, "-o", "json"}
	encoded := w.command(1, args...).Stdout
	w.expectNoEscapes(args, encoded)
	type finding struct{ Detail string }
	var report struct{ Findings []finding }
	w.must(json.Unmarshal([]byte(encoded), &report))
	if !slices.ContainsFunc(report.Findings, func(f finding) bool { return strings.Contains(f.Detail, text) }) {
		t.Errorf("the JSON does not have the whole text: %.300q", encoded)
	}
}

func TestDiffEscapesAndClipsNamesInAFile(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.writeSource("source", realConfigMap("a", "a: b"))
	w.addSet("set", reconcile, "source")
	name, err := json.Marshal(hostileText(900_000))
	w.must(err)

	elsewhere := `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"source","namespace":` + string(name) + `}}`
	w.expectSafeOutput(2, "diff", "set", "-f", w.writeFile([]byte(elsewhere)))

	valid := strings.ReplaceAll(realConfigMap("a", "first: b, long: "+string(name)+", next: c"), "$NS", w.namespace)
	shown := w.expectSafeOutput(1, "diff", "set", "-f", w.writeFile([]byte(valid)))
	w.must(mentions(shown, "\n+  first: b\n+  long: ", "\n+  next: c\n"))
}
