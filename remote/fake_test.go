package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// The kinds of request that a fakeCluster counts, and can be told to answer differently.
const (
	getService    = "get Service"
	getNamespace  = "get Namespace"
	listingNodes  = "list Nodes"
	watchingNodes = "watch Nodes"
	writingNode   = "write Node"
	otherRequest  = "other"
)

// A fakeCluster is a workload cluster's API server, reached over pipes so that it
// works with synctest's clock. Its identity is the token that it is asked with.
type fakeCluster struct {
	accepted chan net.Conn
	closed   chan struct{}

	mu       sync.Mutex
	down     bool
	sockets  []net.Conn
	requests map[string]int
	handlers map[string]http.HandlerFunc
	nodes    map[string]*corev1.Node
	// events[i] has the resourceVersion i+1. Watches send the first visible of them.
	events  []nodeEvent
	visible int
	paused  bool
	// changed is closed and replaced when visible grows.
	changed chan struct{}
}

type nodeEvent struct {
	Type   watch.EventType `json:"type"`
	Object *corev1.Node    `json:"object"`
}

func newFakeCluster() *fakeCluster {
	return &fakeCluster{
		accepted: make(chan net.Conn),
		closed:   make(chan struct{}),
		requests: map[string]int{},
		handlers: map[string]http.HandlerFunc{},
		nodes:    map[string]*corev1.Node{},
		changed:  make(chan struct{}),
	}
}

// Accept, Close and Addr make it a net.Listener.

func (c *fakeCluster) Accept() (net.Conn, error) {
	select {
	case conn := <-c.accepted:
		return conn, nil
	case <-c.closed:
		return nil, net.ErrClosed
	}
}

func (c *fakeCluster) Close() error {
	close(c.closed)
	return nil
}

func (c *fakeCluster) Addr() net.Addr { return &net.TCPAddr{} }

func (c *fakeCluster) dial(context.Context, string, string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.down {
		return nil, refused
	}
	client, server := net.Pipe()
	select {
	case c.accepted <- server:
		c.sockets = append(c.sockets, server)
		return client, nil
	case <-c.closed:
		return nil, refused
	}
}

// setDown closes the open sockets, and refuses new ones while down is true.
func (c *fakeCluster) setDown(down bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.down = down
	for _, socket := range c.sockets {
		_ = socket.Close()
	}
}

// override replaces the answer to one kind of request, or restores it if handler is nil.
func (c *fakeCluster) override(kind string, handler http.HandlerFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handlers[kind] = handler
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // A server notices that its client has left only after the body.
	<-r.Context().Done()
}

func answerCode(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func (c *fakeCluster) count(kind string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests[kind]
}

func (c *fakeCluster) socketsOpened() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.sockets)
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind, handler := c.route(r)
	c.mu.Lock()
	c.requests[kind]++
	if override := c.handlers[kind]; override != nil {
		handler = override
	}
	c.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	handler(w, r)
}

func (c *fakeCluster) route(r *http.Request) (kind string, handler http.HandlerFunc) {
	switch {
	case r.URL.Path == kubernetesServicePath:
		return getService, echoToken
	case r.URL.Path == kubeSystemPath:
		return getNamespace, echoToken
	case r.URL.Query().Has("watch"):
		return watchingNodes, c.serveWatch
	case r.URL.Path == "/api/v1/nodes":
		return listingNodes, c.serveList
	case strings.HasPrefix(r.URL.Path, "/api/v1/nodes/"):
		return writingNode, c.serveWrite
	}
	return otherRequest, echoToken
}

func echoToken(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"metadata":{"uid":%q}}`, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

// listPage reads the page that r asks for.
func (c *fakeCluster) listPage(r *http.Request) *corev1.NodeList {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := &corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
	list.ResourceVersion = strconv.Itoa(len(c.events))
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		if name < r.URL.Query().Get("continue") {
			continue
		}
		if len(list.Items) == limit {
			list.Continue = name
			break
		}
		list.Items = append(list.Items, *c.nodes[name])
	}
	return list
}

func (c *fakeCluster) serveList(w http.ResponseWriter, r *http.Request) {
	_ = json.NewEncoder(w).Encode(c.listPage(r))
}

func (c *fakeCluster) serveWatch(w http.ResponseWriter, r *http.Request) {
	sent, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	ctx, cancel := watchContext(r)
	defer cancel()
	for ctx.Err() == nil {
		c.mu.Lock()
		due := c.events[min(sent, c.visible):c.visible]
		changed := c.changed
		c.mu.Unlock()
		for _, event := range due {
			_ = json.NewEncoder(w).Encode(event)
			sent++
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func watchContext(r *http.Request) (context.Context, context.CancelFunc) {
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	return context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
}

// serveWrite ignores preconditions, which the end-to-end tests cover.
func (c *fakeCluster) serveWrite(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	node := c.node(strings.TrimPrefix(r.URL.Path, "/api/v1/nodes/"))
	switch {
	case r.Method == http.MethodPatch:
		before, _ := json.Marshal(node)
		after, _ := jsonpatch.MergePatch(before, body)
		node = &corev1.Node{}
		_ = json.Unmarshal(after, node)
		node = c.put(node)
	case len(node.Finalizers) > 0:
		node.DeletionTimestamp = new(metav1.Now())
		node = c.put(node)
	default:
		c.remove(node.Name)
	}
	_ = json.NewEncoder(w).Encode(node)
}

func newNode(name, providerID string) *corev1.Node {
	return &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
	}
}

// node returns a copy.
func (c *fakeCluster) node(name string) *corev1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[name].DeepCopy()
}

func (c *fakeCluster) put(node *corev1.Node) *corev1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[node.Name] = c.emit(watch.Modified, node)
	return c.nodes[node.Name]
}

func (c *fakeCluster) remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.emit(watch.Deleted, c.nodes[name])
	delete(c.nodes, name)
}

func (c *fakeCluster) emit(eventType watch.EventType, node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.ResourceVersion = strconv.Itoa(len(c.events) + 1)
	c.events = append(c.events, nodeEvent{Type: eventType, Object: node})
	if !c.paused {
		c.reveal(len(c.events) - c.visible)
	}
	return node
}

// pauseWatches holds back all later events, until sendEvents lets them through.
func (c *fakeCluster) pauseWatches() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = true
}

func (c *fakeCluster) sendEvents(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reveal(count)
}

func (c *fakeCluster) reveal(count int) {
	c.visible += count
	close(c.changed)
	c.changed = make(chan struct{})
}
