package kube

import (
	"bufio"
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

// These are client-go's own bounds.
const (
	maxEventBytes = 16 << 20
	openAttempts  = 11
)

var (
	errBadEvent  = errors.New("a watch event is of an unknown type")
	errWrongKind = errors.New("the server sent no object of the kind that was asked for")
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

// open outlasts a dropped socket, for which an informer would list everything again.
func open(ctx context.Context, request *rest.Request) (io.ReadCloser, error) {
	for attempt := 1; ; attempt++ {
		body, err := request.Stream(ctx)
		if attempt == openAttempts || !utilnet.IsProbableEOF(err) && !utilnet.IsTimeout(err) {
			return body, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(time.Second):
		}
	}
}

// An eventDecoder reads a JSON watch, which has one event on each line. Knowing
// the type, it parses an event once. client-go's parses it five times.
type eventDecoder[T Object] struct {
	body     io.Closer
	lines    *bufio.Scanner
	resource Resource[T]
}

func newEventDecoder[T Object](body io.ReadCloser, resource Resource[T]) eventDecoder[T] {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		return bufio.ScanLines(data, false) // A line that was cut off is no event.
	})
	return eventDecoder[T]{body: body, lines: lines, resource: resource}
}

type event[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

func (d eventDecoder[T]) Decode() (watch.EventType, runtime.Object, error) {
	if !d.lines.Scan() {
		return "", nil, cmp.Or(d.lines.Err(), io.EOF)
	}
	change := event[T]{Object: Copy(d.resource.Empty)}
	err := json.UnmarshalCaseSensitivePreserveInts(d.lines.Bytes(), &change)
	switch change.Type {
	case watch.Error:
		var failure event[metav1.Status]
		err = json.UnmarshalCaseSensitivePreserveInts(d.lines.Bytes(), &failure)
		return watch.Error, &failure.Object, err
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
		return change.Type, change.Object, cmp.Or(err, d.resource.admit(change.Object))
	}
	return "", nil, cmp.Or(err, errBadEvent)
}

func (d eventDecoder[T]) Close() { _ = d.body.Close() }

// admit checks the kind of a decoded object, and then clears it as client-go's decoders do.
func (r Resource[T]) admit(obj T) error {
	if absent(obj) || obj.GetObjectKind().GroupVersionKind() != r.Kind {
		return errWrongKind
	}
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return nil
}
