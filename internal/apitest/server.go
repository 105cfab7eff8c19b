// Package apitest is a small in-memory API server for the unit tests of kube and the
// packages built on it. It speaks HTTP, so informers and clients run unchanged, and it
// can hold back watch events or lose a reply at an exact moment.
//
// It knows resourceVersions, UIDs, merge patches and finalizers, and nothing about any
// particular kind. Behaviour that depends on a real server is tested in hack/e2e.
package apitest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// A Request is one that the server has received.
type Request struct {
	Method string
	// Resource is the plural, and Version the API version in the path.
	Resource, Version            string
	Namespace, Name, Subresource string
	Query                        url.Values
}

// IsWatch reports whether the request opens a watch.
func (r Request) IsWatch() bool { return r.Query.Has("watch") }

// A Fault is what the server does in place of a normal answer.
type Fault struct {
	// Refuse is an HTTP status to answer with, without doing anything.
	Refuse int
	// LoseReply carries the request out, and then answers with a timeout.
	LoseReply bool
}

// A Server is safe for concurrent use.
type Server struct {
	t    *testing.T
	http *httptest.Server

	mu sync.Mutex
	// changed is broadcast when there may be something new for the watches.
	changed  *sync.Cond
	kinds    map[string]schema.GroupKind
	objects  map[objectKey]*object
	history  []event
	requests []Request
	fault    func(Request) Fault
	holding  bool
	// expiries counts the calls of ExpireWatches, and cuts those of CutWatches.
	expiries, cuts int
	restores       int
}

// NewServer starts a server that ends with the test.
func NewServer(t *testing.T) *Server {
	s := &Server{t: t, kinds: map[string]schema.GroupKind{}, objects: map[objectKey]*object{}, fault: func(Request) Fault { return Fault{} }}
	s.changed = sync.NewCond(&s.mu)
	s.http = httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(func() {
		s.http.CloseClientConnections()
		s.http.Close()
	})
	return s
}

// Config is a client configuration for the server.
func (s *Server) Config() *rest.Config { return &rest.Config{Host: s.http.URL} }

// Serve adds a resource, at every version.
func (s *Server) Serve(kind schema.GroupVersionKind, plural string) {
	s.update(func() { s.kinds[plural] = kind.GroupKind() })
}

// SetFault has decide called for every later request.
func (s *Server) SetFault(decide func(Request) Fault) { s.update(func() { s.fault = decide }) }

// HoldWatches keeps events from all watches, which makes every cache stale, until release is called.
func (s *Server) HoldWatches() (release func()) {
	s.update(func() { s.holding = true })
	return func() { s.update(func() { s.holding = false }) }
}

// ExpireWatches ends the open watches with 410 Gone, so that informers list again.
func (s *Server) ExpireWatches() { s.update(func() { s.expiries++ }) }

// CutWatches ends the open watches with no error, as a proxy does, so that informers resume them.
func (s *Server) CutWatches() { s.update(func() { s.cuts++ }) }

// Snapshot returns a function that takes the objects and the resourceVersion back to what
// they are now. Open watches get no further event, so follow it with CutWatches.
func (s *Server) Snapshot() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := maps.Clone(s.objects)
	history := slices.Clone(s.history)
	return func() {
		s.update(func() {
			s.objects = maps.Clone(objects)
			s.history = slices.Clone(history)
			s.restores++
		})
	}
}

// Requests returns the requests so far that match.
func (s *Server) Requests(matches func(Request) bool) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return !matches(r) })
}

func (s *Server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	request := parseRequest(r)
	s.mu.Lock()
	s.requests = append(s.requests, request)
	fault := s.fault(request)
	kind, served := s.kinds[request.Resource]
	s.mu.Unlock()

	typeMeta := metav1.TypeMeta{APIVersion: kind.WithVersion(request.Version).GroupVersion().String(), Kind: kind.Kind}
	if strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
		typeMeta = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}
	}
	switch {
	case !served:
		writeStatus(w, http.StatusNotFound)
	case fault.Refuse != 0:
		writeStatus(w, fault.Refuse)
	case request.IsWatch():
		s.watch(r.Context(), w, request, typeMeta)
	default:
		body, code := s.handle(request, r, typeMeta)
		if fault.LoseReply {
			code = http.StatusGatewayTimeout
		}
		if body == nil || code != http.StatusOK {
			writeStatus(w, code)
			return
		}
		_, _ = w.Write(body)
	}
}

func parseRequest(r *http.Request) Request {
	segments := strings.Split(r.URL.Path, "/")[2:]
	if strings.HasPrefix(r.URL.Path, "/apis/") {
		segments = segments[1:]
	}
	request := Request{Method: r.Method, Version: segments[0], Query: r.URL.Query()}
	segments = segments[1:]
	if len(segments) > 2 && segments[0] == "namespaces" {
		request.Namespace = segments[1]
		segments = segments[2:]
	}
	segments = append(segments, "", "")
	request.Resource, request.Name, request.Subresource = segments[0], segments[1], segments[2]
	return request
}

func statusFor(code int) metav1.Status {
	status := metav1.Status{Status: metav1.StatusSuccess}
	if code != http.StatusOK {
		status = apierrors.NewGenericServerResponse(code, http.MethodPatch, schema.GroupResource{}, "", fmt.Sprint("answered ", code), 0, false).ErrStatus
	}
	if code == http.StatusGone {
		status.Reason = metav1.StatusReasonExpired
	}
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return status
}

func writeStatus(w http.ResponseWriter, code int) {
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(statusFor(code))
}
