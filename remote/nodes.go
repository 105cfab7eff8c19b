package remote

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// Nodes is a simpler way into a Pool's [NodeCache], for forks. Its views are copies, and
// its wake-ups do not name the Node. tether's own workers use [Pool.Nodes] and
// [ClusterNodes] instead, which suit large clusters better.
type Nodes struct {
	cache *NodeCache

	mu    sync.Mutex
	users map[kube.Key]sets.Set[string]
}

// NewNodes returns Nodes that call wake when View may answer differently for a
// Cluster that has one of their users.
func NewNodes(pool *Pool, wake func(cluster kube.Key)) *Nodes {
	n := &Nodes{cache: pool.Nodes(), users: map[kube.Key]sets.Set[string]{}}
	n.cache.Subscribe(func(change NodeChange) {
		if n.hasUsers(change.Cluster) {
			wake(change.Cluster)
		}
	})
	return n
}

// View is [NodeCache.View], with a copy of all Nodes. A user's name needs to be
// unique only among the users of n.
func (n *Nodes) View(ctx context.Context, cluster *clusterv1.Cluster, user string) (*NodeView, error) {
	n.addUser(kube.KeyOf(cluster), user)
	nodes, err := n.cache.View(ctx, cluster, n.uniqueName(user))
	if err != nil {
		return nil, err
	}
	view := &NodeView{ByName: map[string]*corev1.Node{}, nodes: nodes}
	for _, node := range nodes.List() {
		view.ByName[node.Name] = node
	}
	return view, nil
}

// Leave ends a user's interest in a cluster.
func (n *Nodes) Leave(cluster kube.Key, user string) {
	n.removeUser(cluster, user)
	n.cache.Leave(cluster, n.uniqueName(user))
}

// Stop is Leave for all users.
func (n *Nodes) Stop() {
	n.mu.Lock()
	all := n.users
	n.users = map[kube.Key]sets.Set[string]{}
	n.mu.Unlock()

	for cluster, users := range all {
		for user := range users {
			n.cache.Leave(cluster, n.uniqueName(user))
		}
	}
}

func (n *Nodes) uniqueName(user string) string { return fmt.Sprintf("%p/%s", n, user) }

func (n *Nodes) hasUsers(cluster kube.Key) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.users[cluster].Len() > 0
}

func (n *Nodes) addUser(cluster kube.Key, user string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.users[cluster] == nil {
		n.users[cluster] = sets.New[string]()
	}
	n.users[cluster].Insert(user)
}

func (n *Nodes) removeUser(cluster kube.Key, user string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.users[cluster].Delete(user)
	if n.users[cluster].Len() == 0 {
		delete(n.users, cluster)
	}
}

// A NodeView is a cluster's Nodes at one moment. They are shared and trimmed, as
// those of [ClusterNodes] are.
type NodeView struct {
	// ByName must not be changed.
	ByName map[string]*corev1.Node
	nodes  *ClusterNodes
}

// Patch is [ClusterNodes.Patch].
func (v *NodeView) Patch(ctx context.Context, before, after *corev1.Node) error {
	return v.nodes.Patch(ctx, before, after)
}

// Delete is [ClusterNodes.Delete].
func (v *NodeView) Delete(ctx context.Context, node *corev1.Node) error {
	return v.nodes.Delete(ctx, node)
}
