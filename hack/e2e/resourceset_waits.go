package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

func (w *world) awaitSetting(cluster *fleet.Cluster, name, value string) {
	w.Helper()
	w.eventually(func() error {
		object, found := cluster.Object("configmaps", "default", name)
		if !found {
			return fmt.Errorf("%s lacks %s", cluster.Name(), name)
		}
		var configMap corev1.ConfigMap
		if err := object.Decode(&configMap); err != nil || configMap.Data["value"] != value {
			return errors.Join(fmt.Errorf("%s has %s=%v, want %q", cluster.Name(), name, configMap.Data, value), err)
		}
		return nil
	})
}

func (w *world) awaitNoSetting(cluster *fleet.Cluster, name string) {
	w.Helper()
	w.eventually(func() error {
		if _, found := cluster.Object("configmaps", "default", name); found {
			return fmt.Errorf("%s still has %s", cluster.Name(), name)
		}
		return nil
	})
}

// settingOf returns nil if there is no such ConfigMap.
func settingOf(cluster *fleet.Cluster, name string) data {
	var configMap corev1.ConfigMap
	if object, found := cluster.Object("configmaps", "default", name); found {
		_ = object.Decode(&configMap) // The cluster has decoded it before.
	}
	return configMap.Data
}

func (w *world) awaitCondition(set, conditionType string, status metav1.ConditionStatus, parts ...string) (condition *metav1.Condition) {
	w.Helper()
	w.eventually(func() (err error) {
		if condition, err = w.client.CheckSetCondition(w.ctx, w.namespace, set, conditionType, status); err != nil {
			return err
		}
		return mentions(condition.Message, parts...)
	})
	return condition
}

// awaitResourcesApplied waits for ResourcesApplied to have a status, and to mention each part.
func (w *world) awaitResourcesApplied(set string, status metav1.ConditionStatus, parts ...string) *metav1.Condition {
	w.Helper()
	return w.awaitCondition(set, addonsv1.ClusterResourceSetResourcesAppliedCondition, status, parts...)
}

func (w *world) awaitBinding(cluster string, check func(*addonsv1.ClusterResourceSetBinding) error) (binding *addonsv1.ClusterResourceSetBinding) {
	w.Helper()
	w.eventually(func() (err error) {
		if binding, err = w.bindings().Get(w.ctx, cluster); err != nil {
			return err
		}
		return check(binding)
	})
	return binding
}

func (w *world) awaitSourceApplied(cluster, set, source, content string) *addonsv1.ClusterResourceSetBinding {
	w.Helper()
	return w.awaitBinding(cluster, func(binding *addonsv1.ClusterResourceSetBinding) error {
		return lab.CheckApplied(binding, set, source, content)
	})
}

// awaitBindingEntries waits for a binding to have an entry and an owner for these sets, and no others.
func (w *world) awaitBindingEntries(cluster string, sets ...*addonsv1.ClusterResourceSet) *addonsv1.ClusterResourceSetBinding {
	w.Helper()
	return w.awaitBinding(cluster, func(binding *addonsv1.ClusterResourceSetBinding) error {
		var got, want []string
		for _, entry := range binding.Spec.Bindings {
			got = append(got, entry.ClusterResourceSetName)
		}
		for _, set := range sets {
			want = append(want, set.Name)
		}
		slices.Sort(got)
		if !slices.Equal(got, slices.Sorted(slices.Values(want))) || binding.Spec.ClusterName != cluster {
			return fmt.Errorf("the binding of %q has entries %v, want %v", binding.Spec.ClusterName, got, want)
		}
		return ownedBy(sets...)(binding, nil)
	})
}

// awaitClusterUIDRecorded waits until tether has ended a pass that reached the Cluster as it is now.
func (w *world) awaitClusterUIDRecorded(name string) *addonsv1.ClusterResourceSetBinding {
	w.Helper()
	cluster, err := w.client.Clusters(w.namespace).Get(w.ctx, name)
	w.must(err)
	return w.awaitBinding(name, func(binding *addonsv1.ClusterResourceSetBinding) error {
		if binding.Annotations["tether/cluster-uid"] != string(cluster.UID) {
			return fmt.Errorf("the binding's annotations are %v, and the Cluster is %s", binding.Annotations, cluster.UID)
		}
		return nil
	})
}

func (w *world) awaitCause(set, cluster, cause string) {
	w.Helper()
	w.eventually(func() error {
		result, err := w.tether.Run(w.ctx, "status", set, "-n", w.namespace)
		w.must(err)
		_, row, _ := strings.Cut(result.Stdout, "\n"+cluster+" ")
		row, _, _ = strings.Cut(row, "\n")
		return mentions(row, "Failed", cause)
	})
}

// awaitStockReconcile returns when stock has been over all Clusters for each set.
// Stock lists them as a pass begins, so the pass that served the first of two
// newcomers has ended once the second is served.
func (w *world) awaitStockReconcile(sets ...string) {
	w.Helper()
	for _, name := range []string{"newcomer-1", "newcomer-2"} {
		cluster := w.addCluster(name)
		for _, set := range sets {
			w.awaitBinding(name, func(binding *addonsv1.ClusterResourceSetBinding) error {
				for _, entry := range binding.Spec.Bindings {
					if entry.ClusterResourceSetName == set && len(entry.Resources) > 0 {
						return nil
					}
				}
				return fmt.Errorf("stock has not tried %s on %s", set, name)
			})
		}
		if requests := requestsFromTether(cluster); len(requests) > 0 {
			w.Errorf("tether sent %v after the release", requests)
		}
	}
}

func (w *world) awaitNoCondition(set, conditionType string) {
	w.Helper()
	w.eventually(func() error {
		if condition := meta.FindStatusCondition(w.getSet(set).Status.Conditions, conditionType); condition != nil {
			return fmt.Errorf("%s has %v", set, condition)
		}
		return nil
	})
}
