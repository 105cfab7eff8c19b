package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/plane"
)

const moveLabel = "clusterctl.cluster.x-k8s.io/move"

func TestABadAnnotationIsNamedAndDoesNothing(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("set", realConfigMap("a", "a: b"), realConfigMap("b", "a: b"))
	w.addSetWith("set", "prune=yes please", "resnyc=1s", "rollout=10x")
	w.awaitCondition("set", "InvalidAnnotations", metav1.ConditionTrue, `tether/prune="yes please"`, "tether/resnyc", "or a number of clusters")
	w.awaitEvent(corev1.EventTypeWarning, "InvalidAnnotations", "tether/resnyc")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.awaitSourceApplied(realName, "set", "set", w.writeSource("set", realConfigMap("a", "a: c")))
	if b := w.awaitRealData("b", data{"a": "b"}); len(b.Labels) > 0 {
		t.Errorf("it has the labels %v", b.Labels)
	}

	w.editSet("set", func(set *addonsv1.ClusterResourceSet) {
		set.Annotations = handedOver(&addonsv1.ClusterResourceSet{}).Annotations
	})
	w.awaitNoCondition("set", "InvalidAnnotations")
	w.addSet("once", applyOnce, "set")
	w.annotateSet("once", "tether/resync", "1s")
	w.awaitCondition("once", "InvalidAnnotations", metav1.ConditionTrue, "needs the strategy Reconcile")
}

func TestResyncMendsDriftAndWritesNothingAtHome(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("set", realConfigMap("edited", "a: b"), realConfigMap("deleted", "a: b"))
	w.writeSource("plain", realConfigMap("left", "a: b"))
	w.addSetWith("set", "resync=1s")
	w.addSetWith("plain")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.awaitResourcesApplied("plain", metav1.ConditionTrue)
	set, binding := w.getSet("set"), w.awaitClusterUIDRecorded(realName)

	for range 2 {
		w.applyAsSomeoneElse("edited", data{"a": "drifted", "theirs": "stays"})
		w.onWorkload("", "delete", "configmap", "deleted", "left", "--ignore-not-found")
		w.awaitRealData("edited", data{"a": "b", "theirs": "stays"})
		w.awaitRealData("deleted", data{"a": "b"})
	}
	w.must(gone(w.realConfigMap("left")))
	if w.getSet("set").ResourceVersion != set.ResourceVersion || w.awaitClusterUIDRecorded(realName).ResourceVersion != binding.ResourceVersion {
		t.Errorf("a resync wrote to the management cluster: %v", w.writesSince(w.server, 0))
	}
}

func TestAFailingResyncShowsAndClears(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.start()
	w.writeSource("set", setting("refused", "1"), setting("other", "1"))
	w.addSetWith("set", "resync=1s")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	cluster.RejectWrites("refused", metav1.Status{Code: 403, Reason: metav1.StatusReasonForbidden, Message: "not today"})
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "not today")
	w.must(mentions(w.command(1, "status", "set", "-n", w.namespace).Stdout, "Failed", "not today"))
	cluster.AcceptWrites("refused")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.command(0, "status", "set", "-n", w.namespace)
}

func TestASharedObjectKeepsTheFieldsAndSecretsOfAFaultySet(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	w.createSecret("closed", addonsv1.ClusterResourceSetSecretType, realConfigMap("shared", "password: hunter2"))
	w.addSetOf("closed", reconcile, secretRef("closed"))
	w.writeSource("open", realConfigMap("shared", "a: b"))
	w.addSetWith("open")
	w.awaitRealData("shared", data{"a": "b", "password": "hunter2"})
	w.awaitResourcesApplied("open", metav1.ConditionTrue)

	w.stop()
	w.must(w.client.CoreV1().Secrets(w.namespace).Delete(w.ctx, "closed", metav1.DeleteOptions{}))
	w.writeSource("open", realConfigMap("shared", "a: c"))
	w.start()
	w.awaitResourcesApplied("open", metav1.ConditionUnknown, "the set closed, which has a faulty source")
	w.awaitRealData("shared", data{"a": "b", "password": "hunter2"})
	shown := w.command(1, "diff", "open", "-n", w.namespace).Stdout

	w.createSecret("closed", addonsv1.ClusterResourceSetSecretType, "{apiVersion: v1, kind: ConfigMap, metadata: {name: shared, namespace: $NS, labels: {a: 'hunter2 !'}}}")
	if shown += w.awaitResourcesApplied("open", metav1.ConditionFalse, "422").Message; strings.Contains(shown, "hunter2") {
		t.Errorf("a Secret's value is shown: %s", shown)
	}
}

