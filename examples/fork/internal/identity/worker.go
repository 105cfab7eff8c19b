// Package identity is an example worker. It records on each Cluster the UID of the
// workload cluster's kube-system namespace, which identifies that cluster for life.
package identity

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

const annotation = "example.com/identity"

type identityWorker struct {
	clusters    *kube.Store[*clusterv1.Cluster]
	connections *remote.Pool
	queue       *queue.Queue[kube.Key]
	syncPeriod  time.Duration
}

func newWorker(env worker.Environment, concurrency int) *identityWorker {
	w := &identityWorker{
		// All workers share this store. Each names the fields that it reads.
		clusters: kube.Shared(env.API, kube.Clusters, func(kept, whole *clusterv1.Cluster) {
			kube.KeepMetadata(kept, whole)
			kept.Spec.Paused = whole.Spec.Paused
		}),
		connections: env.Connections(),
		syncPeriod:  env.SyncPeriod,
	}

	hooks := &lifecycle.Hooks[*clusterv1.Cluster]{
		Kind:  kube.Clusters.Kind.Kind,
		Store: w.clusters,
		Mode:  env.Mode,
		// Stock runs Clusters. This worker only adds to them, so it needs no
		// hand-over, and writes no finalizer or condition.
		Auxiliary: true,
		// The lifecycle does not call Run while this Cluster has spec.paused.
		Cluster: func(cluster *clusterv1.Cluster) *clusterv1.Cluster { return cluster },
		Run:     w.recordIdentity,
	}
	config := queue.Config{Name: "identity", Concurrency: concurrency, Metrics: env.QueueMetrics}
	w.queue = queue.New(config, func(ctx context.Context, key kube.Key) (queue.Outcome, error) {
		return lifecycle.Reconcile(ctx, hooks, key)
	})

	w.clusters.OnChange(func(change kube.Change[*clusterv1.Cluster]) { w.queue.Add(change.Key, queue.Bulk) })
	w.connections.Subscribe(w.queue.Add)
	return w
}

// Run implements worker.Runner.
func (w *identityWorker) Run(ctx context.Context) {
	go w.queue.Resync(ctx, w.syncPeriod, w.clusters.Keys)
	w.queue.Run(ctx)
}

// recordIdentity is called for a Cluster that is neither paused nor being deleted.
func (w *identityWorker) recordIdentity(ctx context.Context, request *lifecycle.Request[*clusterv1.Cluster]) (queue.Outcome, error) {
	cluster := request.Object()
	if cluster.Annotations[annotation] != "" {
		return queue.Done(), nil
	}

	// Acquire never waits for the workload cluster.
	connection, err := w.connections.Acquire(ctx, cluster)
	if errors.Is(err, remote.ErrBusy) {
		return queue.Busy(), nil
	}
	if err != nil {
		return queue.Parked(), nil // The pool dials in the background, and then requeues the Cluster.
	}
	defer connection.Release()
	if connection.Identity == "" {
		return queue.Done(), nil // The cluster does not tell it. The next resync asks again.
	}

	// The patch fails if the Cluster has changed, so a pause that the cache has not
	// seen yet is respected too. The lifecycle turns that conflict into a requeue.
	err = request.Edit(ctx, func(cluster *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, annotation, string(connection.Identity))
	})
	return queue.Done(), err
}
