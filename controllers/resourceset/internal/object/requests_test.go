package object

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// These tests are about the number and order of requests. What the requests
// mean to a real server is tested in hack/e2e.

// An exchange is a request that the server expects, and its answer.
type exchange struct {
	method string
	// code is 200 if it is 0.
	code  int
	reply string
	// before runs when the request has arrived. It may be nil.
	before func(*http.Request)
}

func refusal(method string, code int, reason metav1.StatusReason, message string) exchange {
	status, _ := json.Marshal(metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Reason: reason, Message: message,
	})
	return exchange{method: method, code: code, reply: string(status)}
}

// connect returns a connection to a server that expects exactly these requests.
func connect(t *testing.T, script ...exchange) *remote.Connection {
	t.Helper()
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if len(script) == 0 || script[0].method != r.Method {
			t.Errorf("unexpected request: %s %s", r.Method, r.URL)
			w.WriteHeader(http.StatusTeapot)
			return
		}
		next := script[0]
		script = script[1:]
		if next.before != nil {
			next.before(r)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(max(next.code, http.StatusOK))
		_, _ = fmt.Fprint(w, next.reply)
	}))
	t.Cleanup(func() {
		server.Close()
		if len(script) > 0 {
			t.Errorf("requests that never came: %+v", script)
		}
	})
	client, err := kube.NewRawClient(&rest.Config{Host: server.URL, QPS: -1}, server.Client())
	if err != nil {
		t.Fatal(err)
	}
	return &remote.Connection{Client: client, Discovery: kube.NewDiscovery(client)}
}

func clientOf(t *testing.T, kind string, script ...exchange) Client {
	t.Helper()
	endpoint := kube.Endpoint{Resource: corev1.SchemeGroupVersion.WithResource("things"), Namespaced: true}
	return At(connect(t, script...), endpoint, parse(t, "{apiVersion: v1, kind: "+kind+", metadata: {name: a}}"))
}

func adviceIn(err error) string {
	if refused, ok := errors.AsType[*Refusal](err); ok {
		return refused.Advice
	}
	return ""
}

