package remote

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const (
	// requestTimeout outlasts an admission webhook's default of 10 seconds.
	requestTimeout = 15 * time.Second
	// maxReplyBytes is well above the largest object that etcd stores by default.
	maxReplyBytes = 8 << 20
)

// dialUntil closes its sockets when open ends. CloseIdleConnections would miss
// one whose last HTTP/2 stream has been read, but not yet forgotten.
func dialUntil(open context.Context) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn, forget: context.AfterFunc(open, func() { _ = conn.Close() })}, nil
	}
}

type socket struct {
	net.Conn
	forget func() bool
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

// newHTTPClient builds a transport of its own, which lasts until open ends:
// client-go keeps the ones it builds in a process-wide cache.
func newHTTPClient(open context.Context, config *rest.Config) (*http.Client, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, refuse("its certificates, key and TLS settings do not load or do not agree")
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialUntil(open),
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: requestTimeout,
		ForceAttemptHTTP2:   true,
	}
	if config.Proxy != nil {
		transport.Proxy = config.Proxy
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, boundedReplies{transport})
	if err != nil {
		return nil, refuse("it has both a token and a password")
	}
	return &http.Client{
		Transport: authenticated,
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

type boundedReplies struct{ next http.RoundTripper }

func (b boundedReplies) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// client-go bounds each event of a watch.
	if request.Method != http.MethodGet || response.StatusCode != http.StatusOK || !request.URL.Query().Has("watch") {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
	}
	// client-go sleeps for as long as it is told to, up to ten times.
	if response.Header.Get("Retry-After") != "" {
		response.Header.Set("Retry-After", "1")
	}
	return response, nil
}

// Broken reports whether err from a request means that the connection is of
// no more use, rather than that the server declined that one request.
func Broken(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return apierrors.IsUnauthorized(err)
	}
	var (
		failedRequest *url.Error
		failedSocket  net.Error
		tooLarge      *http.MaxBytesError
	)
	return errors.As(err, &failedRequest) || errors.As(err, &failedSocket) || errors.As(err, &tooLarge) ||
		errors.Is(err, context.Canceled)
}

// Explain describes a failed request in words that are the same each time it
// fails the same way, and that hold nothing from the server's reply.
func Explain(err error) string {
	var (
		status        apierrors.APIStatus
		timeout       net.Error
		tooLarge      *http.MaxBytesError
		lookup        *net.DNSError
		socket        *net.OpError
		certificate   x509.CertificateInvalidError
		failedRequest *url.Error
	)
	switch {
	case errors.As(err, &status):
		code := int(status.Status().Code)
		return fmt.Sprintf("the server answered %d %s", code, http.StatusText(code))
	case errors.As(err, &lookup):
		return "cannot resolve " + lookup.Name
	case errors.As(err, &timeout) && timeout.Timeout():
		return "no answer in time"
	case errors.As(err, &tooLarge):
		return fmt.Sprintf("the reply is larger than %d MiB", maxReplyBytes>>20)
	case errors.As(err, &socket):
		return socket.Err.Error() // Without the local port.
	case errors.As(err, &certificate) && certificate.Reason == x509.Expired:
		return "the server's certificate has expired or is not yet valid" // Without the time.
	case strings.Contains(err.Error(), "stream error"):
		return "the server broke off the request" // Without the stream's number.
	case errors.As(err, &failedRequest):
		return failedRequest.Err.Error()
	}
	return err.Error()
}
