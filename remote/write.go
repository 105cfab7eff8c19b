package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tether/tether/kube"
)

const (
	// metadataOnly spares the server from sending each object back.
	metadataOnly = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	// These two are client-go's own bounds.
	writeAttempts  = 11
	maxQuotedBytes = 2048
)

var (
	createQuery = url.Values{"fieldManager": {kube.FieldManager}, "timeout": {requestTimeout.String()}}.Encode()
	applyQuery  = createQuery + "&force=true"
)

// Apply is a forced server-side apply of an object in JSON. It returns the reply,
// which has at least the object's metadata. It fails as a request of Client does.
func (c *Connection) Apply(ctx context.Context, endpoint kube.Endpoint, key kube.Key, object []byte) ([]byte, error) {
	if key.Name == "" {
		return nil, errors.New("an object to apply needs a name")
	}
	return c.client.writer.send(ctx, write{http.MethodPatch, string(types.ApplyYAMLPatchType), applyQuery, endpoint, key, object})
}

// Create is Apply for an object that must not exist yet.
func (c *Connection) Create(ctx context.Context, endpoint kube.Endpoint, namespace string, object []byte) ([]byte, error) {
	return c.client.writer.send(ctx, write{http.MethodPost, runtime.ContentTypeJSON, createQuery, endpoint, kube.Key{Namespace: namespace}, object})
}

type write struct {
	method, contentType, query string
	endpoint                   kube.Endpoint
	key                        kube.Key
	body                       []byte
}

// A writer sends the requests that a delivery consists of. rest.Request builds
// each URL five times, mostly for metrics that tether does not collect.
type writer struct {
	client            *http.Client
	server, userAgent string
	// limiter is shared with the connection's Client.
	limiter flowcontrol.RateLimiter
}

func newWriter(raw rest.Interface, client *http.Client, userAgent string) writer {
	server := raw.Get().URL()
	server.RawPath, server.RawQuery, server.Fragment = "", "", ""
	limiter := cmp.Or(raw.GetRateLimiter(), flowcontrol.NewFakeAlwaysRateLimiter())
	return writer{client: client, server: strings.TrimSuffix(server.String(), "/"), userAgent: userAgent, limiter: limiter}
}

func (w writer) send(ctx context.Context, what write) ([]byte, error) {
	if what.endpoint.Namespaced && what.key.Namespace == "" {
		return nil, fmt.Errorf("%s need a namespace", what.endpoint.Resource.Resource)
	}
	path, err := what.endpoint.Path(what.key)
	if err != nil {
		return nil, err
	}
	// Time spent on tether's own limit is not the server's slowness.
	if err := w.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		reply, again, err := w.try(ctx, w.server+path+"?"+what.query, what)
		if !again || attempt == writeAttempts {
			return reply, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
		// With no turn left before the deadline, the server's refusal says more than the limiter's.
		if w.limiter.Wait(ctx) != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
}

// try sets again if the server is busy, and asks for the request to be repeated.
func (w writer) try(ctx context.Context, address string, what write) (reply []byte, again bool, err error) {
	request, err := http.NewRequestWithContext(ctx, what.method, address, bytes.NewReader(what.body))
	if err != nil {
		return nil, false, err
	}
	// The transport would copy the whole request to add the user agent.
	request.Header = http.Header{"Accept": {metadataOnly}, "Content-Type": {what.contentType}, "User-Agent": {w.userAgent}}
	response, err := w.client.Do(request)
	if err != nil {
		return nil, false, err
	}
	defer response.Body.Close()

	var body bytes.Buffer
	body.Grow(int(min(response.ContentLength, int64(len(what.body)))) + 2*bytes.MinRead)
	if _, err := body.ReadFrom(response.Body); err != nil {
		return nil, false, fmt.Errorf("reading the reply: %w", err)
	}
	code := response.StatusCode
	if code >= http.StatusOK && code <= http.StatusPartialContent {
		return body.Bytes(), false, nil
	}
	busy := code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
	return nil, busy && response.Header.Get("Retry-After") != "", what.refusal(response, body.Bytes())
}

// refusal is the Status that an API server sent, or one made up for a proxy's answer.
func (what write) refusal(response *http.Response, body []byte) error {
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" && status.Status == metav1.StatusFailure {
		status.TypeMeta = metav1.TypeMeta{}
		return &apierrors.StatusError{ErrStatus: status}
	}
	quote := "unknown"
	if contentType := response.Header.Get("Content-Type"); contentType == "" || strings.HasPrefix(contentType, "text/") {
		quote = string(bytes.TrimSpace(body[:min(len(body), maxQuotedBytes)]))
	}
	return apierrors.NewGenericServerResponse(response.StatusCode, what.method, what.endpoint.Resource.GroupResource(), what.key.Name, quote, 0, true)
}
