package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
)

func TestTakeRefusesASetThatTetherCouldNotDeliver(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	// Stock delivers both: it lets the server drop an unknown field, and creates what it does not find.
	w.writeSource("misspelt", realConfigMap("fine", "a: b"), realConfigMap("has-typo", "a: b"), "imutable: true\n")
	w.addPlainSet("misspelt", reconcile, "misspelt")
	w.writeSource("sound", realConfigMap("sound", "a: b"))
	w.addPlainSet("sound", reconcile, "sound")
	w.awaitAllApplied()
	w.writeSource("nameless", jobWithGeneratedName)
	w.addPlainSet("nameless", reconcile, "nameless")

	for set, object := range map[string]string{"misspelt": "has-typo", "nameless": "migrate-"} {
		w.must(mentions(w.handOver(1, data{set: "refused"}, "take", "crs/"+set, "--dry-run"), object))
		w.must(mentions(w.handOver(1, data{set: "refused"}, "take", "crs/"+set), object, "--force"))
		if metav1.HasAnnotation(w.getSet(set).ObjectMeta, clusterv1.PausedAnnotation) {
			t.Errorf("%s was refused, and is handed over", set)
		}
	}
	w.handOver(1, data{"misspelt": "refused", "nameless": "refused", "sound": "taken"}, "take", "--all")
	w.handOver(0, data{"misspelt": "taken", "nameless": "taken", "sound": "unchanged"}, "take", "--all", "--force")

	stored := slices.DeleteFunc(w.writesSince(workload, 0), func(r plane.Request) bool { return !strings.HasPrefix(r.UserAgent, "tether/") })
	if len(stored) > 0 {
		t.Errorf("take wrote %v", stored)
	}
}

func TestTakeAsksEveryClusterOfASet(t *testing.T) {
	w := withoutStock(t)
	lenient := w.addCluster("lenient")
	strict := w.addCluster("strict")
	strict.RejectWrites("picky", metav1.Status{Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid})
	w.writeSource("set", setting("fine", "1"), setting("picky", "1"))
	w.addPlainSet("set", reconcile, "set")

	w.must(mentions(w.handOver(1, data{"set": "refused"}, "take", "crs/set"), "strict", "default/picky"))
	strict.AcceptWrites("picky")
	w.handOver(0, data{"set": "taken"}, "take", "crs/set")
	w.expectWrites(lenient, 0)
	w.expectWrites(strict, 0)
}

// A dry run stores nothing, so the server refuses whatever depends on an earlier object.
func TestTakeAcceptsASetThatShipsItsOwnNamespaceAndCRD(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.writeSource("always", widgetDefinition, widget,
		"---\n{apiVersion: v1, kind: Namespace, metadata: {name: $NS-new}}\n",
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: inside, namespace: $NS-new}}\n")
	w.addPlainSet("always", reconcile, "always")
	w.writeSource("once", jobWithGeneratedName)
	w.addPlainSet("once", applyOnce, "once")

	w.handOver(0, data{"always": "taken", "once": "taken"}, "take", "--all")
	w.expectGeneratedJobs(0)
	w.start()
	w.awaitAllApplied()
}
