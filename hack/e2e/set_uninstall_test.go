package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

// withUninstallingSet delivers the ConfigMap a, and any other manifests, to the real cluster.
func (w *world) withUninstallingSet(manifests ...string) (set string) {
	w.Helper()
	w.addRealCluster()
	w.start(quickUninstall, resyncOften)
	w.writeSource(w.namespace, append(manifests, realConfigMap("a", "a: b"))...)
	w.addSetWith(w.namespace, uninstalling...)
	w.awaitResourcesApplied(w.namespace, metav1.ConditionTrue)
	return w.namespace
}

func (w *world) unmatch() { w.labelCluster(realName, "fleet", "other") }
func (w *world) rematch() { w.labelCluster(realName, "fleet", "test") }

// expectInstalled looks for the setting a.
func (w *world) expectInstalled(want bool, clusters ...*fleet.Cluster) {
	w.Helper()
	for _, cluster := range clusters {
		if got := settingOf(cluster, "a") != nil; got != want {
			w.Errorf("%s has the add-on: %t", cluster.Name(), got)
		}
	}
}

func (w *world) requestDeletion(set string, propagation metav1.DeletionPropagation) {
	w.Helper()
	w.must(w.sets().Delete(w.ctx, set, metav1.DeleteOptions{PropagationPolicy: &propagation}))
}

func (w *world) awaitCollectorFinalizers(set string) {
	w.Helper()
	w.eventually(func() error {
		if finalizers := w.getSet(set).Finalizers; len(finalizers) > 1 {
			return fmt.Errorf("the garbage collector has not finished: %v", finalizers)
		}
		return nil
	})
}

func (w *world) awaitUninstalled(set string) {
	w.Helper()
	w.eventually(func() error {
		return gone(w.workload().client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(w.ctx, "tether-inventory-"+set, metav1.GetOptions{}))
	})
	w.must(gone(w.realConfigMap("a")))
}

func (w *world) deletionsOnWorkload() (names []string) {
	for _, write := range w.writesSince(workload, 0) {
		if write.Verb == "delete" {
			names = append(names, write.Resource+"/"+write.Name)
		}
	}
	return names
}

func TestUninstallGoesInReverseOrderAndUnderPruningsRules(t *testing.T) {
	w := withoutStock(t)
	w.writeSource("other", realConfigMap("shared", "from-other: '1'"))
	other := handedOver(lab.NewResourceSet("other", reconcile, nil, "other"))
	other.Spec.ClusterSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "fleet", Operator: metav1.LabelSelectorOpExists}}
	w.createSet(other)
	set := w.withUninstallingSet(app("app:1"), widgetDefinition, realConfigMap("shared", "from-set: '1'"), realConfigMap("first", "a: b"),
		"---\n{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {name: one, namespace: $NS, finalizers: [example.com/operator]}}\n",
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: opts-out, namespace: $NS, annotations: {tether/prune: 'false'}}}\n",
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: helm-keeps, namespace: $NS, annotations: {helm.sh/resource-policy: keep}}}\n")

	// The widget's operator must stay until it has done its work.
	w.unmatch()
	w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "Cluster real", "Widget "+w.namespace+"/one", "waiting for a deletion to finish")
	w.awaitStatusCause(set, realName, "to be uninstalled", "Widget")
	w.manager.Kill()
	w.onWorkload("", "patch", "widgets."+w.namespace+".example.com/one", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	w.start(quickUninstall)
	w.awaitUninstalled(set)
	if got, want := w.deletionsOnWorkload(), []string{"widgets/one", "deployments/app", "configmaps/a", "configmaps/first"}; !slices.Equal(got, want) {
		t.Errorf("tether deleted %v, want %v", got, want)
	}
	for name, want := range map[string]data{"shared": {"from-other": "1"}, "opts-out": nil, "helm-keeps": nil} {
		if labels := w.awaitRealData(name, want).Labels; labels[partOfLabel] != "" {
			t.Errorf("%s is still in an inventory: %v", name, labels)
		}
	}
	w.awaitBindingEntries(realName, w.getSet("other"))
	w.awaitNoCondition(set, "Uninstalling")
	w.awaitEvent("Normal", "Uninstalled", "Cluster real")

	w.rematch()
	w.awaitRealData("a", data{"a": "b"})
	w.must(mentions(w.handOver(1, data{set: "refused"}, "release", "crs/"+set), "tether/uninstall"))
}

