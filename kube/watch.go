package kube

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	"sigs.k8s.io/json"
)

// maxEventBytes is client-go's own bound.
const maxEventBytes = 16 << 20

var errBadEvent = errors.New("a watch event has no object, or an unknown type")

func (c *Client[T]) watch(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	request := c.collection(namespace, opts)
	if c.resource.isMetadata() {
		return request.Watch(ctx) // It comes as protobuf.
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(klog.FromContext(ctx), newEventDecoder(body, c.resource.Empty), reporter), nil
}

// An eventDecoder reads a JSON watch, which has one event on each line. Knowing
// the type, it parses an event once. client-go's parses it five times.
type eventDecoder[T Object] struct {
	body  io.Closer
	lines *bufio.Scanner
	empty T
}

func newEventDecoder[T Object](body io.ReadCloser, empty T) eventDecoder[T] {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		return bufio.ScanLines(data, false) // A line that was cut off is no event.
	})
	return eventDecoder[T]{body: body, lines: lines, empty: empty}
}

type event[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

func (d eventDecoder[T]) Decode() (watch.EventType, runtime.Object, error) {
	if !d.lines.Scan() {
		return "", nil, cmp.Or(d.lines.Err(), io.EOF)
	}
	change := event[T]{Object: Copy(d.empty)}
	err := json.UnmarshalCaseSensitivePreserveInts(d.lines.Bytes(), &change)
	switch change.Type {
	case watch.Error:
		var failure event[metav1.Status]
		err = json.UnmarshalCaseSensitivePreserveInts(d.lines.Bytes(), &failure)
		return watch.Error, &failure.Object, err
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
		if err == nil && !absent(change.Object) {
			return change.Type, withoutKind(change.Object), nil
		}
	}
	return "", nil, cmp.Or(err, errBadEvent)
}

func (d eventDecoder[T]) Close() { _ = d.body.Close() }

// withoutKind leaves obj as client-go's decoders do.
func withoutKind[T Object](obj T) T {
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return obj
}
