package e2e

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

const (
	applyOnce = addonsv1.ClusterResourceSetStrategyApplyOnce
	reconcile = addonsv1.ClusterResourceSetStrategyReconcile

	setQueue     = "clusterresourceset"
	bindingQueue = "clusterresourcesetbinding"
	sourceKey    = "addon.yaml"
)

func configMapRef(name string) addonsv1.ResourceRef {
	return addonsv1.ResourceRef{Kind: "ConfigMap", Name: name}
}

func secretRef(name string) addonsv1.ResourceRef {
	return addonsv1.ResourceRef{Kind: "Secret", Name: name}
}

// setting is the manifest of a ConfigMap in the default namespace, with one value.
func setting(name, value string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: default}\ndata: {value: %q}\n", name, value)
}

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

// awaitRealData waits for a ConfigMap on the real workload server to hold exactly this.
func (w *world) awaitRealData(name string, want map[string]string) (configMap *corev1.ConfigMap) {
	w.Helper()
	w.eventually(func() (err error) {
		configMap, err = workload.client.CoreV1().ConfigMaps(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
		if err == nil && !maps.Equal(configMap.Data, want) {
			return fmt.Errorf("%s holds %v, want %v", name, configMap.Data, want)
		}
		return err
	})
	return configMap
}

// writeSource creates or edits a ConfigMap source, and returns its content, in
// which $NS is the world's namespace.
func (w *world) writeSource(name string, manifests ...string) string {
	w.Helper()
	content := strings.ReplaceAll(strings.Join(manifests, ""), "$NS", w.namespace)
	w.must(w.client.SetSource(w.ctx, w.namespace, name, map[string]string{sourceKey: content}))
	return content
}

func (w *world) createSecret(name string, secretType corev1.SecretType, manifest string) {
	w.Helper()
	w.done(w.client.CoreV1().Secrets(w.namespace).Create(w.ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Type: secretType,
		StringData: map[string]string{sourceKey: strings.ReplaceAll(manifest, "$NS", w.namespace)},
	}, metav1.CreateOptions{}))
}

