package machinepool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

const maxConcurrentNodeWrites = 10

// nodeAccess is the result of asking for a workload cluster's Nodes.
type nodeAccess struct {
	// view is nil if the Nodes are not known, or not needed.
	view *remote.ClusterNodes
	// notNeeded is true if the pool lists no instance and refers to no Node.
	notNeeded bool
	// failure says why the Nodes are not known. It is empty until an attempt to watch them has failed.
	failure string
}

func (a nodeAccess) known() bool {
	return a.view != nil || a.notNeeded
}

// connecting reports whether the Nodes are not known yet, although nothing has failed.
func (a nodeAccess) connecting() bool {
	return !a.known() && a.failure == ""
}

// outcome needs no timer: the Node cache, or an event of the Cluster, wakes a pool whose Nodes are not known.
func (a nodeAccess) outcome() queue.Outcome {
	if a.known() {
		return queue.Done()
	}
	return queue.Parked()
}

// nodeCacheUser is a pool's name among the users of a cluster's Node watch.
func nodeCacheUser(poolName string) string {
	return "MachinePool/" + poolName
}

// accessNodes starts the watch of the cluster's Nodes if the pool needs it. It
// never waits, and another worker's use of the connection cannot make it fail.
func (r *reconciler) accessNodes(ctx context.Context) nodeAccess {
	pool := r.pool()
	cluster := r.request.Cluster
	if len(pool.Spec.ProviderIDList) == 0 && len(pool.Status.NodeRefs) == 0 {
		return nodeAccess{notNeeded: true}
	}
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return nodeAccess{failure: fmt.Sprintf("Waiting for the infrastructure of Cluster %s to be provisioned before watching its Nodes", cluster.Name)}
	}
	view, err := r.worker.nodes.View(ctx, cluster, nodeCacheUser(pool.Name))
	if notConnected, ok := errors.AsType[*remote.NotConnectedError](err); ok && notConnected.Cause != nil {
		return nodeAccess{failure: fmt.Sprintf("Cannot watch the Nodes of Cluster %s: %v. Check the cluster's API server and the Secret %[1]s-kubeconfig", cluster.Name, notConnected.Cause)}
	}
	return nodeAccess{view: view}
}

func (r *reconciler) matchNodes(view *remote.ClusterNodes) *poolNodes {
	clusterPools := r.worker.poolsByCluster(r.pool().Namespace, r.pool().Spec.ClusterName)
	return matchNodes(r.pool(), view, clusterPools, r.request.Now)
}

// reconcileNodes initializes the pool's current Nodes and deletes its obsolete
// ones. It returns the Nodes that remain, even with an error, or nil if they are not known.
func (r *reconciler) reconcileNodes(ctx context.Context, infra resolvedRef, access nodeAccess) (*poolNodes, error) {
	// An empty list is taken to mean "no instances" only if the pool is scaled to zero.
	notListedYet := len(r.pool().Spec.ProviderIDList) == 0 && desiredReplicas(r.pool()) != 0
	if !access.known() || notListedYet {
		return nil, nil
	}
	if access.notNeeded {
		return &poolNodes{}, nil
	}
	view := access.view
	nodes := r.matchNodes(view)

	uninitialized := slices.DeleteFunc(slices.Clone(nodes.current), func(node *corev1.Node) bool {
		desired := desiredNode(node, r.pool())
		return maps.Equal(node.Annotations, desired.Annotations) && len(node.Spec.Taints) == len(desired.Spec.Taints)
	})
	err := r.writeNodes(ctx, "patch", uninitialized, func(ctx context.Context, node *corev1.Node) error {
		return view.Patch(ctx, node, desiredNode(node, r.pool()))
	})
	if err != nil || len(nodes.obsolete) == 0 || !infra.copyable() {
		return nodes, err
	}

	// The provider may have listed an instance again since the cache last saw its list.
	live, err := r.resolve(ctx, infra.ref, fromServer)
	if err != nil {
		return nodes, err
	}
	if !live.ready() || !slices.Equal(live.object.Spec.ProviderIDList, infra.object.Spec.ProviderIDList) {
		return nodes, guard.ErrStaleCache
	}
	if err := r.deleteNodes(ctx, view, nodes.obsolete); err != nil {
		return nodes, err
	}
	nodes.obsolete = nil
	return nodes, nil
}

// desiredNode returns a copy of a Node with the annotations that name its pool,
// and without the taint that keeps Pods off a new Node.
func desiredNode(node *corev1.Node, pool *clusterv1.MachinePool) *corev1.Node {
	node = node.DeepCopy()
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.ClusterNameAnnotation, pool.Spec.ClusterName)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.ClusterNamespaceAnnotation, pool.Namespace)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.OwnerKindAnnotation, kube.MachinePools.Kind.Kind)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterv1.OwnerNameAnnotation, pool.Name)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.MatchTaint(&clusterv1.NodeUninitializedTaint)
	})
	return node
}

// deleteNodes first checks with the server that the pool has not been changed or paused meanwhile.
func (r *reconciler) deleteNodes(ctx context.Context, view *remote.ClusterNodes, nodes []*corev1.Node) error {
	if len(nodes) == 0 {
		return nil
	}
	if err := r.request.Confirm(ctx); err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	return r.writeNodes(ctx, "delete", nodes, func(ctx context.Context, node *corev1.Node) error {
		logger.Info("Deleting a Node whose instance has left the pool", "node", node.Name, "providerID", node.Spec.ProviderID)
		return view.Delete(ctx, node)
	})
}

// writeNodes calls write for several Nodes at a time, and returns the first error. verb is for its message.
func (r *reconciler) writeNodes(ctx context.Context, verb string, nodes []*corev1.Node, write func(context.Context, *corev1.Node) error) error {
	if len(nodes) == 0 {
		return nil
	}
	var err error
	queue.Wait(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var group errgroup.Group
		group.SetLimit(maxConcurrentNodeWrites)
		for _, node := range nodes {
			group.Go(func() error {
				err := write(ctx, node)
				if remote.Broken(err) {
					cancel(err) // Each of the remaining writes would wait for its own timeout.
				}
				return err
			})
		}
		err = group.Wait()
	})
	switch {
	case err == nil || kube.LostRace(err):
		return err
	case apierrors.IsNotFound(err):
		return guard.ErrStaleCache
	}
	err = fmt.Errorf("cannot %s a Node of Cluster %s: %s", verb, r.pool().Spec.ClusterName, remote.Explain(err))
	r.event(corev1.EventTypeWarning, "FailedSetNodeRef", err.Error())
	return err
}
