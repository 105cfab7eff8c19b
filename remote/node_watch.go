package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tether/tether/kube"
)

const (
	// nodePage keeps a reply well under maxReplyBytes.
	nodePage = 100
	// maxNodes is four times what Kubernetes supports.
	maxNodes = 20_000
	// watchLife bounds a watch whose connection has died without a sign.
	watchLife = 5 * time.Minute
)

var (
	nodeResource = kube.Resource[*corev1.Node]{
		Kind: corev1.SchemeGroupVersion.WithKind("Node"), Plural: "nodes", ClusterScoped: true,
		Empty: &corev1.Node{}, EmptyList: &corev1.NodeList{},
	}
	errTooManyNodes = fmt.Errorf("there are more than %d", maxNodes)
	errWatchCut     = errors.New("the watch was cut off")
)

// A nodeWatch is one list, and then watches for as long as they can be resumed.
// An informer would hide that it is cut off, and costs far more per cluster.
type nodeWatch struct {
	connection *Connection
	client     *kube.Client[*corev1.Node]
	changed    func()
	stop       context.CancelFunc
	started    time.Time

	mu sync.Mutex
	// nodes is nil until the list is in, and after the end.
	nodes map[string]*corev1.Node
}

// startNodeWatch takes over the hold on the connection. ended gets no error if
// the watch was stopped or the connection replaced.
func startNodeWatch(connection *Connection, changed func(), ended func(*nodeWatch, error)) *nodeWatch {
	ctx, stop := context.WithCancel(connection.life)
	w := &nodeWatch{connection: connection, client: kube.NewClient(connection.api, nodeResource), changed: changed, stop: stop, started: time.Now()}
	go func() {
		defer stop()
		defer connection.Release()
		version, err := w.list(ctx)
		for err == nil {
			version, err = w.follow(ctx, version)
		}
		w.mu.Lock()
		w.nodes = nil
		w.mu.Unlock()
		if ctx.Err() != nil {
			err = nil
		} else if Broken(err) {
			connection.Retire()
		}
		ended(w, err)
	}()
	return w
}

func (w *nodeWatch) list(ctx context.Context) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	nodes := map[string]*corev1.Node{}
	for options := (metav1.ListOptions{Limit: nodePage}); version == "" || options.Continue != ""; {
		reply, err := w.client.Source(metav1.NamespaceNone, "", "").ListWithContext(ctx, options)
		page, ok := reply.(*corev1.NodeList)
		if err != nil || !ok || page.ResourceVersion == "" {
			return "", cmp.Or(err, errors.New("the reply is not a list of Nodes"))
		}
		for i := range page.Items {
			nodes[page.Items[i].Name] = trimNode(&page.Items[i])
		}
		if len(nodes) > maxNodes {
			return "", errTooManyNodes
		}
		version, options.Continue = page.ResourceVersion, page.Continue
	}
	w.mu.Lock()
	w.nodes = nodes
	w.mu.Unlock()
	w.changed()
	return version, nil
}

// follow returns the version to resume from, if the watch ran its course.
func (w *nodeWatch) follow(ctx context.Context, version string) (string, error) {
	life, started := wait.Jitter(watchLife, 1), time.Now()
	ctx, cancel := context.WithTimeout(ctx, life+requestTimeout)
	defer cancel()
	events, err := w.client.Source(metav1.NamespaceNone, "", "").WatchWithContext(ctx, metav1.ListOptions{
		ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(life.Seconds())),
	})
	if err != nil {
		return "", err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		node, ok := event.Object.(*corev1.Node)
		if !ok {
			if status, ok := event.Object.(*metav1.Status); ok {
				return "", &apierrors.StatusError{ErrStatus: *status}
			}
			return "", errWatchCut
		}
		if version = node.ResourceVersion; event.Type != watch.Bookmark && !w.enter(node, event.Type == watch.Deleted) {
			return "", errTooManyNodes
		}
	}
	if ctx.Err() != nil || time.Since(started) < life-time.Second {
		return "", errWatchCut
	}
	return version, nil
}

// enter reports whether the Nodes are still within their limit.
func (w *nodeWatch) enter(node *corev1.Node, deleted bool) bool {
	node = trimNode(node)
	w.mu.Lock()
	old := w.nodes[node.Name]
	switch {
	case deleted:
		delete(w.nodes, node.Name)
	case old == nil || !kube.NewerVersion(old.ResourceVersion, node.ResourceVersion):
		w.nodes[node.Name] = node
	}
	fits := len(w.nodes) <= maxNodes
	w.mu.Unlock()

	// Most events are heartbeats.
	if deleted || old == nil || old.UID != node.UID || !maps.Equal(old.Annotations, node.Annotations) ||
		!equality.Semantic.DeepEqual(old.Spec, node.Spec) || !equality.Semantic.DeepEqual(old.Status, node.Status) {
		w.changed()
	}
	return fits
}

// replace enters the result of a write, unless the watch has passed it.
func (w *nodeWatch) replace(node *corev1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if old := w.nodes[node.Name]; old != nil && kube.NewerVersion(node.ResourceVersion, old.ResourceVersion) {
		w.nodes[node.Name] = trimNode(node)
	}
}

// trimNode keeps Cluster API's annotations, the providerID, the taints, the
// Ready condition and the kubelet's version.
func trimNode(node *corev1.Node) *corev1.Node {
	trimmed := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Annotations: node.Annotations},
		Spec:       corev1.NodeSpec{ProviderID: node.Spec.ProviderID, Taints: node.Spec.Taints},
	}
	maps.DeleteFunc(trimmed.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "cluster.x-k8s.io/") })
	trimmed.Status.NodeInfo.KubeletVersion = node.Status.NodeInfo.KubeletVersion
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			trimmed.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	return trimmed
}
