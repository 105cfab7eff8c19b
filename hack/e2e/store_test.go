package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/kube"
)

// unreliable stands between a client and its server.
type unreliable struct {
	next http.RoundTripper
	// watches is locked to hold back their events.
	watches     sync.RWMutex
	loseReplies atomic.Bool
}

func (u *unreliable) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := u.next.RoundTrip(request)
	switch {
	case err != nil:
	case request.URL.Query().Has("watch"):
		response.Body = heldBody{response.Body, &u.watches}
	case request.Method != http.MethodGet && u.loseReplies.Load():
		return nil, errors.Join(errors.New("the reply was lost"), response.Body.Close())
	}
	return response, err
}

type heldBody struct {
	io.ReadCloser
	gate *sync.RWMutex
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.gate.RLock()
	defer b.gate.RUnlock()
	return n, err
}

func TestAStoreIsNeverOlderThanItsOwnWrites(t *testing.T) {
	w := withoutStock(t)
	link, config := &unreliable{}, w.Config(plane.Admin)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { link.next = next; return link })
	api, err := kube.NewAPI(config, w.namespace)
	w.must(err)
	store := kube.NewStore(api, kube.ConfigMaps, kube.CacheOptions[*corev1.ConfigMap]{})
	byValue := store.Index("value", func(configMap *corev1.ConfigMap) []string { return []string{configMap.Data["value"]} })
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	go api.Run(ctx)
	w.must(api.WaitForCaches(ctx))
	link.watches.Lock()
	resume := sync.OnceFunc(link.watches.Unlock)
	defer resume()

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

	link.loseReplies.Store(true)
	if _, err := store.Patch(ctx, current, withValue(current, "unconfirmed")); err == nil {
		t.Fatal("the reply was not lost")
	}
	link.loseReplies.Store(false)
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
