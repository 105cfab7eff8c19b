package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/kube"
)

const contractLabel = "cluster.x-k8s.io/v1beta2"

type widget = metav1.PartialObjectMetadata

var (
	widgetKind = schema.GroupKind{Group: "example.com", Kind: "Widget"}
	widgets    = kube.ResourceOf(widgetKind.WithVersion("v1"), "widgets", &widget{})
)

// A providerUser is one worker's view of the shared Providers.
type providerUser struct {
	*kube.Providers[*widget]
	changes     chan kube.Key
	kindChanges chan schema.GroupKind
}

func newProviderUser(api *kube.API) providerUser {
	user := providerUser{changes: make(chan kube.Key, 100), kindChanges: make(chan schema.GroupKind, 100)}
	user.Providers = kube.SharedProviders(api, kube.NewDefinitionCache(api), kube.ProviderOptions[*widget]{
		Empty:        &widget{},
		OnChange:     func(_ schema.GroupKind, change kube.Change[*widget]) { user.changes <- change.Key },
		OnKindChange: func(kind schema.GroupKind) { user.kindChanges <- kind },
	})
	return user
}

func newProviderAPI(t *testing.T) (*apitest.Server, *kube.API) {
	server, api := newAPI(t)
	server.Serve(kube.Definitions.Kind, kube.Definitions.Plural)
	server.Serve(widgets.Kind, widgets.Plural)
	return server, api
}

// installCRD serves a kind at v1 and v2, with the contract at v1.
func installCRD(t *testing.T, api *kube.API, kind string) *kube.Definition {
	var crd kube.Definition
	must(t, json.Unmarshal(fmt.Appendf(nil, `{
		"metadata": {"name": %[1]q, "labels": {%[2]q: "v1"}},
		"spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": %[1]q, "plural": "widgets"},
			"versions": [{"name": "v1", "served": true}, {"name": "v2", "served": true}]}}`, kind, contractLabel), &crd))
	return create(t, api, kube.Definitions, &crd)
}

func labelCRD(t *testing.T, api *kube.API, crd *kube.Definition, label, value string) {
	_, err := kube.NewClient(api, kube.Definitions).Edit(t.Context(), crd, func(crd *kube.Definition) { crd.Labels[label] = value })
	must(t, err)
}

func addWidget(t *testing.T, api *kube.API, name string, labels map[string]string) {
	obj := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}}
	obj.SetGroupVersionKind(widgets.Kind)
	create(t, api, widgets, obj)
}

// widgetWatches lists each watch so far as its version and label selector.
func widgetWatches(server *apitest.Server) (watches []string) {
	for _, r := range server.Requests(func(r apitest.Request) bool { return r.IsWatch() && r.Resource == widgets.Plural }) {
		watches = append(watches, r.Version+"?"+r.Query.Get("labelSelector"))
	}
	return watches
}

func TestWorkersShareOneWatchOfAProviderKind(t *testing.T) {
	server, api := newProviderAPI(t)
	installCRD(t, api, widgetKind.Kind)
	addWidget(t, api, "a", nil)
	users := []providerUser{newProviderUser(api), newProviderUser(api)}
	start(t, api)
	if watches := widgetWatches(server); len(watches) > 0 {
		t.Fatalf("a kind is watched before anyone has asked for it: %v", watches)
	}

	for _, user := range users {
		objects, err := user.Kind(t.Context(), widgetKind)
		must(t, err)
		if objects.Get(key("a")) == nil {
			t.Fatal("the cache is not filled")
		}
	}
	addWidget(t, api, "b", nil)
	for _, user := range users {
		if got := <-user.changes; got != key("b") {
			t.Errorf("a worker was told of %s, want b", got)
		}
	}
	if got, want := widgetWatches(server), []string{"v1?"}; !slices.Equal(got, want) {
		t.Errorf("the watches are %v, want %v", got, want)
	}
}

func TestAWatchIsWidenedOnlyWhenSomeoneNeedsMore(t *testing.T) {
	server, api := newProviderAPI(t)
	installCRD(t, api, widgetKind.Kind)
	addWidget(t, api, "labelled", map[string]string{"pool": "a"})
	addWidget(t, api, "plain", nil)
	user := newProviderUser(api)
	start(t, api)

	for _, step := range []struct {
		selector string
		want     []string
	}{
		{selector: "pool", want: []string{"labelled"}},
		{selector: "", want: []string{"labelled", "plain"}},
		{selector: "pool", want: []string{"labelled", "plain"}},
	} {
		objects, err := user.KindMatching(t.Context(), widgetKind, step.selector)
		must(t, err)
		if got := names(objects.InNamespace(namespace)); !slices.Equal(got, step.want) {
			t.Fatalf("with the selector %q: got %v, want %v", step.selector, got, step.want)
		}
	}
	if got, want := widgetWatches(server), []string{"v1?pool", "v1?"}; !slices.Equal(got, want) {
		t.Errorf("the watches are %v, want %v", got, want)
	}
}

func TestProvidersFollowTheContractLabelAndNoOtherChange(t *testing.T) {
	_, api := newProviderAPI(t)
	user := newProviderUser(api)
	start(t, api)
	if _, err := user.Kind(t.Context(), widgetKind); !errors.Is(err, kube.ErrNotInstalled) {
		t.Fatalf("without a CRD, got %v", err)
	}
	expectVersion := func(want string) {
		t.Helper()
		if got := <-user.kindChanges; got != widgetKind {
			t.Fatalf("the change of %s was reported", got)
		}
		objects, err := user.Kind(t.Context(), widgetKind)
		must(t, err)
		if objects.Contract.Kind.Version != want {
			t.Fatalf("the kind is read at %s, want %s", objects.Contract.Kind.Version, want)
		}
		<-user.kindChanges // The new cache has been filled.
	}

	crd := installCRD(t, api, widgetKind.Kind)
	expectVersion("v1")

	// Events are handled in order, so a report of the label would come before that of the other CRD.
	labelCRD(t, api, crd, "team", "blue")
	installCRD(t, api, "Gadget")
	if got := <-user.kindChanges; got.Kind != "Gadget" {
		t.Fatalf("a change that leaves the contract as it is was reported for %s", got)
	}

	labelCRD(t, api, crd, contractLabel, "v1_v2")
	expectVersion("v2")
}

func TestAForbiddenKindSaysSoAndRecovers(t *testing.T) {
	server, api := newProviderAPI(t)
	installCRD(t, api, widgetKind.Kind)
	user := newProviderUser(api)
	start(t, api)

	server.SetFault(func(apitest.Request) apitest.Fault { return apitest.Fault{Refuse: http.StatusForbidden} })
	if _, err := user.Kind(t.Context(), widgetKind); !apierrors.IsForbidden(err) {
		t.Fatalf("got %v, want Forbidden", err)
	}

	server.SetFault(func(apitest.Request) apitest.Fault { return apitest.Fault{} })
	<-user.kindChanges
	_, err := user.Kind(t.Context(), widgetKind)
	must(t, err)
}
