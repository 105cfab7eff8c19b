package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// nodePageSize keeps a reply well under maxReplyBytes.
	nodePageSize = 100
	// maxNodes is four times what Kubernetes supports.
	maxNodes = 20_000
	// listTimeout is for all pages together. Each has requestTimeout.
	listTimeout = 2 * time.Minute
	// minWatchTimeout is the least time after which the server is asked to end a watch request.
	minWatchTimeout = 5 * time.Minute
)

var (
	errTooManyNodes = fmt.Errorf("the cluster has more than %d Nodes", maxNodes)
	errNotNodeList  = errors.New("the reply is not a list of Nodes")
	errWatchCutOff  = errors.New("the watch was cut off")
)

// listNodes fills the store, and returns the resourceVersion to watch from.
func listNodes(ctx context.Context, store *nodeStore) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	options := metav1.ListOptions{Limit: nodePageSize}
	for {
		page, err := listNodePage(ctx, store, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			store.observe(trimNode(&page.Items[i]))
		}
		if store.size() > maxNodes {
			return "", errTooManyNodes
		}
		if page.Continue == "" {
			return page.ResourceVersion, nil
		}
		options.Continue = page.Continue
	}
}

func listNodePage(ctx context.Context, store *nodeStore, options metav1.ListOptions) (*corev1.NodeList, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := store.nodeClient.Source(metav1.NamespaceNone, "", "").ListWithContext(ctx, options)
	if err != nil {
		return nil, err
	}
	page, ok := reply.(*corev1.NodeList)
	if !ok || page.ResourceVersion == "" {
		return nil, errNotNodeList
	}
	return page, nil
}

// A watchRequest is one open watch, which the server is asked to end at endsAt.
type watchRequest struct {
	events watch.Interface
	endsAt time.Time
	// ctx ends if the server overruns endsAt.
	ctx    context.Context
	cancel context.CancelFunc
}

func openWatch(ctx context.Context, store *nodeStore, version string) (*watchRequest, error) {
	timeout := wait.Jitter(minWatchTimeout, 1)
	request := &watchRequest{endsAt: time.Now().Add(timeout)}
	request.ctx, request.cancel = context.WithTimeout(ctx, timeout+requestTimeout)

	noAnswer := time.AfterFunc(requestTimeout, request.cancel)
	events, err := store.nodeClient.Source(metav1.NamespaceNone, "", "").WatchWithContext(request.ctx, metav1.ListOptions{
		ResourceVersion:     version,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(timeout.Seconds())),
	})
	answeredInTime := noAnswer.Stop()
	if err != nil {
		request.cancel()
		if !answeredInTime {
			return nil, context.DeadlineExceeded
		}
		return nil, err
	}
	request.events = events
	return request, nil
}

// follow reads a watch to its end. If the server ended it at the time that was
// asked for, it returns the resourceVersion to resume from.
func (w *nodeWatch) follow(request *watchRequest, store *nodeStore, version string) (string, error) {
	defer request.cancel()
	defer request.events.Stop()
	for event := range request.events.ResultChan() {
		if status, ok := event.Object.(*metav1.Status); ok {
			return "", &apierrors.StatusError{ErrStatus: *status}
		}
		node, ok := event.Object.(*corev1.Node)
		if !ok {
			return "", errWatchCutOff
		}
		version = node.ResourceVersion
		switch event.Type {
		case watch.Added, watch.Modified:
			w.notify(store.observe(trimNode(node))...)
		case watch.Deleted:
			w.notify(store.observeDeletion(node)...)
		}
		if store.size() > maxNodes {
			return "", errTooManyNodes
		}
	}

	endedEarly := time.Until(request.endsAt) > time.Second
	if endedEarly || request.ctx.Err() != nil {
		return "", errWatchCutOff
	}
	return version, nil
}