func (w *world) source(name string) (*corev1.ConfigMap, error) {
	return w.client.CoreV1().ConfigMaps(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
}

func (w *world) secret(name string) (*corev1.Secret, error) {
	return w.client.CoreV1().Secrets(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
}

func (w *world) sets() lab.Resource[*addonsv1.ClusterResourceSet, *addonsv1.ClusterResourceSetList] {
	return w.client.ResourceSets(w.namespace)
}

func (w *world) bindings() lab.Resource[*addonsv1.ClusterResourceSetBinding, *addonsv1.ClusterResourceSetBindingList] {
	return w.client.Bindings(w.namespace)
}

func handedOver(set *addonsv1.ClusterResourceSet) *addonsv1.ClusterResourceSet {
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, clusterv1.PausedAnnotation, "tether")
	return set
}

func (w *world) createSet(set *addonsv1.ClusterResourceSet) *addonsv1.ClusterResourceSet {
	w.Helper()
	set, err := w.sets().Create(w.ctx, set)
	w.must(err)
	return set
}

// addSet creates a set that is tether's from the start.
func (w *world) addSet(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...string) *addonsv1.ClusterResourceSet {
	w.Helper()
	return w.createSet(handedOver(lab.NewResourceSet(name, strategy, fleetLabels, sources...)))
}

// addSetOf is addSet for sources of either kind.
func (w *world) addSetOf(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...addonsv1.ResourceRef) *addonsv1.ClusterResourceSet {
	w.Helper()
	set := lab.NewResourceSet(name, strategy, fleetLabels)
	set.Spec.Resources = sources
	return w.createSet(handedOver(set))
}

// addPlainSet creates a set that has no hand-over annotation.
func (w *world) addPlainSet(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...string) *addonsv1.ClusterResourceSet {
	w.Helper()
	return w.createSet(lab.NewResourceSet(name, strategy, fleetLabels, sources...))
}

func (w *world) getSet(name string) *addonsv1.ClusterResourceSet {
	w.Helper()
	set, err := w.sets().Get(w.ctx, name)
	w.must(err)
	return set
}

func (w *world) editSet(name string, edit func(*addonsv1.ClusterResourceSet)) {
	w.Helper()
	w.done(w.sets().Update(w.ctx, name, edit))
}

func (w *world) annotateSet(name, key, value string) {
	w.Helper()
	w.editSet(name, func(set *addonsv1.ClusterResourceSet) { metav1.SetMetaDataAnnotation(&set.ObjectMeta, key, value) })
}

func (w *world) deleteSet(name string, propagation metav1.DeletionPropagation) {
	w.Helper()
	w.must(w.sets().Delete(w.ctx, name, metav1.DeleteOptions{PropagationPolicy: &propagation}))
	w.eventually(func() error { return gone(w.sets().Get(w.ctx, name)) })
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

// awaitVerdict waits for ResourcesApplied to have a status, and to mention each part.
func (w *world) awaitVerdict(set string, status metav1.ConditionStatus, parts ...string) *metav1.Condition {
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

func (w *world) awaitRecord(cluster, set, source, content string) *addonsv1.ClusterResourceSetBinding {
	w.Helper()
	return w.awaitBinding(cluster, func(binding *addonsv1.ClusterResourceSetBinding) error {
		return lab.CheckApplied(binding, set, source, content)
	})
}

// awaitMembers waits for a binding to have an entry and an owner for these sets, and no others.
func (w *world) awaitMembers(cluster string, sets ...*addonsv1.ClusterResourceSet) *addonsv1.ClusterResourceSetBinding {
	w.Helper()
	return w.awaitBinding(cluster, func(binding *addonsv1.ClusterResourceSetBinding) error {
		var got, want []string
		for _, entry := range binding.Spec.Bindings {
			got = append(got, entry.ClusterResourceSetName)
		}
		for _, set := range sets {
			want = append(want, set.Name)
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) || binding.Spec.ClusterName != cluster {
			return fmt.Errorf("the binding of %q has entries %v, want %v", binding.Spec.ClusterName, got, want)
		}
		return ownedBy(sets...)(binding, nil)
	})
}

// awaitIdentified waits until tether has ended a pass that reached the Cluster as it is now.
func (w *world) awaitIdentified(name string) *addonsv1.ClusterResourceSetBinding {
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

// awaitResyncs returns when tether has been over everything again. It needs resyncOften.
func (w *world) awaitResyncs() {
	w.Helper()
	sets, err := w.sets().List(w.ctx)
	w.must(err)
	bindings, err := w.bindings().List(w.ctx)
	w.must(err)
	clusters, err := w.client.Clusters(w.namespace).List(w.ctx)
	w.must(err)
	w.awaitSyncs(setQueue, 2*len(sets.Items))
	w.awaitSyncs(bindingQueue, 2*max(len(bindings.Items), len(clusters.Items)))
}

// ownedBy checks the results of a Get for exactly the references that stock would set.
func ownedBy(sets ...*addonsv1.ClusterResourceSet) func(metav1.Object, error) error {
	return func(obj metav1.Object, err error) error {
		if err != nil {
			return err
		}
		refs := obj.GetOwnerReferences()
		for _, set := range sets {
			want := metav1.OwnerReference{APIVersion: "addons.cluster.x-k8s.io/v1beta2", Kind: "ClusterResourceSet", Name: set.Name, UID: set.UID}
			if !slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return reflect.DeepEqual(ref, want) }) {
				return fmt.Errorf("%s has the owners %v, without %s", obj.GetName(), refs, set.Name)
			}
		}
		if len(refs) != len(sets) {
			return fmt.Errorf("%s has the owners %v, want %d", obj.GetName(), refs, len(sets))
		}
		return nil
	}
}
