package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tether/tether/hack/internal/proxy"
	"github.com/tether/tether/kube"
)

func TestAStoreIsNeverOlderThanItsOwnWrites(t *testing.T) {
	w := withoutStock(t)
	link := w.throughProxy()
	config, err := clientcmd.BuildConfigFromFlags("", w.tether.Kubeconfig)
	w.must(err)
	api, err := kube.NewAPI(config, w.namespace)
	w.must(err)
	store := kube.NewStore(api, kube.ConfigMaps, kube.CacheOptions[*corev1.ConfigMap]{})
	byValue := store.Index("value", func(configMap *corev1.ConfigMap) []string { return []string{configMap.Data["value"]} })
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	go api.Run(ctx)
	w.must(api.WaitForCaches(ctx))
	resume := link.HoldWatch("configmaps")

	key := kube.Key{Namespace: w.namespace, Name: "a"}
	withValue := func(configMap *corev1.ConfigMap, value string) *corev1.ConfigMap {
		configMap = kube.Copy(configMap)
		configMap.Data = data{"value": value}
		return configMap
	}
	expect := func(value string) *corev1.ConfigMap {
		t.Helper()
		latest, err := store.Latest(ctx, key)
		if w.must(err); latest == nil || latest.Data["value"] != value || len(byValue(w.namespace, value)) != 1 {
			t.Fatalf("got %v and the index %v, want %q", latest, byValue(w.namespace, value), value)
		}
		return latest
	}

	w.done(store.Create(ctx, withValue(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}, "created")))
	stale := expect("created")
	w.done(store.Patch(ctx, stale, withValue(stale, "patched")))
	if _, err := store.Patch(ctx, stale, withValue(stale, "overwritten")); !apierrors.IsConflict(err) {
		t.Fatalf("a patch from a stale read gave %v", err)
	}
	if err := store.Delete(ctx, stale, metav1.DeletePropagationBackground); !apierrors.IsConflict(err) {
		t.Fatalf("a deletion from a stale read gave %v", err)
	}
	current := expect("patched")

	link.SetRule(func(r proxy.Request) proxy.Fault { return proxy.Fault{LoseReply: r.IsWrite()} })
	if _, err := store.Patch(ctx, current, withValue(current, "unconfirmed")); err == nil {
		t.Fatal("the reply was not lost")
	}
	link.SetRule(nil)
	w.must(store.Delete(ctx, expect("unconfirmed"), metav1.DeletePropagationBackground))
	if latest, err := store.Latest(ctx, key); latest != nil || err != nil {
		t.Fatalf("after the deletion, got %v, %v", latest, err)
	}

	resume()
	w.eventually(func() error {
		if store.Get(key) != nil {
			return errors.New("the deleted object lingers")
		}
		return nil
	})
}

func TestDiscoveryAgreesWithTheServerOnEveryKind(t *testing.T) {
	w := withoutStock(t)
	for _, gv := range []string{"v1", "admissionregistration.k8s.io/v1", "apiextensions.k8s.io/v1", "apps/v1", "rbac.authorization.k8s.io/v1", "storage.k8s.io/v1"} {
		served, err := w.client.Discovery().ServerResourcesForGroupVersion(gv)
		w.must(err)
		for _, resource := range served.APIResources {
			if strings.Contains(resource.Name, "/") {
				continue
			}
			got, err := w.client.API.Discovery().Find(w.ctx, schema.FromAPIVersionAndKind(gv, resource.Kind))
			if err != nil || got.Resource.Resource != resource.Name || got.Namespaced != resource.Namespaced {
				t.Errorf("%s %s is found at %+v (%v), but served as %+v", gv, resource.Kind, got, err, resource)
			}
		}
	}
}