func TestGuarantee7ALabelThatFlapsRemovesNothing(t *testing.T) {
	const defaultDelay = 30 * time.Second
	w := withoutStock(t)
	set := w.withUninstallingSet()
	w.restart()
	w.unmatch()
	w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "tether waits 30s")
	w.rematch()
	w.awaitNoCondition(set, "Uninstalling")

	unmatched := time.Now()
	w.unmatch()
	w.awaitUninstalled(set)
	for _, write := range w.writesSince(workload, 0) {
		if waited := write.Time.Sub(unmatched); write.Verb == "delete" && waited < defaultDelay {
			t.Errorf("%v came after %s", write, waited)
		}
	}
}

func TestAClusterThatMatchesAgainHalfwayGetsEverythingBack(t *testing.T) {
	w := withoutStock(t)
	set := w.withUninstallingSet(app("app:1"),
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: $NS, finalizers: [example.com/hold]}}\n")
	w.unmatch()
	w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "/held")
	w.stop()
	w.rematch()
	w.onWorkload("", "patch", "configmap/held", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	w.start(quickUninstall)
	w.command(0, "status", set, "-n", w.namespace, "--watch")
	w.expectReal("a", "held")
	w.expectLiveField("deployment/app", "{.metadata.name}", "app")
}

func TestDeletingASetUninstallsItUnlessItIsOrphaned(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		propagation metav1.DeletionPropagation
		unseen      bool
		// again is how the set is deleted a second time, once tether has said that it cannot tell.
		again metav1.DeletionPropagation
		stays bool
	}{
		"background":         {propagation: metav1.DeletePropagationBackground},
		"foreground":         {propagation: metav1.DeletePropagationForeground},
		"orphan":             {propagation: metav1.DeletePropagationOrphan, stays: true},
		"background, unseen": {propagation: metav1.DeletePropagationBackground, unseen: true},
		"foreground, unseen": {propagation: metav1.DeletePropagationForeground, unseen: true, again: metav1.DeletePropagationForeground},
		"orphan, unseen":     {propagation: metav1.DeletePropagationOrphan, unseen: true, again: metav1.DeletePropagationOrphan, stays: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			set := w.withUninstallingSet()
			if test.unseen {
				w.stop()
			}
			w.requestDeletion(set, test.propagation)
			if test.unseen {
				w.awaitCollectorFinalizers(set)
				w.start(quickUninstall)
			}
			if test.again != "" {
				w.awaitCondition(set, "Deleting", metav1.ConditionTrue, "cannot tell", "--cascade=foreground")
				w.expectReal("a")
				w.requestDeletion(set, test.again)
			}
			w.eventually(func() error { return gone(w.sets().Get(w.ctx, set)) })
			w.must(gone(w.bindings().Get(w.ctx, realName)))
			if _, err := w.realConfigMap("a"); (err == nil) != test.stays {
				t.Errorf("reading the set's object gives %v", err)
			}
		})
	}
}

