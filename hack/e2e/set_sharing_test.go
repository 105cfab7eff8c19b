package e2e

import (
	"fmt"
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// withSharingSets has two sets ship the ConfigMap "shared", and disagree on its key x.
// Each also ships a ConfigMap of its own.
func (w *world) withSharingSets(olderAnnotations, newerAnnotations []string) (older, newer string) {
	w.Helper()
	older = w.namespace + "-a"
	newer = w.namespace + "-b"
	w.addRealCluster()
	w.start()
	w.writeSource(older, realConfigMap("of-a", "a: b"), realConfigMap("shared", "x: old, from-a: '1'"))
	w.addSetWith(older, olderAnnotations...)
	w.awaitResourcesApplied(older, metav1.ConditionTrue)
	w.writeSource(newer, realConfigMap("of-b", "a: b"), realConfigMap("shared", "x: new, from-b: '1'"))
	w.addSetWith(newer, newerAnnotations...)
	w.awaitResourcesApplied(newer, metav1.ConditionTrue)
	w.awaitRealData("shared", data{"x": "old", "from-a": "1", "from-b": "1"})
	return older, newer
}

func TestGuarantee6ASharedObjectPassesToTheSetThatStays(t *testing.T) {
	t.Parallel()
	pruning := []string{"prune=true"}
	deleteIt := func(w *world, set string) { w.deleteSet(set, metav1.DeletePropagationBackground) }
	dropTheObject := func(w *world, set string) { w.writeSource(set, realConfigMap("of-a", "a: b")) }
	for name, test := range map[string]struct {
		older, newer []string
		leave        func(w *world, set string)
	}{
		"deleted":                      {older: pruning, newer: pruning, leave: deleteIt},
		"deleted, and it alone pruned": {older: pruning, leave: deleteIt},
		"drops the object":             {older: pruning, newer: pruning, leave: dropTheObject},
		"drops it, and neither prunes": {leave: dropTheObject},
		"deleted while tether was down": {older: pruning, newer: pruning, leave: func(w *world, set string) {
			w.stop()
			w.must(w.sets().Delete(w.ctx, set, metav1.DeleteOptions{}))
			w.start()
		}},
		"no longer selects the cluster": {leave: func(w *world, set string) {
			w.editSet(set, func(set *addonsv1.ClusterResourceSet) { set.Spec.ClusterSelector.MatchLabels = data{"no": "match"} })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			older, newer := w.withSharingSets(test.older, test.newer)
			before, err := w.realConfigMap("shared")
			w.must(err)

			test.leave(w, older)
			w.awaitRealData("shared", data{"x": "new", "from-b": "1"})
			w.awaitNoCondition(newer, "Overlapping")
			w.command(0, "status", newer, "-n", w.namespace, "--watch")
			w.must(w.checkNotReplaced("shared", before.UID))

			wantLabel := ""
			if test.newer != nil {
				wantLabel = w.inventoryID(metav1.NamespaceSystem, newer)
			}
			if label := w.awaitRealData("shared", data{"x": "new", "from-b": "1"}).Labels[partOfLabel]; label != wantLabel {
				t.Fatalf("the object is in the inventory %q, want %q", label, wantLabel)
			}
			if test.newer != nil {
				w.writeSource(newer, realConfigMap("of-b", "a: b"))
				w.awaitPruned("shared")
			}
		})
	}
}

// The ways in which tether stops running a set that still selects its clusters.
var setStoppers = map[string]struct {
	stop, resume func(w *world, set string)
	// sharersMayWait is set if tether may hold back the edits of a set that shares an object.
	sharersMayWait bool
}{
	"paused by tether": {
		stop:           func(w *world, set string) { w.command(0, "pause", "crs/"+set, "-n", w.namespace) },
		resume:         func(w *world, set string) { w.command(0, "resume", "crs/"+set, "-n", w.namespace) },
		sharersMayWait: true,
	},
	"paused by Cluster API's annotation": {
		stop:           func(w *world, set string) { w.annotateSet(set, clusterv1.PausedAnnotation, "true") },
		resume:         func(w *world, set string) { w.annotateSet(set, clusterv1.PausedAnnotation, "tether") },
		sharersMayWait: true,
	},
	"handed back": {
		stop:   func(w *world, set string) { w.command(0, "release", "crs/"+set, "-n", w.namespace) },
		resume: func(w *world, set string) { w.annotateSet(set, clusterv1.PausedAnnotation, "tether") },
	},
}

func TestGuarantee6AStoppedSetKeepsItsFieldsOfASharedObject(t *testing.T) {
	t.Parallel()
	for name, stopper := range setStoppers {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			stopped, running := w.withSharingSets(nil, []string{"resync=1s"})
			expectFieldsStay := func(after string) {
				t.Helper()
				w.awaitResyncs()
				shared, err := w.realConfigMap("shared")
				w.must(err)
				if shared.Data["x"] != "old" || shared.Data["from-a"] != "1" {
					t.Fatalf("after %s of the other set, the object holds %v", after, shared.Data)
				}
			}
			stopper.stop(w, stopped)
			w.restart(resyncOften)
			expectFieldsStay("a resync")

			w.writeSource(running, realConfigMap("of-b", "a: b"), realConfigMap("shared", "x: new, from-b: '2'"))
			edited := data{"x": "old", "from-a": "1", "from-b": "2"}
			w.eventually(func() error {
				shared, err := w.realConfigMap("shared")
				w.must(err)
				if shared.Data["from-b"] == "2" {
					return nil
				}
				if stopper.sharersMayWait {
					return w.checkNotApplied(running, stopped)
				}
				return fmt.Errorf("the object holds %v, want %v", shared.Data, edited)
			})
			expectFieldsStay("an edit")

			stopper.resume(w, stopped)
			w.awaitRealData("shared", edited)
			w.awaitAllApplied()
		})
	}
}

