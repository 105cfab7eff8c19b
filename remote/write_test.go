package remote

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/kube"
)

var (
	configMaps = kube.Endpoint{Resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Namespaced: true}
	roles      = kube.Endpoint{Resource: schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"}}
	settings   = kube.Key{Namespace: "kube-system", Name: "settings"}
	anObject   = []byte(`{"kind":"Any"}`)
)

// echoRequest answers with a description of the request.
func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s?%s %s %s", r.Method, r.URL.Path, r.URL.Query().Encode(), r.Header.Get("Content-Type"), body)
}

func answerStatus(code int, reason metav1.StatusReason) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q}`, code, reason)
	}
}

func TestWhatAWriteSends(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.override(otherRequest, echoRequest)
		connection := f.connect(f.prod)
		for _, test := range []struct {
			name string
			send func() ([]byte, error)
			want string
		}{
			{
				name: "an apply",
				send: func() ([]byte, error) { return connection.Apply(t.Context(), configMaps, settings, anObject) },
				want: `PATCH /api/v1/namespaces/kube-system/configmaps/settings?fieldManager=tether&force=true&timeout=15s application/apply-patch+yaml {"kind":"Any"}`,
			},
			{
				name: "a creation, whose kind has no namespace",
				send: func() ([]byte, error) { return connection.Create(t.Context(), roles, "ignored", anObject) },
				want: `POST /apis/rbac.authorization.k8s.io/v1/clusterroles?fieldManager=tether&timeout=15s application/json {"kind":"Any"}`,
			},
		} {
			got, err := test.send()
			if err != nil || string(got) != test.want {
				t.Errorf("%s: got %s and %v, want %s", test.name, got, err, test.want)
			}
		}
	})
}

func TestHowAWriteFails(t *testing.T) {
	for _, test := range []struct {
		name       string
		handler    http.HandlerFunc
		wantReason metav1.StatusReason
		wantBroken bool
	}{
		{
			name:       "the server's own reason is kept",
			handler:    answerStatus(http.StatusGone, metav1.StatusReasonExpired),
			wantReason: metav1.StatusReasonExpired,
		},
		{
			name:       "expired credentials",
			handler:    answerStatus(http.StatusUnauthorized, metav1.StatusReasonUnauthorized),
			wantReason: metav1.StatusReasonUnauthorized,
			wantBroken: true,
		},
		{
			name: "a server that asks for an hour's patience",
			handler: func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Retry-After", "3600")
				answerStatus(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests)(w, r)
			},
			wantReason: metav1.StatusReasonTooManyRequests,
		},
		{name: "no answer", handler: hang, wantBroken: true},
		{
			name:       "too long a reply",
			handler:    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(" ", maxReplyBytes+1)) },
			wantBroken: true,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(otherRequest, test.handler)
				started := time.Now()
				_, err := f.connect(f.prod).Apply(t.Context(), configMaps, settings, anObject)
				if apierrors.ReasonForError(err) != test.wantReason || Broken(err) != test.wantBroken {
					t.Errorf("got %v, with the reason %q and broken %t", err, apierrors.ReasonForError(err), Broken(err))
				}
				if took := time.Since(started); took > requestTimeout {
					t.Errorf("the write took %s", took)
				}
			})
		})
	}
}

func TestWritesShareTheConnectionsRateLimit(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.pool.config.QPS = 1
		connection := f.connect(f.prod)
		started := time.Now()
		_, err := connection.Apply(t.Context(), configMaps, settings, anObject)
		if err != nil || time.Since(started) != time.Second {
			t.Errorf("the write after the dial ended after %s with %v, want 1s and no error", time.Since(started), err)
		}
	})
}

func TestANameCannotLeadAWriteElsewhere(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		connection := f.connect(f.prod)
		for _, key := range []kube.Key{
			{Namespace: "default"},
			{Name: "a"},
			{Namespace: "default", Name: ".."},
			{Namespace: "default", Name: "a/status"},
			{Namespace: "..", Name: "a"},
			{Namespace: "default", Name: "%2F"},
		} {
			_, err := connection.Apply(t.Context(), configMaps, key, anObject)
			if err == nil || Broken(err) || f.workload.count(otherRequest) > 0 {
				t.Errorf("%s: got %v, want a refusal and no request", key, err)
			}
		}
	})
}
