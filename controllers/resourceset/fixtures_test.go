package resourceset

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

const (
	applyOnce = addonsv1.ClusterResourceSetStrategyApplyOnce
	reconcile = addonsv1.ClusterResourceSetStrategyReconcile
)

var prod = kube.Key{Namespace: "fleet", Name: "prod"}

// sourceOf has one object for each "Kind/name".
func sourceOf(name string, objects ...string) *source {
	var text []byte
	for _, object := range objects {
		kind, name, _ := strings.Cut(object, "/")
		text = fmt.Appendf(text, "---\n{apiVersion: v1, kind: %s, metadata: {name: %s}}\n", kind, name)
	}
	return readValues(addonsv1.ResourceRef{Kind: configMapKind, Name: name}, map[string][]byte{"key": text})
}

// editionOf is of a handed-over set.
func editionOf(name string, strategy addonsv1.ClusterResourceSetStrategy, sources ...*source) *edition {
	set := &addonsv1.ClusterResourceSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: prod.Namespace, Name: name, UID: types.UID(name + "-uid")},
		Spec: addonsv1.ClusterResourceSetSpec{
			Strategy: string(strategy), ClusterSelector: metav1.LabelSelector{MatchLabels: map[string]string{"env": "prod"}},
		},
	}
	handover.Take(set)
	for _, source := range sources {
		set.Spec.Resources = append(set.Spec.Resources, source.ref)
	}
	return newEdition(set, sources)
}

func rosterOf(members ...member) roster {
	return func(name string) member {
		for _, m := range members {
			if m.set.Name == name {
				return m
			}
		}
		return member{role: absentSet}
	}
}

// stocksBinding records every source of the editions as applied, as stock would.
func stocksBinding(editions ...*edition) *addonsv1.ClusterResourceSetBinding {
	binding := &addonsv1.ClusterResourceSetBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: prod.Namespace, Name: prod.Name},
		Spec:       addonsv1.ClusterResourceSetBindingSpec{ClusterName: prod.Name},
	}
	for _, e := range editions {
		entry := addonsv1.ResourceSetBinding{ClusterResourceSetName: e.set.Name}
		for _, source := range e.sources {
			entry.SetBinding(addonsv1.ResourceBinding{ResourceRef: source.ref, Hash: source.hash, Applied: new(true), LastAppliedTime: metav1.Unix(1, 0)})
		}
		binding.Spec.Bindings = append(binding.Spec.Bindings, entry)
		binding.OwnerReferences = append(binding.OwnerReferences, metav1.OwnerReference{
			APIVersion: addonsv1.GroupVersion.String(), Kind: "ClusterResourceSet", Name: e.set.Name, UID: e.set.UID,
		})
	}
	return binding
}