func TestAPausedSetsEditDoesNotGoOutWithASetThatSharesTheObject(t *testing.T) {
	w := withoutStock(t)
	paused, running := w.withSharingSets(nil, []string{"resync=1s"})
	w.command(0, "pause", "crs/"+paused, "-n", w.namespace)
	w.writeSource(paused, realConfigMap("of-a", "a: b"), realConfigMap("shared", "x: old, from-a: '2'"))
	w.restart(resyncOften)
	w.awaitResyncs()
	w.writeSource(running, realConfigMap("of-b", "a: b"), realConfigMap("shared", "x: new, from-b: '2'"))
	w.awaitResyncs()
	w.awaitResyncs()
	shared, err := w.realConfigMap("shared")
	w.must(err)
	if shared.Data["from-a"] != "1" {
		t.Errorf("while the set is paused, the object came to hold %v", shared.Data)
	}

	w.command(0, "resume", "crs/"+paused, "-n", w.namespace)
	w.awaitRealData("shared", data{"x": "old", "from-a": "2", "from-b": "2"})
}

func TestAClusterScopedObjectIsOneObjectWhateverNamespaceItsManifestsGive(t *testing.T) {
	w := withoutStock(t)
	role := func(namespace, labels string) string {
		return fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS, namespace: %s, labels: {%s}}}", namespace, labels)
	}
	awaitLabels := func(want data) {
		t.Helper()
		w.eventually(func() error {
			live, err := w.workload().client.RbacV1().ClusterRoles().Get(w.ctx, w.namespace, metav1.GetOptions{})
			if err == nil && !maps.Equal(live.Labels, want) {
				return fmt.Errorf("the ClusterRole has the labels %v, want %v", live.Labels, want)
			}
			return err
		})
	}
	w.addRealCluster()
	w.start()
	w.writeSource("a", role("red", "red: '1', both: red"))
	w.addSetWith("a")
	w.awaitResourcesApplied("a", metav1.ConditionTrue)
	w.writeSource("b", role("blue", "blue: '1', both: blue"))
	w.addSetWith("b")
	awaitLabels(data{"red": "1", "blue": "1", "both": "red"})
	w.awaitCondition("a", "Overlapping", metav1.ConditionTrue, "ClusterRole")
	w.awaitCondition("b", "Overlapping", metav1.ConditionTrue, "ClusterRole")

	// A new process has not yet asked the cluster about the kind's scope.
	w.restart()
	w.writeSource("b", role("blue", "blue: '2', both: blue"))
	awaitLabels(data{"red": "1", "blue": "2", "both": "red"})

	w.restart()
	w.deleteSet("a", metav1.DeletePropagationBackground)
	awaitLabels(data{"blue": "2", "both": "blue"})
	w.awaitNoCondition("b", "Overlapping")
}