func TestGuarantee7WhatUninstallsNothing(t *testing.T) {
	t.Parallel()
	for name, happen := range map[string]func(w *world, set string){
		"a paused Cluster stops matching": func(w *world, set string) {
			w.pauseCluster(realName, true)
			w.unmatch()
			w.requestDeletion(set, metav1.DeletePropagationBackground)
			w.awaitCondition(set, "Deleting", metav1.ConditionTrue, "Cluster real: the Cluster is paused")
		},
		"the Cluster is being deleted": func(w *world, set string) {
			w.editCluster(realName, func(cluster *clusterv1.Cluster) { cluster.Finalizers = []string{"example.com/hold"} })
			w.must(w.client.Clusters(w.namespace).Delete(w.ctx, realName, metav1.DeleteOptions{}))
			w.deleteSet(set, metav1.DeletePropagationBackground)
		},
		"the Cluster is restored without its labels": func(w *world, _ string) {
			w.pauseCluster(realName, true)
			w.deleteCluster(realName)
			w.done(w.client.CreateCluster(w.ctx, lab.Cluster{Namespace: w.namespace, Name: realName}))
		},
		"the selector is not valid": func(w *world, set string) {
			w.editSet(set, func(set *addonsv1.ClusterResourceSet) { set.Spec.ClusterSelector.MatchLabels = data{"not a key": "a"} })
			w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "clusterSelector is empty or not valid")
		},
		"an annotation has a bad value": func(w *world, set string) {
			w.annotateSet(set, "tether/namespace", "Not A Name")
			w.unmatch()
			w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "an annotation is not understood")
		},
		"a paused set that comes after it is leaving too": func(w *world, set string) {
			w.writeSource("later", realConfigMap("later", "a: b"))
			w.addSetWith("later", append(uninstalling, "after="+set)...)
			w.awaitAllApplied()
			w.annotateSet("later", "tether/paused", "true")
			w.unmatch()
			w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "later comes after it")
		},
		"the set does not prune": func(w *world, set string) {
			w.annotateSet(set, "tether/prune", "false")
			w.awaitCondition(set, "InvalidAnnotations", metav1.ConditionTrue, "tether/uninstall has no effect")
			w.deleteSet(set, metav1.DeletePropagationBackground)
		},
		"another set may need the objects": func(w *world, set string) {
			w.addSet("broken", applyOnce, "absent")
			w.requestDeletion(set, metav1.DeletePropagationBackground)
			w.awaitCondition(set, "Deleting", metav1.ConditionTrue, "the set broken also selects this cluster")
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			happen(w, w.withUninstallingSet())
			w.awaitUninstallDelay()
			w.expectReal("a")
		})
	}
}

func TestUninstallGoesInWavesAndAnUnreachableClusterHoldsTheDeletion(t *testing.T) {
	w := withoutStock(t)
	dev := []*fleet.Cluster{w.addClusterIn("dev", "dev-1"), w.addClusterIn("dev", "dev-2")}
	slices.SortFunc(dev, func(a, b *fleet.Cluster) int { return compareRolloutOrder(a.Name(), b.Name()) })
	prod, down := w.addCluster("prod"), w.addCluster("down")
	w.start(quickUninstall, resyncOften)
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set", append(uninstalling, devThenStaging, "rollout=1", "rollout-soak=manual")...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	down.StartOutage()
	dev[0].RejectWrites("a", overQuota)
	w.requestDeletion("set", metav1.DeletePropagationBackground)
	w.awaitCondition("set", "Deleting", metav1.ConditionTrue, "Cluster "+dev[0].Name()+": cannot uninstall", "over quota")
	w.restart(quickUninstall, resyncOften)
	w.awaitUninstallDelay()
	w.expectInstalled(true, dev[1], prod)

	dev[0].AcceptWrites("a")
	w.awaitCondition("set", "Deleting", metav1.ConditionTrue, "from: 2", "tether rollout promote")
	w.expectInstalled(false, dev...)
	w.expectInstalled(true, prod)
	w.must(mentions(w.rollout(0, "status"), "waits for 'tether rollout promote'"))
	w.rollout(0, "promote")
	w.awaitNoSetting(prod, "a")
	w.awaitCondition("set", "Deleting", metav1.ConditionTrue, "from: 1", "Cluster down: cannot connect", "tether/uninstall-skip")
	w.awaitCause("set", "down", "cannot connect")

	w.annotateSet("set", "tether/uninstall-skip", "down")
	w.eventually(func() error { return gone(w.sets().Get(w.ctx, "set")) })
	w.expectInstalled(true, down)
}

