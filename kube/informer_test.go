package kube_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/kube"
)

func TestAListIsPagedWhereItCannotBeStreamed(t *testing.T) {
	server, api := newAPI(t)
	server.SetFault(withoutStreamingLists)
	const count = 501
	for i := range count {
		create(t, api, kube.ConfigMaps, configMap(fmt.Sprint("map-", i), "first"))
	}
	store := kube.Shared(api, kube.ConfigMaps.Metadata(), nil)
	start(t, api)

	pages := server.Requests(func(r apitest.Request) bool { return r.Method == http.MethodGet && !r.IsWatch() })
	if len(store.Keys()) != count || len(pages) != 2 {
		t.Errorf("got %d objects in %d pages, want %d in 2", len(store.Keys()), len(pages), count)
	}
}

func TestAListThatExpiresBetweenPagesStartsOver(t *testing.T) {
	server, api := newAPI(t)
	expired := false
	server.SetFault(func(r apitest.Request) apitest.Fault {
		if r.Query.Has("continue") && !expired {
			expired = true
			return apitest.Fault{Refuse: http.StatusGone}
		}
		return withoutStreamingLists(r)
	})
	const count = 501
	for i := range count {
		create(t, api, kube.ConfigMaps, configMap(fmt.Sprint("map-", i), "first"))
	}
	store := kube.Shared(api, kube.ConfigMaps, nil)
	start(t, api)
	if got := len(store.Keys()); got != count {
		t.Errorf("the cache has %d of %d objects", got, count)
	}
}

func TestAChangeSaysWhetherStatesMayHaveBeenMissed(t *testing.T) {
	for name, streams := range map[string]bool{"streamed lists": true, "paged lists": false} {
		t.Run(name, func(t *testing.T) {
			server, api := newAPI(t)
			if !streams {
				server.SetFault(withoutStreamingLists)
			}
			obj := create(t, api, kube.ConfigMaps, configMap("a", "first"))
			changes := make(chan kube.Change[*corev1.ConfigMap], 10)
			kube.Shared(api, kube.ConfigMaps, nil).OnChange(func(change kube.Change[*corev1.ConfigMap]) { changes <- change })
			start(t, api)
			<-changes
			write := func(value string) {
				var err error
				obj, err = kube.NewClient(api, kube.ConfigMaps).Patch(t.Context(), obj, withValue(obj, value))
				must(t, err)
			}
			expect := func(value string, relisted bool) {
				t.Helper()
				if change := <-changes; change.New.Data["value"] != value || change.Relisted != relisted {
					t.Fatalf("got %v with Relisted %t, want %q with %t", change.New.Data, change.Relisted, value, relisted)
				}
			}

			write("watched")
			expect("watched", false)

			release := server.HoldWatches()
			write("missed")
			write("listed")
			server.ExpireWatches()
			expect("listed", true)

			release()
			write("watched again")
			expect("watched again", false)
		})
	}
}

func TestACacheThatCannotSyncIsNamedWithTheCause(t *testing.T) {
	server, api := newAPI(t)
	server.Serve(kube.Secrets.Kind, kube.Secrets.Plural)
	server.SetFault(func(r apitest.Request) apitest.Fault {
		if r.Resource == kube.Secrets.Plural {
			return apitest.Fault{Refuse: http.StatusForbidden}
		}
		return apitest.Fault{}
	})
	kube.Shared(api, kube.Secrets.Metadata(), nil)
	kube.Shared(api, kube.ConfigMaps, nil)
	go api.Run(t.Context())

	deadline := errors.New("the deadline has passed")
	expired, cancel := context.WithCancelCause(t.Context())
	cancel(deadline)
	apitest.Eventually(t, "the error names only Secrets, with the server's answer", func() bool {
		err := api.WaitForCaches(expired)
		return errors.Is(err, deadline) && strings.Contains(err.Error(), "secrets (answered 403") && !strings.Contains(err.Error(), "configmaps")
	})
}
