package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/proxy"
)

const inventoryNamespaceAnnotation = "tether/inventory-namespace"

// forbidKubeSystem is the policy of a managed cluster such as GKE Autopilot.
func forbidKubeSystem(r proxy.Request) proxy.Fault {
	if r.Method != http.MethodGet && strings.Contains(r.Path, "/namespaces/kube-system/") {
		return proxy.Fault{Code: http.StatusForbidden}
	}
	return proxy.Fault{}
}

func TestTheInventoryCanAvoidAForbiddenKubeSystem(t *testing.T) {
	w := withoutStock(t)
	set := w.namespace
	home := w.namespace + "-inventory"
	w.addRealCluster()
	w.proxyWorkloadCluster().SetRule(forbidKubeSystem)
	w.start()
	// The set itself ships the Namespace that is to hold its inventory.
	stays := realConfigMap("stays", "a: b") + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: $NS-inventory}}\n"
	w.writeSource(set, stays, realConfigMap("leaves", "a: b"))
	w.addSetWith(set, "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionFalse, inventoryNamespaceAnnotation)
	w.awaitStatusCause(set, realName, inventoryNamespaceAnnotation)

	w.annotateSet(set, inventoryNamespaceAnnotation, home)
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.awaitNoCondition(set, "InvalidAnnotations")
	if label := w.awaitRealData("leaves", data{"a": "b"}).Labels[partOfLabel]; label != w.inventoryID(home, set) {
		t.Errorf("a member has the label %q, which is not its inventory's", label)
	}
	w.editAndSettle(set, stays)
	w.must(gone(w.realConfigMap("leaves")))
	w.expectReal("stays")
}

func TestTheInventoryLeavesAKubeSystemThatHasBecomeForbidden(t *testing.T) {
	w := withoutStock(t)
	set := w.namespace
	w.addRealCluster()
	link := w.proxyWorkloadCluster()
	w.start()
	w.writeSource(set, realConfigMap("stays", "a: b"), realConfigMap("leaves", "a: b"))
	w.addSetWith(set, "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	uid := w.awaitRealData("stays", data{"a": "b"}).UID
	oldID := w.inventoryID(metav1.NamespaceSystem, set)

	// The old inventory can still be read, but neither emptied nor deleted.
	link.SetRule(forbidKubeSystem)
	w.annotateSet(set, inventoryNamespaceAnnotation, w.namespace)
	w.eventually(func() error {
		member, err := w.realConfigMap("leaves")
		if err == nil && member.Labels[partOfLabel] == oldID {
			return errors.New("a member is still in the old inventory")
		}
		return err
	})
	w.writeSource(set, realConfigMap("stays", "a: b"))
	w.awaitPruned("leaves")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.must(w.checkNotReplaced("stays", uid))
	if label := w.awaitRealData("stays", data{"a": "b"}).Labels[partOfLabel]; label != w.inventoryID(w.namespace, set) {
		t.Errorf("a member has the label %q, which is not its inventory's", label)
	}
}
