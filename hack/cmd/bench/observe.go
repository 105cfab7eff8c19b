package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
)

const (
	deliveryTimeout = 15 * time.Minute
	recordTimeout   = 2 * time.Minute
	progressEvery   = 5 * time.Second
)

// awaitDelivery returns when the last object reached a healthy cluster. That is
// the cluster's own timestamp, so the pace of polling adds nothing to it.
func (t *trial) awaitDelivery(ctx context.Context, manager *lab.Manager) (last time.Time, err error) {
	pending, reported := slices.Clone(t.healthy), time.Now()
	err = manager.Await(ctx, deliveryTimeout, func(context.Context) error {
		pending = slices.DeleteFunc(pending, func(cluster *fleet.Cluster) bool {
			arrived, complete := t.arrival(cluster)
			if complete && arrived.After(last) {
				last = arrived
			}
			return complete
		})
		if len(pending) == 0 {
			return nil
		}
		if time.Since(reported) > progressEvery {
			progress("%d of %d healthy clusters have every object", len(t.healthy)-len(pending), len(t.healthy))
			reported = time.Now()
		}
		return fmt.Errorf("%d healthy clusters lack objects, such as %s", len(pending), pending[0].Name())
	})
	return last, err
}

// arrival returns when a cluster got the last of its objects, if it has them all.
func (t *trial) arrival(cluster *fleet.Cluster) (last time.Time, complete bool) {
	for _, a := range t.addons {
		for i := range a.objects {
			object, found := cluster.Object("configmaps", a.objects[i].Namespace, a.objects[i].Name)
			if !found {
				return time.Time{}, false
			}
			if object.Created.After(last) {
				last = object.Created
			}
		}
	}
	return last, true
}

// verify keeps a wrong run from counting as a fast one.
func (t *trial) verify(ctx context.Context, manager *lab.Manager) error {
	// A binding is written after its cluster, so the last ones may be on their way.
	if err := manager.Await(ctx, recordTimeout, t.checkBindings); err != nil {
		return err
	}
	for _, cluster := range t.healthy {
		if err := t.checkObjects(cluster); err != nil {
			return fmt.Errorf("cluster %s: %w", cluster.Name(), err)
		}
	}
	return manager.Await(ctx, recordTimeout, func(context.Context) error {
		for _, cluster := range t.hanging {
			if cluster.Writes() == 0 {
				return fmt.Errorf("no write was tried on %s, so it had none to hang on", cluster.Name())
			}
		}
		return nil
	})
}

func (t *trial) checkObjects(cluster *fleet.Cluster) error {
	if got, want := len(cluster.Objects("configmaps")), setCount*objectsPerSet; got != want {
		return fmt.Errorf("it has %d ConfigMaps, want %d", got, want)
	}
	for _, a := range t.addons {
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

func (t *trial) checkBindings(ctx context.Context) error {
	list, err := t.client.Bindings(namespace).List(ctx)
	if err != nil {
		return err
	}
	if len(list.Items) != t.clusters {
		return fmt.Errorf("there are %d bindings, want %d", len(list.Items), t.clusters)
	}
	for i := range list.Items {
		binding := &list.Items[i]
		hangs := slices.ContainsFunc(t.hanging, func(cluster *fleet.Cluster) bool { return cluster.Name() == binding.Name })
		for _, a := range t.addons {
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