func TestApplyRequests(t *testing.T) {
	const (
		plain       = `{"metadata":{"uid":"old"}}`
		terminating = `{"metadata":{"uid":"old","deletionTimestamp":"2026-01-01T00:00:00Z"}}`
		updatedBy   = `{"metadata":{"managedFields":[{"manager":%q,"operation":"Update","fieldsV1":{"f:data":{}}}]}}`
	)
	frozen := refusal("PATCH", 422, metav1.StatusReasonInvalid, "field is immutable")
	absent := refusal("GET", 404, metav1.StatusReasonNotFound, "")
	read := exchange{method: "GET", reply: plain}
	checks := []exchange{frozen, read, read, refusal("POST", 409, metav1.StatusReasonAlreadyExists, "")}
	deletion := slices.Concat(checks, []exchange{{method: "DELETE"}, absent})
	overQuota := refusal("PATCH", 403, metav1.StatusReasonForbidden, "over quota")
	succeeds := func(err error) bool { return err == nil }
	waits := func(err error) bool { return errors.Is(err, ErrTerminating) }
	advises := func(advice string) func(error) bool {
		return func(err error) bool { return adviceIn(err) == advice }
	}
	for _, test := range []struct {
		name, kind string
		script     []exchange
		want       func(error) bool
	}{
		{name: "an ordinary apply", kind: "ConfigMap", script: []exchange{{method: "PATCH", reply: plain}}, want: succeeds},
		{
			name: "a controller has written too", kind: "ConfigMap",
			script: []exchange{{method: "PATCH", reply: fmt.Sprintf(updatedBy, "manager")}}, want: succeeds,
		},
		{
			name: "a take-over loses a race", kind: "ConfigMap",
			script: []exchange{
				{method: "PATCH", reply: fmt.Sprintf(updatedBy, "tether")}, refusal("PATCH", 409, metav1.StatusReasonConflict, ""),
				{method: "GET", reply: fmt.Sprintf(updatedBy, "tether")}, {method: "PATCH"}, {method: "PATCH", reply: plain},
			},
			want: succeeds,
		},
		{name: "the object is terminating", kind: "ConfigMap", script: []exchange{{method: "PATCH", reply: terminating}}, want: waits},
		{
			name: "a terminating object takes no finalizer", kind: "ConfigMap",
			script: []exchange{refusal("PATCH", 422, metav1.StatusReasonInvalid, ""), {method: "GET", reply: terminating}}, want: waits,
		},
		{
			name: "the reply is a web page", kind: "ConfigMap", script: []exchange{{method: "PATCH", reply: "<html>"}},
			want: func(err error) bool { return errors.Is(err, ErrBadReply) },
		},
		{name: "the path is unknown", kind: "ConfigMap", script: []exchange{{method: "PATCH", code: 404}}, want: meta.IsNoMatchError},
		{name: "a claim is not recreated", kind: "PersistentVolumeClaim", script: []exchange{frozen, read, read}, want: advises(adviceHoldsData)},
		{name: "a Pod is not put back", kind: "Pod", script: slices.Concat(deletion, []exchange{overQuota}), want: advises(adviceDeletedAndGone)},
		{
			name: "putting back fails too", kind: "ConfigMap",
			script: slices.Concat(deletion, []exchange{overQuota, refusal("POST", 403, metav1.StatusReasonForbidden, ""), absent}),
			want:   advises(adviceCannotPutBack),
		},
		{
			name: "the new object is created, and the answer is lost", kind: "Service",
			script: slices.Concat(deletion, []exchange{
				refusal("PATCH", 504, metav1.StatusReasonTimeout, ""), refusal("POST", 422, metav1.StatusReasonInvalid, "port is already allocated"), read,
			}),
			want: func(err error) bool { return apierrors.IsTimeout(err) && adviceIn(err) == "" },
		},
		{
			name: "the old object is deleted, and the answer is lost", kind: "ConfigMap",
			script: slices.Concat(checks, []exchange{refusal("DELETE", 504, metav1.StatusReasonTimeout, ""), absent, {method: "PATCH", reply: plain}}),
			want:   succeeds,
		},
		{
			name: "the deletion is refused", kind: "ConfigMap",
			script: slices.Concat(checks, []exchange{refusal("DELETE", 403, metav1.StatusReasonForbidden, ""), read}),
			want:   apierrors.IsForbidden,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			if err := clientOf(t, test.kind, test.script...).Apply(t.Context(), ApplyOptions{First: true, Recreate: true}); !test.want(err) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestACancelledRecreationStillCreates(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	read := exchange{method: "GET", reply: `{"metadata":{"uid":"old"}}`}
	deletion := exchange{method: "DELETE", before: func(r *http.Request) {
		var options metav1.DeleteOptions
		if err := json.NewDecoder(r.Body).Decode(&options); err != nil || options.Preconditions.UID == nil || *options.Preconditions.UID != "old" {
			t.Errorf("the options are %+v, %v", options, err)
		}
		cancel()
	}}
	client := clientOf(t, "ConfigMap",
		refusal("PATCH", 422, metav1.StatusReasonInvalid, "field is immutable"), read, read,
		refusal("POST", 409, metav1.StatusReasonAlreadyExists, ""), deletion,
		read, refusal("GET", 404, metav1.StatusReasonNotFound, ""), exchange{method: "PATCH", reply: "{}"})
	if err := client.Apply(ctx, ApplyOptions{Recreate: true}); err != nil {
		t.Error(err)
	}
}

func TestListGivesOnlyMatchesAndDropsKubectlsCopy(t *testing.T) {
	const item = `{"metadata":{"name":%q,"labels":{"set":%q},"annotations":{"kept":"1","` + corev1.LastAppliedConfigAnnotation + `":"{}"}}}`
	connection := connect(t,
		exchange{method: "GET", reply: `{"metadata":{"continue":"next"},"items":[` + fmt.Sprintf(item+","+item, "a", "ours", "b", "theirs") + `]}`},
		exchange{method: "GET", reply: `{"items":[` + fmt.Sprintf(item, "c", "ours") + `]}`, before: func(r *http.Request) {
			if token := r.URL.Query().Get("continue"); token != "next" {
				t.Errorf("the token is %q", token)
			}
		}})
	var got []string
	err := List(t.Context(), connection, schema.GroupKind{Kind: "ConfigMap"}, "set=ours", func(_ kube.Endpoint, item *metav1.PartialObjectMetadata) {
		got = append(got, fmt.Sprint(item.Name, " ", item.Annotations))
	})
	if want := []string{"a map[kept:1]", "c map[kept:1]"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
