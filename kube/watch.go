package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/json"
)

// These are the limits of client-go's own watches.
const (
	maxEventBytes = 16 << 20
	openAttempts  = 11
)

var (
	errBadEvent      = errors.New("a watch event is of an unknown type")
	errEventTooLarge = errors.New("a watch event is larger than 16 MiB")
	errWrongKind     = errors.New("the server sent no object of the kind that was asked for")
)

func (c *Client[T]) watch(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	request := c.collection(namespace, opts)
	if c.resource.isMetadata() {
		return request.Watch(ctx) // It comes as protobuf.
	}
	body, err := open(ctx, request.Throttle(nil))
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(klog.FromContext(ctx), newEventDecoder(body, c.resource), reporter), nil
}

// open retries after a dropped socket, for which an informer would list everything again.
func open(ctx context.Context, request *rest.Request) (io.ReadCloser, error) {
	for attempt := 1; ; attempt++ {
		body, err := request.Stream(ctx)
		dropped := utilnet.IsProbableEOF(err) || utilnet.IsTimeout(err)
		if !dropped || attempt == openAttempts {
			return body, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(time.Second):
		}
	}
}

// An eventDecoder reads a JSON watch. Because it knows the objects' type, it decodes
// an event once, where client-go's decoder parses it five times.
type eventDecoder[T Object] struct {
	body     io.Closer
	resource Resource[T]
	json     json.Decoder
	// limit bounds what is read for one event.
	limit *io.LimitedReader
	// undecoded has the bytes that were read since the end of the last event.
	undecoded *bytes.Buffer
}

func newEventDecoder[T Object](body io.ReadCloser, resource Resource[T]) eventDecoder[T] {
	d := eventDecoder[T]{body: body, resource: resource, limit: &io.LimitedReader{R: body}, undecoded: &bytes.Buffer{}}
	d.json = json.NewDecoderCaseSensitivePreserveInts(io.TeeReader(d.limit, d.undecoded))
	return d
}

type event[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

func (d eventDecoder[T]) Decode() (watch.EventType, runtime.Object, error) {
	d.limit.N = maxEventBytes
	start := d.json.InputOffset()
	change := event[T]{Object: Copy(d.resource.Empty)}
	err := d.json.Decode(&change)
	raw := d.undecoded.Next(int(d.json.InputOffset() - start))
	if err == nil && change.Type != watch.Error {
		return change.Type, change.Object, d.check(change)
	}
	if d.limit.N == 0 {
		return "", nil, errEventTooLarge
	}

	// An ERROR event holds a Status, which need not decode as a T.
	var failure event[metav1.Status]
	if json.UnmarshalCaseSensitivePreserveInts(raw, &failure) == nil && failure.Type == watch.Error {
		return watch.Error, &failure.Object, nil
	}
	return "", nil, cmp.Or(err, errBadEvent)
}

func (d eventDecoder[T]) check(change event[T]) error {
	switch change.Type {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
		return d.resource.checkKind(change.Object)
	}
	return errBadEvent
}

func (d eventDecoder[T]) Close() { _ = d.body.Close() }

// checkKind checks the kind of a decoded object, and then clears it as client-go's decoders do.
func (r Resource[T]) checkKind(obj T) error {
	if absent(obj) || obj.GetObjectKind().GroupVersionKind() != r.Kind {
		return errWrongKind
	}
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return nil
}
