package remote

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tether/tether/queue"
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
	// stableWatch is how long a watch must last for its end to be no failure.
	stableWatch = 25 * time.Second
)

var (
	errTooManyNodes = fmt.Errorf("the cluster has more than %d Nodes", maxNodes)
	errNotNodeList  = errors.New("the reply is not a list of Nodes")
	errWatchCutOff  = errors.New("the watch was cut off")
)

// A nodeWatch keeps one cluster's Nodes known. It stands in for an informer, which
// would go on serving old Nodes while it is cut off, and costs far more per cluster.
type nodeWatch struct {
	pool   *Pool
	entry  *entry
	notify func(...NodeChange)
	stop   context.CancelFunc
	// users is guarded by the NodeCache's lock.
	users sets.Set[string]

	mu sync.Mutex
	// store is nil between attempts.
	store *nodeStore
	// known is what the subscribers were last told: whether View succeeds.
	known bool
	// cause is why the Nodes are not known. It is nil if nothing has failed.
	cause error
}

func (w *nodeWatch) view() (*ClusterNodes, error) {
	w.mu.Lock()
	store := w.store
	cause := w.cause
	w.mu.Unlock()
	if store == nil || !store.usable() {
		return nil, &NotConnectedError{Cause: cause}
	}
	return &ClusterNodes{watch: w, store: store}, nil
}

func (w *nodeWatch) currentStore() *nodeStore {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.store
}

// run gets a client and uses it until it is retired, over and over until ctx ends.
// priority is that of the first dial.
func (w *nodeWatch) run(ctx context.Context, priority queue.Priority) {
	for ctx.Err() == nil {
		client, dialEnded := w.pool.acquireClient(w.entry, priority)
		priority = queue.Bulk
		if client != nil {
			w.runOn(ctx, client)
			continue
		}
		select {
		case <-dialEnded:
			if err := w.entry.health.Load().currentError(); err != nil {
				w.setUnknown(err)
			}
		case <-ctx.Done():
		}
	}
}

// runOn lists and watches, with backoff, until ctx ends or the client is retired.
// It takes over the caller's hold on the client.
func (w *nodeWatch) runOn(ctx context.Context, client *client) {
	defer client.release()
	client.countWatch(1)
	defer client.countWatch(-1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unregister := context.AfterFunc(client.ctx, cancel)
	defer unregister()

	failures := 0
	for ctx.Err() == nil {
		watched, err := w.listAndWatch(ctx, newNodeStore(w.entry.key, client))
		switch {
		case client.retired() || ctx.Err() != nil:
			w.setUnknown(nil)
			return
		case watched >= stableWatch:
			// Servers restart. This is no failure unless the next attempt fails too.
			failures = 0
			w.setUnknown(nil)
		default:
			failures++
			w.setUnknown(err)
		}
		if breaksClient(err) {
			// Either Nodes alone are slow, or the client is dead and this retires it.
			w.entry.probe(client)
		}
		select {
		case <-time.After(retryDelay(failures)):
		case <-ctx.Done():
		}
	}
}

func (w *nodeWatch) setKnown() {
	w.mu.Lock()
	w.known = true
	w.cause = nil
	w.mu.Unlock()
	w.notify(NodeChange{Cluster: w.entry.key})
}

// setUnknown makes View fail, and tells the subscribers if its answer has changed.
// A nil cause leaves in place the cause of an earlier failure, if there is one.
func (w *nodeWatch) setUnknown(cause error) {
	w.mu.Lock()
	wasKnown := w.known
	newCause := cause != nil && (w.cause == nil || w.cause.Error() != cause.Error())
	w.store = nil
	w.known = false
	if newCause {
		w.cause = cause
	}
	w.mu.Unlock()

	if newCause {
		w.pool.logger.Error(cause, "Cannot watch the cluster's Nodes, and will keep trying", "cluster", w.entry.key.String())
	}
	if wasKnown || newCause {
		w.notify(NodeChange{Cluster: w.entry.key})
	}
}

// listAndWatch always ends in an error, which is safe to show. It also returns
// how long the Nodes were known, which is 0 if the list failed.
func (w *nodeWatch) listAndWatch(ctx context.Context, store *nodeStore) (watched time.Duration, err error) {
	w.mu.Lock()
	w.store = store
	w.mu.Unlock()

	version, err := listNodes(ctx, store)
	if err != nil {
		return 0, fmt.Errorf("listing Nodes: %w", newRequestError(err))
	}
	store.finishList()
	w.setKnown()

	started := time.Now()
	for err == nil {
		version, err = w.watchNodes(ctx, store, version)
	}
	return time.Since(started), fmt.Errorf("watching Nodes: %w", newRequestError(err))
}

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

// watchNodes makes one watch request. If the server ends it at the time that was
// asked for, it returns the resourceVersion to resume from.
func (w *nodeWatch) watchNodes(ctx context.Context, store *nodeStore, version string) (string, error) {
	started := time.Now()
	timeout := wait.Jitter(minWatchTimeout, 1)
	ctx, cancel := context.WithTimeout(ctx, timeout+requestTimeout)
	defer cancel()
	events, err := store.nodeClient.Source(metav1.NamespaceNone, "", "").WatchWithContext(ctx, metav1.ListOptions{
		ResourceVersion:     version,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(timeout.Seconds())),
	})
	if err != nil {
		return "", err
	}
	defer events.Stop()

	for event := range events.ResultChan() {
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

	endedEarly := time.Since(started) < timeout-time.Second
	if endedEarly || ctx.Err() != nil {
		return "", errWatchCutOff
	}
	return version, nil
}
