package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

func TestStatusSaysWhatIsWrongWhere(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	refusing, down := w.addCluster("refusing"), w.addCluster("down")
	refusing.RejectWrites("a", metav1.Status{Code: 403, Reason: metav1.StatusReasonForbidden, Message: "over \x1b[31mquota"})
	down.StartOutage()
	w.register(lab.Cluster{Name: "young", Stage: lab.Unprovisioned})
	w.start()
	w.writeSource("set", "apiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n", realConfigMap("a", "a: b"))
	w.addSetWith("set")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Failed on 2 of 4", "(1 applied, 1 waiting)")
	w.stop()

	w.must(mentions(collapseSpaces(w.command(1, "status", "-n", w.namespace).Stdout), w.namespace+" set 1 1 2 -"))
	table := collapseSpaces(w.command(1, "status", "crs/set", "-n", w.namespace).Stdout)
	for _, row := range []string{
		`real Applied \d+s - -`, `young Waiting \d+s ConfigMap set its infrastructure is not provisioned`,
		`down Failed \d+s ConfigMap set cannot connect`, `refusing Failed \d+s ConfigMap set ConfigMap \S+/a .*over \[31mquota`,
	} {
		if !regexp.MustCompile(row).MatchString(table) {
			t.Errorf("no row is like %q:\n%s", row, table)
		}
	}
	var report struct{ Sets []resourceset.Progress }
	w.must(json.Unmarshal([]byte(w.command(1, "status", "-n", w.namespace, "-o", "json").Stdout), &report))
	if got := report.Sets[0]; got.Failed != 2 || len(got.Clusters) != 4 || got.Clusters[0].Cluster != "down" || got.Clusters[0].Since.IsZero() {
		t.Errorf("the JSON has %+v", got)
	}
	w.must(mentions(w.command(2, "status", "absent", "-n", w.namespace).Stderr, "no ClusterResourceSet absent"))

	refusing.AcceptWrites("a")
	down.EndOutage()
	w.deleteCluster("young")
	w.start()
	w.must(mentions(w.command(0, "status", "-n", w.namespace, "--watch").Stderr, "#] 3/3 applied, 0 waiting, 0 failed"))
	if notes := w.awaitClusterUIDRecorded("down").Annotations["tether/notes"]; strings.Contains(notes, `"failure"`) {
		t.Errorf("a failure that has passed is still noted: %s", notes)
	}
}

func TestDiffGroupsClustersMasksSecretsAndWritesNothing(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.register(lab.Cluster{Name: "twin", Kubeconfig: w.workload().Kubeconfig(plane.Tether)})
	w.start()
	secret := func(value string) string {
		return "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s, namespace: $NS}\nstringData: {same: hunter2, key: " + value + "}\n"
	}
	w.writeSource("open", realConfigMap("a", "a: b"), realConfigMap("frozen", "a: b"), "immutable: true\n", secret("hunter3"))
	w.createSecret("closed", addonsv1.ClusterResourceSetSecretType, realConfigMap("hidden", "a: hunter4"))
	w.addSetOf("set", reconcile, configMapRef("open"), secretRef("closed"))
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.stop()
	diff := func(exitCode int, args ...string) lab.Result {
		t.Helper()
		return w.command(exitCode, append([]string{"diff", "set", "-n", w.namespace}, args...)...)
	}
	if got := diff(0).Stdout; got != "=== real, twin\nno changes\n" {
		t.Errorf("a settled set gives %q", got)
	}

	w.applyAsSomeoneElse("hidden", data{"a": "hunter5"})
	edited, err := w.source("open")
	w.must(err)
	edited.APIVersion, edited.Kind = "v1", "ConfigMap"
	edited.Data[sourceKey] = strings.ReplaceAll(realConfigMap("a", "a: c")+realConfigMap("frozen", "a: c")+"immutable: true\n"+secret("hunter6")+
		"---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $NS-new}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: inside, namespace: $NS-new}\n", "$NS", w.namespace)
	file, err := json.Marshal(edited)
	w.must(err)
	written := len(w.writesSince(workload, 0))
	shown := diff(1, "-f", w.writeFile(file)).Stdout
	w.must(mentions(shown, "=== real, twin\n", "-  a: b\n+  a: c\n", "refused ConfigMap "+w.namespace+"/frozen", "create ConfigMap "+w.namespace+"-new/inside",
		"-  key: '*** (before)'\n+  key: '*** (after)'\n   same: '***'", "update ConfigMap "+w.namespace+"/hidden"))
	// The second is the start of each value in base64.
	if shown += diff(1, "-f", w.writeFile(file), "-o", "json").Stdout; strings.Contains(shown, "hunter") || strings.Contains(shown, "aHVudGVy") {
		t.Errorf("a Secret's value is shown:\n%s", shown)
	}
	if writes := w.writesSince(workload, written); len(writes) > 0 {
		t.Errorf("diff wrote %v", writes)
	}
	w.annotateSet("set", "tether/recreate", "true")
	w.must(mentions(diff(1, "-f", w.writeFile(file), "--cluster", "twin").Stdout, "=== twin\n", "recreate ConfigMap"))

	w.addCluster("down").StartOutage()
	w.must(mentions(diff(2).Stdout, "=== down\ncannot connect"))
	w.must(mentions(diff(2, "--cluster", "absent").Stderr, "selects no Cluster named absent"))
	w.must(mentions(diff(2, "-f", w.writeFile([]byte(setting("stranger", "1")))).Stderr, "neither the set set nor any of its 2 sources"))
	w.must(mentions(diff(2, "-f", w.writeFile([]byte("a: b\nc: ["))).Stderr, "line 2"))
	w.must(mentions(diff(2, "-f", w.writeFile(make([]byte, 17<<20))).Stderr, "limit of 16 MiB"))
}
