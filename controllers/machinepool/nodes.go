package machinepool

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

const nodeWritesAtOnce = 10

// view returns nil if the cluster's Nodes are not known, and notes why if that is a fault.
func (p *pass) view(ctx context.Context, f *findings) (*remote.NodeView, queue.Outcome) {
	if len(p.pool.Spec.ProviderIDList)+len(p.pool.Status.NodeRefs) == 0 {
		return &remote.NodeView{}, queue.Done() // No Node could be this pool's.
	}
	if !ptr.Deref(p.cluster.Status.Initialization.InfrastructureProvisioned, false) {
		f.disconnected = "The Cluster's infrastructure is not provisioned"
		return nil, queue.Parked()
	}
	view, err := p.nodes.View(ctx, p.cluster, p.pool.Name)
	if errors.Is(err, remote.ErrBusy) {
		return nil, queue.Busy()
	} else if cause := errors.Unwrap(err); cause != nil {
		f.disconnected = "Cannot see the Nodes: " + cause.Error()
	}
	if err != nil {
		return nil, queue.Parked()
	}
	return view, queue.Done()
}

// keepNodes enlists the pool's Nodes and deletes those that it has retired.
func (p *pass) keepNodes(ctx context.Context, f *findings, view *remote.NodeView) error {
	// An empty list says that there are no instances only if none are wanted.
	if view == nil || len(p.pool.Spec.ProviderIDList) == 0 && ptr.Deref(p.pool.Spec.Replicas, 1) != 0 {
		return nil
	}
	f.census = takeCensus(p.pool, view.ByName, p.poolsByCluster(p.pool.Namespace, p.pool.Spec.ClusterName), p.now)
	var writes []func(context.Context) error
	for _, node := range f.census.members {
		if after := enlisted(node, p.pool); !maps.Equal(node.Annotations, after.Annotations) || len(node.Spec.Taints) != len(after.Spec.Taints) {
			writes = append(writes, func(ctx context.Context) error { return view.Patch(ctx, node, after) })
		}
	}
	if err := p.writeNodes(ctx, writes); err != nil {
		return err
	}
	if len(f.census.retired) == 0 || !f.infra.ready() {
		return nil
	}

	// The list may have regained an instance since the cache saw it.
	live, err := p.read(ctx, f.infra.ref, true)
	if err != nil {
		return err
	} else if !live.ready() || !slices.Equal(live.object.Spec.ProviderIDList, f.infra.object.Spec.ProviderIDList) {
		return guard.ErrOvertaken
	}
	return p.deleteRetired(ctx, f.census, view)
}

func (p *pass) deleteRetired(ctx context.Context, c *census, view *remote.NodeView) error {
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	var writes []func(context.Context) error
	for _, node := range c.retired {
		klog.FromContext(ctx).Info("Deleting a Node whose instance has left the pool", "node", node.Name)
		writes = append(writes, func(ctx context.Context) error { return view.Delete(ctx, node) })
	}
	err := p.writeNodes(ctx, writes)
	if err == nil {
		c.retired = nil
	}
	return err
}

func (p *pass) writeNodes(ctx context.Context, writes []func(context.Context) error) (err error) {
	if len(writes) == 0 {
		return nil
	}
	queue.Wait(ctx, func(ctx context.Context) {
		var group errgroup.Group
		group.SetLimit(nodeWritesAtOnce)
		ctx, abandon := context.WithCancelCause(ctx)
		defer abandon(nil)
		for _, write := range writes {
			group.Go(func() error {
				err := write(ctx)
				if remote.Broken(err) {
					abandon(err)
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
		return guard.ErrOvertaken
	}
	err = errors.New("writing a Node: " + remote.Explain(err))
	p.event(corev1.EventTypeWarning, "FailedSetNodeRef", err.Error())
	return err
}