func TestAfterOrdersSetsOnEachCluster(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	blocked := w.addCluster("blocked")
	blocked.RejectWrites("cni", metav1.Status{Code: 403, Reason: metav1.StatusReasonForbidden, Message: "no"})
	w.start()
	for _, name := range []string{"app", "cni", "cpi"} {
		w.writeSource(name, realConfigMap(name, "a: b"))
	}
	w.writeSource("cni", "apiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n", realConfigMap("cni", "a: b"))
	w.addSetWith("app", "after=cni, cpi")
	w.awaitCondition("app", "InvalidAnnotations", metav1.ConditionTrue, "the set cni, which does not exist", "the set cpi")
	w.awaitResourcesApplied("app", metav1.ConditionUnknown, "Cluster real: it comes after the set cni")

	w.addSetWith("cni", "after=app")
	w.awaitCondition("app", "InvalidAnnotations", metav1.ConditionTrue, "app → cni → app")
	w.editSet("cni", func(set *addonsv1.ClusterResourceSet) { delete(set.Annotations, "tether/after") })
	w.addPlainSet("cpi", applyOnce, "cpi")
	w.awaitNoCondition("app", "InvalidAnnotations")
	w.awaitRealData("app", data{"a": "b"})
	w.eventually(func() error { // A write is logged a moment after it shows.
		writes := w.writesSince(workload, 0)
		app := slices.IndexFunc(writes, func(r plane.Request) bool { return r.Name == "app" })
		if app < 2 || slices.ContainsFunc(writes[app:], func(r plane.Request) bool { return r.Name != "app" }) {
			return fmt.Errorf("app did not come last: %v", writes)
		}
		return nil
	})

	w.awaitResourcesApplied("app", metav1.ConditionUnknown, "Waiting for 1 of 2", "Cluster blocked: it comes after the set cni, which is not applied yet")
	blocked.AcceptWrites("cni")
	w.awaitResourcesApplied("app", metav1.ConditionTrue)
}

func TestRecreateReplacesOnlyWhatItMay(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	frozen := func(name, fields string) string { return realConfigMap(name, fields) + "immutable: true\n" }
	binding := func(role string) string {
		return "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\nmetadata: {name: b, namespace: $NS}\nroleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: " + role + "}\n"
	}
	claim := func(mode string) string {
		return "---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: c, namespace: $NS}\nspec: {accessModes: [" + mode + "], resources: {requests: {storage: 1Gi}}}\n"
	}
	w.writeSource("set", frozen("a", "a: old"), frozen("spoilt", "a: old"), binding("view"), claim("ReadWriteOnce"))
	w.addSetWith("set")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	spared := func() string {
		return w.onWorkload("", "get", "pvc/c", "configmap/spoilt", "-o", "jsonpath={.items[*].metadata.uid} {.items[*].metadata.deletionTimestamp}")
	}
	before := spared()

	w.writeSource("set", frozen("a", "a: new"), frozen("spoilt", `"bad key": new`), binding("edit"), claim("ReadWriteMany"))
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "/a from", "immutable")
	w.awaitRealData("a", data{"a": "old"})

	w.annotateSet("set", "tether/recreate", "true")
	w.awaitRealData("a", data{"a": "new"})
	w.eventually(func() error { return mentions(w.onWorkload("", "get", "rolebindings"), "ClusterRole/edit") })
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "PersistentVolumeClaim", "spoilt")
	if after := spared(); after != before {
		t.Errorf("the claim and the object with no valid successor were %s, and are %s", before, after)
	}
}

