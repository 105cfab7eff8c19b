package remote

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// Nodes keeps one watch of the Nodes of each workload cluster that has a user.
type Nodes struct {
	pool *Pool
	wake func(cluster kube.Key)

	mu       sync.Mutex
	clusters map[kube.Key]*watched
}

// watched is the state of one cluster, which outlasts a failed watch.
type watched struct {
	uid   types.UID
	users sets.Set[string]
	// watch is nil between attempts.
	watch    *nodeWatch
	failures int
	lastErr  error
	retryAt  time.Time
}

// NewNodes returns Nodes that call wake when View may answer differently for a
// Cluster. The pool's subscribers hear of the rest.
func NewNodes(pool *Pool, wake func(cluster kube.Key)) *Nodes {
	return &Nodes{pool: pool, wake: wake, clusters: map[kube.Key]*watched{}}
}

// View returns a cluster's Nodes, [ErrBusy] or a [NotConnectedError]. It never
// waits, and gives no view of a watch that is unsynced or cut off. The watch
// runs until each user has called Leave.
func (n *Nodes) View(ctx context.Context, cluster *clusterv1.Cluster, user string) (*NodeView, error) {
	key := kube.KeyOf(cluster)
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.clusters[key]
	if c == nil || c.uid != cluster.UID {
		n.drop(key)
		c = &watched{uid: cluster.UID, users: sets.New[string]()}
		n.clusters[key] = c
	}
	c.users.Insert(user)

	if c.watch == nil && !time.Now().Before(c.retryAt) {
		connection, err := n.pool.Acquire(ctx, cluster)
		if err != nil {
			return nil, err
		}
		c.watch = startNodeWatch(connection, func() { n.wake(key) }, func(w *nodeWatch, err error) { n.ended(key, w, err) })
	}
	if c.watch != nil {
		if view := c.watch.view(); view != nil {
			return view, nil
		}
	}
	return nil, &NotConnectedError{Cause: c.lastErr}
}

func (n *Nodes) ended(key kube.Key, w *nodeWatch, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.clusters[key]
	if c == nil || c.watch != w {
		return
	}
	// The end of a watch that lasted is no news until the next attempt fails too.
	if c.watch = nil; err == nil || time.Since(w.started) > maxRedial {
		c.failures, c.lastErr = 0, nil
	} else {
		c.failures, c.lastErr = c.failures+1, errors.New("watching Nodes: "+Explain(err))
		n.wake(key)
	}
	delay := redialDelay(c.failures)
	c.retryAt = time.Now().Add(delay)
	time.AfterFunc(delay, func() { n.wake(key) })
}

// Leave ends a user's interest in a cluster.
func (n *Nodes) Leave(cluster kube.Key, user string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if c := n.clusters[cluster]; c != nil && c.users.Delete(user).Len() == 0 {
		n.drop(cluster)
	}
}

// Stop ends every watch.
func (n *Nodes) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for key := range n.clusters {
		n.drop(key)
	}
}

func (n *Nodes) drop(key kube.Key) {
	if c := n.clusters[key]; c != nil && c.watch != nil {
		c.watch.stop()
	}
	delete(n.clusters, key)
}

// A NodeView is a cluster's Nodes at one moment. They are shared and trimmed: see trimNode.
type NodeView struct {
	// ByName must not be changed.
	ByName map[string]*corev1.Node
	watch  *nodeWatch
}

func (w *nodeWatch) view() *NodeView {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes == nil || w.connection.Retired() {
		return nil
	}
	return &NodeView{ByName: maps.Clone(w.nodes), watch: w}
}

// Patch sends the difference, unless the Node has changed since the view.
func (v *NodeView) Patch(ctx context.Context, before, after *corev1.Node) error {
	written, err := v.watch.client.Patch(ctx, before, after)
	if err == nil && written != before {
		v.watch.replace(written)
	}
	return err
}

// Delete removes a Node, unless the cluster holds another UID or version of it.
func (v *NodeView) Delete(ctx context.Context, node *corev1.Node) error {
	return v.watch.client.Delete(ctx, node, metav1.DeletePropagationBackground)
}
