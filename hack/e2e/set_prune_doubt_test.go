package e2e

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/proxy"
)

func TestGuarantee7AKeyWithNoObjectsHoldsPruning(t *testing.T) {
	t.Parallel()
	for name, blank := range map[string]string{
		"a byte order mark":         "\ufeff",
		"a separator and a comment": "---\n# to be filled in\n",
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			set := w.namespace
			first := strings.ReplaceAll(realConfigMap("a", "a: b"), "$NS", w.namespace)
			second := strings.ReplaceAll(realConfigMap("b", "a: b"), "$NS", w.namespace)
			w.addRealCluster()
			w.start(resyncOften)
			w.must(w.client.SetSource(w.ctx, w.namespace, set, data{"first.yaml": first, "second.yaml": second}))
			w.addSetWith(set, "prune=true")
			w.awaitResourcesApplied(set, metav1.ConditionTrue)

			w.must(w.client.SetSource(w.ctx, w.namespace, set, data{"first.yaml": first, "second.yaml": blank}))
			w.awaitPruneDelay()
			w.expectReal("b")
			w.awaitCondition(set, "PruningHeld", metav1.ConditionTrue, "second.yaml")

			// Removing the key leaves no doubt.
			w.must(w.client.SetSource(w.ctx, w.namespace, set, data{"first.yaml": first}))
			w.awaitPruned("b")
			w.awaitNoCondition(set, "PruningHeld")
			w.expectReal("a")
		})
	}
}

// The API server keeps one Event for these two manifests.
const (
	eventInCoreGroup = `---
apiVersion: v1
kind: Event
metadata: {name: notice, namespace: $NS}
involvedObject: {kind: ConfigMap, name: anchor, namespace: $NS}
reportingComponent: example.com/installer
` + eventFieldsOfBothGroups
	eventInEventsGroup = `---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: notice, namespace: $NS}
regarding: {kind: ConfigMap, name: anchor, namespace: $NS}
reportingController: example.com/installer
` + eventFieldsOfBothGroups
	eventFieldsOfBothGroups = `reportingInstance: one
eventTime: "2020-01-01T00:00:00.000000Z"
action: Install
reason: Installed
type: Normal
`
)

func TestGuarantee7AnObjectThatMovesToAnotherAPIGroupIsNotPruned(t *testing.T) {
	w := withoutStock(t)
	anchor := realConfigMap("anchor", "a: b")
	set := w.withPruning(anchor, eventInCoreGroup, realConfigMap("leaves-first", "a: b"), realConfigMap("leaves-next", "a: b"))
	uid := func() string {
		return w.onWorkload("", "get", "event/notice", "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
	}
	before := uid()
	if before == "" {
		t.Fatal("the Event was not created")
	}

	// Each edit also drops a ConfigMap, which shows that pruning has run.
	w.editAndSettle(set, anchor, eventInEventsGroup, realConfigMap("leaves-next", "a: b"))
	w.must(gone(w.realConfigMap("leaves-first")))
	if uid() != before {
		t.Fatal("the Event was deleted when it moved to events.k8s.io")
	}

	// It moves back to the core group, and to another set.
	w.writeSource("other", eventInCoreGroup)
	w.addSetWith("other")
	w.awaitResourcesApplied("other", metav1.ConditionFalse, "two API versions")
	w.editAndSettle(set, anchor)
	w.awaitResourcesApplied("other", metav1.ConditionTrue)
	w.must(gone(w.realConfigMap("leaves-next")))
	if uid() != before {
		t.Error("the Event was deleted when it moved to another set")
	}
}

func TestGuarantee7AnObjectThatIsReplacedJustBeforeItsPruneStays(t *testing.T) {
	w := withoutStock(t)
	set := w.namespace
	w.addRealCluster()
	link := w.proxyWorkloadCluster()
	w.start()
	w.writeSource(set, realConfigMap("stays", "a: b"), realConfigMap("replaced", "a: b"))
	w.addSetWith(set, "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)

	configMaps := w.workload().client.CoreV1().ConfigMaps(w.namespace)
	replace := sync.OnceValue(func() error {
		deleteErr := configMaps.Delete(w.ctx, "replaced", metav1.DeleteOptions{})
		someoneElses := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "replaced"}, Data: data{"by": "someone"}}
		return errors.Join(deleteErr, exists(configMaps.Create(w.ctx, someoneElses, metav1.CreateOptions{})))
	})
	link.SetRule(func(r proxy.Request) proxy.Fault {
		if r.Method != http.MethodDelete {
			return proxy.Fault{}
		}
		return proxy.Fault{Before: func() {
			if err := replace(); err != nil {
				t.Error(err)
			}
		}}
	})
	w.editAndSettle(set, realConfigMap("stays", "a: b"))
	w.awaitRealData("replaced", data{"by": "someone"})
}

// A Namespace and a CRD that opt in to pruning, and a custom resource that opts out.
const (
	prunableFoundations = `---
apiVersion: v1
kind: Namespace
metadata: {name: $NS-data, annotations: {tether/prune: "true"}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: volumes.$NS.example.com, annotations: {tether/prune: "true"}}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Volume, plural: volumes}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	protectedVolume = `---
apiVersion: $NS.example.com/v1
kind: Volume
metadata: {name: kept, namespace: $NS, annotations: {tether/prune: "false"}}
`
)

func TestGuarantee7ANamespaceOrCRDStaysWhileItHoldsAnObjectThatOptsOut(t *testing.T) {
	w := withoutStock(t)
	set := w.withPruning(realConfigMap("anchor", "a: b"), prunableFoundations, protectedVolume)
	// No set ships this one, so no inventory names its kind.
	secrets := w.workload().client.CoreV1().Secrets(w.namespace + "-data")
	protected := metav1.ObjectMeta{Name: "kept", Annotations: data{"tether/prune": "false"}}
	_, err := secrets.Create(w.ctx, &corev1.Secret{ObjectMeta: protected}, metav1.CreateOptions{})
	w.must(err)
	namespaceIsTerminating := func() bool {
		namespace, err := w.workload().client.CoreV1().Namespaces().Get(w.ctx, w.namespace+"-data", metav1.GetOptions{})
		w.must(err)
		return namespace.DeletionTimestamp != nil
	}
	crd := "volumes." + w.namespace + ".example.com"

	w.editAndSettle(set, realConfigMap("anchor", "a: b"))
	if namespaceIsTerminating() {
		t.Error("the Namespace was pruned")
	}
	if since := w.onWorkload("", "get", "crd", crd, "-o", "jsonpath={.metadata.deletionTimestamp}"); since != "" {
		t.Fatal("the CRD was pruned")
	}

	// They are still in the inventory, and go with the next edit.
	w.must(secrets.Delete(w.ctx, "kept", metav1.DeleteOptions{}))
	w.onWorkload("", "delete", crd, "kept")
	w.editAndSettle(set, realConfigMap("anchor", "a: c"))
	if !namespaceIsTerminating() {
		t.Error("the Namespace was not pruned")
	}
	w.eventually(func() error {
		if err := w.readReal("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + crd); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the CRD is not gone"), err)
		}
		return nil
	})
}
