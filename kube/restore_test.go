package kube_test

import (
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/kube"
)

// A restoreFixture is a Store over a server that had the ConfigMap "a" at its snapshot.
type restoreFixture struct {
	t       *testing.T
	server  *apitest.Server
	store   *kube.Store[*corev1.ConfigMap]
	restore func()
	// direct writes past the store.
	direct *kube.Client[*corev1.ConfigMap]
	// While refusing is set, lists and watches get 429, as from a server that is starting.
	refusing atomic.Bool
	refusals atomic.Int32

	mu sync.Mutex
	// reported has each object's value as the handler last heard it, and epochs the epoch at that time.
	reported map[string]string
	epochs   map[string]uint64
}

func withRestoreFixtures(t *testing.T, test func(*testing.T, *restoreFixture)) {
	t.Parallel()
	for name, streams := range map[string]bool{"streamed lists": true, "paged lists": false} {
		t.Run(name, func(t *testing.T) { test(t, newRestoreFixture(t, streams)) })
	}
}

func newRestoreFixture(t *testing.T, streams bool) *restoreFixture {
	server, api := newAPI(t)
	f := &restoreFixture{
		t: t, server: server, store: kube.Shared(api, kube.ConfigMaps, nil), direct: kube.NewClient(api, kube.ConfigMaps),
		reported: map[string]string{}, epochs: map[string]uint64{},
	}
	server.SetFault(func(r apitest.Request) apitest.Fault {
		switch {
		case f.refusing.Load() && r.Method == http.MethodGet && r.Name == "":
			f.refusals.Add(1)
			return apitest.Fault{Refuse: http.StatusTooManyRequests}
		case streams:
			return apitest.Fault{}
		}
		return withoutStreamingLists(r)
	})
	f.store.OnChange(f.changed)
	start(t, api)
	// client-go lists again by itself if a watch ends at once with no event, so it gets one.
	create(t, api, kube.ConfigMaps, configMap("a", "saved"))
	f.await(map[string]string{"a": "saved"})
	f.restore = server.Snapshot()
	return f
}

func (f *restoreFixture) changed(change kube.Change[*corev1.ConfigMap]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.epochs[change.Key.Name] = f.store.Epoch(namespace)
	if change.New == nil {
		delete(f.reported, change.Key.Name)
	} else {
		f.reported[change.Key.Name] = change.New.Data["value"]
	}
}

// edit changes "a" past the store.
func (f *restoreFixture) edit(value string) *corev1.ConfigMap {
	f.t.Helper()
	obj, err := f.direct.Get(f.t.Context(), key("a"))
	must(f.t, err)
	obj, err = f.direct.Patch(f.t.Context(), obj, withValue(obj, value))
	must(f.t, err)
	return obj
}

func (f *restoreFixture) createThroughStore(name, value string) {
	f.t.Helper()
	_, err := f.store.Create(f.t.Context(), configMap(name, value))
	must(f.t, err)
}

func (f *restoreFixture) values() map[string]string {
	values := map[string]string{}
	for _, obj := range f.store.InNamespace(namespace) {
		values[obj.Name] = obj.Data["value"]
	}
	return values
}

func (f *restoreFixture) await(want map[string]string) {
	f.t.Helper()
	apitest.Eventually(f.t, "the store and its handler agree with the server", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return maps.Equal(f.values(), want) && maps.Equal(f.reported, want)
	})
}

// beginOutage returns when the informer has been refused twice, and so has acted on the first.
func (f *restoreFixture) beginOutage() {
	f.refusing.Store(true)
	f.server.CutWatches()
	apitest.Eventually(f.t, "the informer has tried again", func() bool { return f.refusals.Load() >= 2 })
}

func TestAStoreFollowsVersionsThatGoBack(t *testing.T) {
	withRestoreFixtures(t, func(_ *testing.T, f *restoreFixture) {
		f.edit("discarded")
		f.createThroughStore("b", "discarded")
		f.await(map[string]string{"a": "discarded", "b": "discarded"})

		f.restore()
		f.server.CutWatches()
		f.await(map[string]string{"a": "saved"})
		f.edit("edited")
		f.await(map[string]string{"a": "edited"})
	})
}

func TestDiscardedWritesThatTheWatchNeverSawAreDropped(t *testing.T) {
	withRestoreFixtures(t, func(t *testing.T, f *restoreFixture) {
		release := f.server.HoldWatches()
		f.createThroughStore("b", "discarded")
		must(t, f.store.Delete(t.Context(), f.store.Observe(f.edit("discarded")), "Background"))

		f.restore()
		release()
		f.server.CutWatches()
		f.await(map[string]string{"a": "saved"})
	})
}

func TestTheSameVersionWithOtherContentIsReportedInANewEpoch(t *testing.T) {
	withRestoreFixtures(t, func(t *testing.T, f *restoreFixture) {
		discarded := f.edit("discarded")
		f.await(map[string]string{"a": "discarded"})
		before := f.store.Epoch(namespace)

		f.beginOutage()
		f.restore()
		if edited := f.edit("edited"); edited.ResourceVersion != discarded.ResourceVersion {
			t.Fatalf("the test needs equal versions, and got %s and %s", discarded.ResourceVersion, edited.ResourceVersion)
		}
		if during := f.store.Epoch(namespace); during != before {
			t.Errorf("the epoch went from %d to %d before any new list", before, during)
		}
		f.refusing.Store(false)

		f.await(map[string]string{"a": "edited"})
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.epochs["a"] <= before {
			t.Errorf("the handler saw the epoch %d, after %d", f.epochs["a"], before)
		}
	})
}

func TestWritesToARestoredServerShowBeforeTheNewList(t *testing.T) {
	withRestoreFixtures(t, func(t *testing.T, f *restoreFixture) {
		for _, value := range []string{"1", "2", "3"} {
			f.edit(value)
		}
		f.await(map[string]string{"a": "3"})
		release := f.server.HoldWatches()
		f.store.Observe(f.edit("discarded"))

		f.beginOutage()
		f.restore()
		f.createThroughStore("b", "new")
		_, err := f.store.Live(t.Context(), key("a"))
		must(t, err)
		want := map[string]string{"a": "saved", "b": "new"}
		if got := f.values(); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}

		release()
		f.refusing.Store(false)
		f.await(want)
	})
}

func TestACutWatchIsResumedWithoutANewList(t *testing.T) {
	withRestoreFixtures(t, func(t *testing.T, f *restoreFixture) {
		isCheck := func(r apitest.Request) bool { return r.Query.Get("limit") == "1" }
		if checks := f.server.Requests(isCheck); len(checks) > 0 {
			t.Errorf("an uninterrupted informer sent %v", checks)
		}
		before := f.store.Epoch(namespace)
		f.server.CutWatches()
		f.edit("edited")
		f.await(map[string]string{"a": "edited"})
		if after, checks := f.store.Epoch(namespace), len(f.server.Requests(isCheck)); after != before || checks != 1 {
			t.Errorf("the epoch went from %d to %d, after %d checks of the version", before, after, checks)
		}
	})
}
