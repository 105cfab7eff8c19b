package remote

import (
	"context"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/queue"
)

const (
	// requestTimeout outlasts an admission webhook's default of 10 seconds.
	requestTimeout = 15 * time.Second
	// maxReplyBytes is well above the largest object that etcd stores by default.
	maxReplyBytes = 8 << 20
)

// A dialFunc opens a socket. Tests replace the real one with pipes.
type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

var dialTCP dialFunc = (&net.Dialer{Timeout: requestTimeout}).DialContext

// dialUntil closes its sockets when open ends. CloseIdleConnections would miss
// one whose last HTTP/2 stream has been read, but not yet forgotten.
func dialUntil(open context.Context, dial dialFunc) dialFunc {
	// net/http does not cancel a dial with its request, so open is the context that counts.
	return func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(open, network, address)
		if err != nil {
			return nil, err
		}
		unregister := context.AfterFunc(open, func() { _ = conn.Close() })
		return &socket{Conn: conn, unregister: unregister}, nil
	}
}

// A socket lets go of its AfterFunc when it closes, so that a long-lived client does not collect them.
type socket struct {
	net.Conn
	unregister func() bool
}

func (s *socket) Close() error {
	s.unregister()
	return s.Conn.Close()
}

// newHTTPClient builds a transport of its own, which lasts until open ends:
// client-go keeps the ones it builds in a process-wide cache.
func newHTTPClient(open context.Context, config *rest.Config, dial dialFunc) (*http.Client, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, refuse("its certificates, key and TLS settings do not load or do not agree")
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialUntil(open, dial),
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: requestTimeout,
		ForceAttemptHTTP2:   true,
	}
	if config.Proxy != nil {
		transport.Proxy = config.Proxy
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, replyFilter{transport})
	if err != nil {
		return nil, refuse("it has both a token and a password")
	}
	return &http.Client{
		// Outermost, so that Config.Wrap sees the reply with its status code.
		Transport: retryAfterFilter{authenticated},
		// The credentials would follow a redirect to any host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// timeLimited gives each request its limit. http.Client's would cost a goroutine each time.
type timeLimited struct{ rest.Interface }

func (c timeLimited) Get() *rest.Request    { return c.Verb(http.MethodGet) }
func (c timeLimited) Post() *rest.Request   { return c.Verb(http.MethodPost) }
func (c timeLimited) Put() *rest.Request    { return c.Verb(http.MethodPut) }
func (c timeLimited) Delete() *rest.Request { return c.Verb(http.MethodDelete) }

func (c timeLimited) Patch(patchType types.PatchType) *rest.Request {
	return c.Interface.Patch(patchType).Timeout(requestTimeout)
}

func (c timeLimited) Verb(verb string) *rest.Request {
	return c.Interface.Verb(verb).Timeout(requestTimeout)
}

// A replyFilter sees every reply. It reports it to the queue as progress, and
// bounds the memory that an untrusted server can make it cost.
type replyFilter struct{ next http.RoundTripper }

func (f replyFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	queue.Progress(request.Context())

	// A watch has no end, and its decoder bounds each event.
	isWatch := request.Method == http.MethodGet && response.StatusCode == http.StatusOK && request.URL.Query().Has("watch")
	if !isWatch {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
	}
	return response, nil
}