func TestASetIsUninstalledBeforeTheOneThatItComesAfter(t *testing.T) {
	w := withoutStock(t)
	operator := w.withUninstallingSet()
	resources := operator + "-resources"
	w.writeSource(resources, "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: $NS, finalizers: [example.com/hold]}}")
	w.addSetWith(resources, append(uninstalling, "after="+operator)...)
	w.awaitAllApplied()

	w.unmatch()
	w.awaitCondition(operator, "Uninstalling", metav1.ConditionTrue, resources+" comes after it")
	w.awaitCondition(resources, "Uninstalling", metav1.ConditionTrue, "/held")
	w.expectReal("a")
	w.onWorkload("", "patch", "configmap/held", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	w.awaitUninstalled(operator)
	w.eventually(func() error { return gone(w.bindings().Get(w.ctx, realName)) })
}

func TestGuarantee7AnUninstallThatIsRestoredHalfwayWaits(t *testing.T) {
	w := withoutStock(t)
	set := w.withUninstallingSet(
		"---\n{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: held, namespace: $NS, finalizers: [example.com/hold]}, revision: 1, data: {}}\n")
	w.unmatch()
	w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "/held")
	w.pauseCluster(realName, true)
	w.deleteCluster(realName)
	w.onWorkload("", "patch", "controllerrevision/held", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	w.done(w.client.CreateCluster(w.ctx, lab.Cluster{Namespace: w.namespace, Name: realName}))
	w.awaitCondition(set, "Uninstalling", metav1.ConditionTrue, "moved or restored halfway")
	w.expectReal("a")
}

func TestClustersThatReturnFromAnOutageAreStillUninstalledInWaves(t *testing.T) {
	w := withoutStock(t)
	clusters := []*fleet.Cluster{w.addCluster("one"), w.addCluster("two")}
	w.start(quickUninstall)
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set", append(uninstalling, "rollout=1")...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.stop()
	for _, cluster := range clusters {
		cluster.StartOutage()
		cluster.RejectWrites("a", overQuota)
	}
	w.start(quickUninstall)
	w.requestDeletion("set", metav1.DeletePropagationBackground)
	w.awaitCondition("set", "Deleting", metav1.ConditionTrue, "Cluster one: cannot connect", "Cluster two: cannot connect")

	for _, cluster := range clusters {
		cluster.EndOutage()
	}
	w.awaitCondition("set", "Deleting", metav1.ConditionTrue, "over quota", "its wave has not come")
}

func TestGuarantee7NothingIsUninstalledFromAnotherWorkloadCluster(t *testing.T) {
	w := withoutStock(t)
	cluster := w.addCluster("one")
	w.start(quickUninstall)
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set", uninstalling...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.stop()
	cluster.Rebuild()
	w.labelCluster("one", "fleet", "other")
	w.start(quickUninstall)
	w.awaitEvent("Normal", "Uninstalled", "Nothing is removed from Cluster one")
	w.eventually(func() error { return gone(w.bindings().Get(w.ctx, "one")) })
}

func TestGuarantee7ASetThatIsOrphanedAfterAllWhileTetherIsDownStays(t *testing.T) {
	w := withoutStock(t)
	set := w.withUninstallingSet()
	w.restart()
	w.requestDeletion(set, metav1.DeletePropagationBackground)
	w.awaitCondition(set, "Deleting", metav1.ConditionTrue, "tether waits 30s")
	w.stop()
	w.requestDeletion(set, metav1.DeletePropagationOrphan)
	w.awaitCollectorFinalizers(set)
	w.start(quickUninstall)
	w.awaitCondition(set, "Deleting", metav1.ConditionTrue, "cannot tell")
	w.requestDeletion(set, metav1.DeletePropagationOrphan)
	w.eventually(func() error { return gone(w.sets().Get(w.ctx, set)) })
	w.expectReal("a")
}
