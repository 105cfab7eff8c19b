package guard

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// A ClusterOwner adds owner references to a cached Cluster, during one reconcile.
type ClusterOwner struct {
	API       *kube.API
	Cluster   *clusterv1.Cluster
	confirmed bool
}

// Own makes the Cluster an owner of child, in memory.
//
// If the cached Cluster has since been deleted or replaced, the garbage collector
// deletes a child that refers to it. So where that would do harm, because child has
// Machines or refers to another UID of the Cluster, the UID is first read from the
// server. A new, empty child is spared that request.
func (o *ClusterOwner) Own(ctx context.Context, child metav1.Object, hasMachines bool) error {
	owner := ownerref.Of(o.Cluster, kube.Clusters.Kind)
	existing, hasReference := ownerref.Find(child, owner)
	if existing.UID != owner.UID && (hasReference || hasMachines) {
		if err := o.confirm(ctx); err != nil {
			return err
		}
	}
	_, err := ownerref.SetOwner(child, owner)
	return err
}

func (o *ClusterOwner) confirm(ctx context.Context) error {
	if o.confirmed {
		return nil
	}
	live, err := kube.NewClient(o.API, kube.Clusters.Metadata()).Get(ctx, kube.KeyOf(o.Cluster))
	if err != nil {
		return err
	}
	if live == nil || live.UID != o.Cluster.UID {
		return ErrStaleCache
	}
	o.confirmed = true
	return nil
}
