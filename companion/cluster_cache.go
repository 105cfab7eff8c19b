package main

import (
	"context"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// lateSubscribing subscribes a controller to stock's cluster cache only when that controller starts.
//
// The cache sends each subscriber its events over a channel with no buffer, while it holds a lock.
// A controller that waits for tether reads none, and so would stop the probes of every workload cluster.
type lateSubscribing struct{ clustercache.ClusterCache }

func (c lateSubscribing) GetClusterSource(controller string, toRequests func(context.Context, client.Object) []ctrl.Request, options ...clustercache.GetClusterSourceOption) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		return c.ClusterCache.GetClusterSource(controller, toRequests, options...).Start(ctx, queue)
	})
}