func TestKeptSourcesOutliveTheirSet(t *testing.T) {
	for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(propagation), func(t *testing.T) {
			w := besideStock(t)
			w.addRealCluster()
			w.start()
			w.writeSource("kept", realConfigMap("a", "a: b"))
			w.writeSource("lost", realConfigMap("b", "a: b"))
			w.createSecret("kept", addonsv1.ClusterResourceSetSecretType, realConfigMap("c", "a: b"))
			set := w.addSetOf("set", applyOnce, configMapRef("kept"), secretRef("kept"))
			other := w.addSet("other", applyOnce, "kept", "lost")
			w.eventually(func() error { return ownedBy(set, other)(w.source("kept")) })

			w.annotateSet("set", "tether/keep-sources", "true")
			expectKept := func(source metav1.Object, err error) error {
				if err := ownedBy()(source, err); err != nil {
					return err
				}
				return mentions(fmt.Sprint(source.GetLabels()), moveLabel)
			}
			w.eventually(func() error { return expectKept(w.source("kept")) })
			w.eventually(func() error { return expectKept(w.secret("kept")) })
			w.awaitResourcesApplied("set", metav1.ConditionTrue)
			w.awaitNoFindings()

			w.deleteSet("other", propagation)
			w.deleteSet("set", propagation)
			// The garbage collector has been at work.
			w.eventually(func() error { return gone(w.source("lost")) })
			w.must(expectKept(w.source("kept")))
			w.must(expectKept(w.secret("kept")))
		})
	}
}

func TestTheOwnershipWorkerLeavesAKeptSourceUnowned(t *testing.T) {
	w := withoutStock(t)
	w.writeSource("kept", setting("a", "1"))
	w.writeSource("owned", setting("b", "1"))
	w.addSetWith("kept", "keep-sources=true")
	other := w.addSet("other", applyOnce, "kept", "owned")
	w.start(onlyOwnership, resyncOften)
	w.eventually(func() error { return ownedBy(other)(w.source("owned")) })
	w.awaitSyncs("ownership", 4)
	w.must(ownedBy()(w.source("kept")))
}

func TestSourcesAreKeptIfTetherWasDownWhenAsked(t *testing.T) {
	w := withoutStock(t)
	w.start()
	w.writeSource("set", setting("a", "1"))
	set := w.addSetWith("set")
	w.eventually(func() error { return ownedBy(set)(w.source("set")) })
	w.stop()
	w.annotateSet("set", "tether/keep-sources", "true")
	w.must(w.sets().Delete(w.ctx, "set", metav1.DeleteOptions{}))
	w.start()
	w.eventually(func() error { return gone(w.sets().Get(w.ctx, "set")) })
	w.must(ownedBy()(w.source("set")))
}

func TestPausingASetDoesNotReleaseTheSetsThatComeAfterIt(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("a")
	w.writeSource("first", setting("first", "1"))
	w.writeSource("second", setting("second", "1"))
	w.addSetWith("first")
	w.addSetWith("second")
	w.annotateSet("second", "tether/after", "first")
	w.start()
	w.awaitSetting(cluster, "second", "1")

	w.command(0, "pause", "crs/first", "-n", w.namespace)
	w.writeSource("first", setting("first", "2"))
	w.writeSource("second", setting("second", "2"))
	w.awaitResourcesApplied("second", metav1.ConditionUnknown, "first, which is paused")
	w.expectWrites(cluster, 2)
	w.must(mentions(w.command(0, "status", "first", "-n", w.namespace).Stdout, " paused\n", "tether resume"))

	w.command(0, "resume", "crs/first", "-n", w.namespace)
	w.awaitSetting(cluster, "second", "2")
	w.awaitSetting(cluster, "first", "2")
}
