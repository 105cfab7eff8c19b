package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
)

var (
	configMaps = kube.Endpoint{Resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Namespaced: true}
	roles      = kube.Endpoint{Resource: schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"}}
	settings   = kube.Key{Namespace: "kube-system", Name: "settings"}
	anObject   = []byte(`{"kind":"Any"}`)
)

// inProcess is a server that needs no socket, so that a test's clock can be a fake one.
type inProcess struct {
	handler http.HandlerFunc
	seen    []string
}

func (s *inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	s.seen = append(s.seen, fmt.Sprintln(request.Method, request.URL.Host, request.URL.Path, request.URL.Query().Encode(), request.Header, string(body)))
	reply := httptest.NewRecorder()
	s.handler(reply, request)
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	return reply.Result(), nil
}

func connectInProcess(t *testing.T, config *rest.Config, handler http.HandlerFunc) (*Connection, *inProcess) {
	t.Helper()
	server := &inProcess{handler: handler}
	config.UserAgent, config.BearerToken = "tether/test", "token"
	transport, err := rest.HTTPWrappersForConfig(config, replyFilter{server})
	if err != nil {
		t.Fatal(err)
	}
	httpClient := &http.Client{Transport: transport}
	raw, err := kube.NewRawClient(config, httpClient)
	if err != nil {
		t.Fatal(err)
	}
	return &Connection{Client: timeLimited{raw}, client: &client{writer: newWriter(raw, httpClient, config.UserAgent)}}, server
}

func throughClient(ctx context.Context, request *rest.Request, endpoint kube.Endpoint, namespace string) rest.Result {
	return endpoint.Address(request, namespace).Param("fieldManager", kube.FieldManager).SetHeader("Accept", metadataOnly).Body(anObject).Do(ctx)
}

func applyThroughClient(ctx context.Context, c *Connection, endpoint kube.Endpoint, key kube.Key) rest.Result {
	return throughClient(ctx, c.Client.Patch(types.ApplyYAMLPatchType).Name(key.Name).Param("force", "true"), endpoint, key.Namespace)
}

func answer(code int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func withRetryAfter(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", "3600")
		handler(w, r)
	}
}

func refuseWith(code int, fields string) http.HandlerFunc {
	return answer(code, "application/json", fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,%s}`, code, fields))
}

func TestWritesAreSentAsClientGoSendsThem(t *testing.T) {
	for _, host := range []string{"https://prod:6443", "https://prod/", "https://gateway/k8s/clusters/c-1", "https://gateway/a%2Fb", "https://gateway/a%20b/?ignored=1#too"} {
		for _, endpoint := range []kube.Endpoint{configMaps, roles} {
			for _, name := range []string{"settings", "system:node", "what? #ever & ü"} {
				c, server := connectInProcess(t, &rest.Config{Host: host}, answer(http.StatusOK, "application/json", "{}"))
				key := kube.Key{Namespace: "kube-system", Name: name}
				_, applyErr := c.Apply(t.Context(), endpoint, key, anObject)
				_, createErr := c.Create(t.Context(), endpoint, key.Namespace, anObject)
				if err := errors.Join(applyErr, createErr, applyThroughClient(t.Context(), c, endpoint, key).Error(),
					throughClient(t.Context(), c.Client.Post().SetHeader("Content-Type", "application/json"), endpoint, key.Namespace).Error()); err != nil {
					t.Fatal(err)
				}
				if got, want := server.seen[:2], server.seen[2:]; !reflect.DeepEqual(got, want) {
					t.Errorf("sent\n%s\nwant\n%s", got, want)
				}
			}
		}
	}
}

func TestWritesFailAsClientGosDo(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"created":              answer(http.StatusCreated, "application/json", `{"metadata":{}}`),
		"a long reply":         answer(http.StatusOK, "application/json", strings.Repeat(" ", 1<<20)),
		"too long a reply":     answer(http.StatusOK, "application/json", strings.Repeat(" ", maxReplyBytes+1)),
		"a missing Namespace":  refuseWith(http.StatusNotFound, `"reason":"NotFound","details":{"name":"apps","kind":"namespaces"}`),
		"an unknown path":      answer(http.StatusNotFound, "text/plain; charset=utf-8", "404 page not found\n"),
		"an invalid object":    refuseWith(http.StatusUnprocessableEntity, `"reason":"Invalid","message":"no","details":{"causes":[{"field":"spec"}]}`),
		"expired credentials":  refuseWith(http.StatusUnauthorized, `"reason":"Unauthorized"`),
		"a proxy's page":       answer(http.StatusInternalServerError, "text/html", strings.Repeat("<p>", 1000)),
		"an untyped page":      answer(http.StatusBadRequest, "", "go away"),
		"a proxy's JSON":       answer(http.StatusForbidden, "application/json", `{"status":"Failure","message":"go away"}`),
		"a busy server":        withRetryAfter(refuseWith(http.StatusTooManyRequests, `"reason":"TooManyRequests"`)),
		"a server that starts": withRetryAfter(refuseWith(http.StatusServiceUnavailable, `"reason":"ServiceUnavailable"`)),
		"no invitation":        refuseWith(http.StatusTooManyRequests, `"reason":"TooManyRequests"`),
		"a false invitation":   withRetryAfter(refuseWith(http.StatusConflict, `"reason":"Conflict"`)),
		"no answer":            func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"busy and slow": withRetryAfter(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(3300 * time.Millisecond)
			w.WriteHeader(http.StatusTooManyRequests)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, server := connectInProcess(t, &rest.Config{Host: "https://prod", QPS: -1}, handler)
				observe := func(send func() ([]byte, error)) string {
					server.seen = nil
					started := time.Now()
					reply, err := send()
					outcome := fmt.Sprint(len(reply), " bytes")
					if err != nil {
						outcome = fmt.Sprintf("%s, broken: %t, %+v", Explain(err), Broken(err), statusIn(err))
					}
					return fmt.Sprintf("%d requests in %s: %s", len(server.seen), time.Since(started), outcome)
				}
				got := observe(func() ([]byte, error) { return c.Apply(t.Context(), configMaps, settings, anObject) })
				want := observe(func() ([]byte, error) {
					result := applyThroughClient(t.Context(), c, configMaps, settings)
					reply, _ := result.Raw()
					return reply, result.Error()
				})
				if got != want {
					t.Errorf("got  %.500s\nwant %.500s", got, want)
				}
			})
		})
	}
}

func statusIn(err error) string {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		// A raw client takes every resource to be of this group.
		return strings.NewReplacer(".meta.k8s.io", "", "meta.k8s.io", "").Replace(refusal.ErrStatus.String())
	}
	return "no Status"
}

func TestWritesShareTheClientsRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connectInProcess(t, &rest.Config{Host: "https://prod", QPS: 1, Burst: 1}, answer(http.StatusOK, "application/json", "{}"))
		started := time.Now()
		if err := applyThroughClient(t.Context(), c, configMaps, settings).Error(); err != nil {
			t.Fatal(err)
		}
		if _, err := c.Apply(t.Context(), configMaps, settings, anObject); err != nil || time.Since(started) != time.Second {
			t.Errorf("the second request ended after %s with %v, want 1s and no error", time.Since(started), err)
		}
	})
}

func TestRetriesCountAgainstTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, server := connectInProcess(t, &rest.Config{Host: "https://prod", QPS: 0.25, Burst: 1}, withRetryAfter(answer(http.StatusTooManyRequests, "text/plain", "")))
		if _, err := c.Apply(t.Context(), configMaps, settings, anObject); !apierrors.IsTooManyRequests(err) || len(server.seen) != 4 {
			t.Errorf("got %v after %d requests, want the server's refusal after one in each 4 of 15 seconds", err, len(server.seen))
		}
	})
}

func TestANameCannotLeadAWriteElsewhere(t *testing.T) {
	c, server := connectInProcess(t, &rest.Config{Host: "https://prod"}, answer(http.StatusOK, "application/json", "{}"))
	for _, key := range []kube.Key{{Namespace: "default"}, {Name: "a"}, {Namespace: "default", Name: ".."}, {Namespace: "default", Name: "a/status"}, {Namespace: "..", Name: "a"}, {Namespace: "default", Name: "%2F"}} {
		if _, err := c.Apply(t.Context(), configMaps, key, anObject); err == nil || Broken(err) || len(server.seen) > 0 {
			t.Errorf("%s: got %v after sending %q, want a refusal and no request", key, err, server.seen)
		}
	}
}
