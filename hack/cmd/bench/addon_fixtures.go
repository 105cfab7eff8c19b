package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

const (
	setCount      = 3
	objectsPerSet = 5
	objectBytes   = 1 << 10
)

// An addon is one ClusterResourceSet and its one source, which share a name.
type addon struct {
	name      string
	objects   []corev1.ConfigMap
	documents [][]byte
	manifest  string
}

func newAddon(index, version int) addon {
	a := addon{name: fmt.Sprint("addon-", index)}
	for j := range objectsPerSet {
		name := fmt.Sprint(a.name, "-", j)
		object := corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
			// Each payload is different, so that a mix-up shows.
			Data: map[string]string{"payload": strings.Repeat(fmt.Sprint(name, "v", version), objectBytes)[:objectBytes]},
		}
		document, _ := json.Marshal(object) // A ConfigMap always encodes.
		a.objects, a.documents = append(a.objects, object), append(a.documents, document)
		a.manifest += "---\n" + string(document) + "\n"
	}
	return a
}

// arrival tells when a cluster got the last object of the add-ons, if it got them all, as they are now, since a time.
func arrival(addons []addon, since time.Time) func(*fleet.Cluster) (time.Time, bool) {
	return func(cluster *fleet.Cluster) (last time.Time, complete bool) {
		for _, a := range addons {
			for i := range a.objects {
				object, _ := cluster.Object("configmaps", a.objects[i].Namespace, a.objects[i].Name)
				if object.Written.Before(since) || !bytes.Contains(object.Body, []byte(a.objects[i].Data["payload"])) {
					return time.Time{}, false
				}
				last = later(last, object.Written)
			}
		}
		return last, true
	}
}

// verifyAddons keeps a wrong run from counting as a fast one.
func (r *rig) verifyAddons(ctx context.Context, addons []addon, hanging ...*fleet.Cluster) error {
	// A binding is written after its cluster, so the last ones may be on their way.
	if err := r.await(ctx, workTimeout, func(ctx context.Context) error { return r.checkBindings(ctx, addons, hanging) }); err != nil {
		return err
	}
	for _, cluster := range r.clusters {
		if slices.Contains(hanging, cluster) {
			continue
		}
		if err := checkObjects(cluster, addons); err != nil {
			return fmt.Errorf("cluster %s: %w", cluster.Name(), err)
		}
	}
	return nil
}

func checkObjects(cluster *fleet.Cluster, addons []addon) error {
	if got, want := len(cluster.Objects("configmaps")), setCount*objectsPerSet; got != want {
		return fmt.Errorf("it has %d ConfigMaps, want %d", got, want)
	}
	for _, a := range addons {
		for _, want := range a.objects {
			object, _ := cluster.Object("configmaps", want.Namespace, want.Name)
			var got corev1.ConfigMap
			if err := object.Decode(&got); err != nil {
				return fmt.Errorf("reading %s: %w", want.Name, err)
			}
			if !maps.Equal(got.Data, want.Data) {
				return fmt.Errorf("%s differs from its manifest", want.Name)
			}
		}
	}
	return nil
}

func (r *rig) checkBindings(ctx context.Context, addons []addon, hanging []*fleet.Cluster) error {
	list, err := r.client.Bindings(namespace).List(ctx)
	if err != nil {
		return err
	}
	if len(list.Items) != len(r.clusters) {
		return fmt.Errorf("there are %d bindings, want %d", len(list.Items), len(r.clusters))
	}
	for i := range list.Items {
		binding := &list.Items[i]
		hangs := slices.ContainsFunc(hanging, func(cluster *fleet.Cluster) bool { return cluster.Name() == binding.Name })
		for _, a := range addons {
			if err := checkBinding(binding, a, hangs); err != nil {
				return fmt.Errorf("cluster %s, set %s: %w", binding.Name, a.name, err)
			}
		}
	}
	return nil
}

func checkBinding(binding *addonsv1.ClusterResourceSetBinding, a addon, hangs bool) error {
	notApplied := lab.CheckApplied(binding, a.name, a.name, a.manifest)
	switch {
	case !hangs && notApplied != nil:
		return notApplied
	case hangs && notApplied == nil:
		return errors.New("the binding records as applied what the cluster never stored")
	case !hangs && !slices.ContainsFunc(binding.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Name == a.name }):
		return errors.New("the set does not own the binding")
	}
	return nil
}
