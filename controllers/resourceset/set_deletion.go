package resourceset

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	pausedClustersReason = "WaitingForPausedClusters"
	// pausedRecheck only keeps the names current. Unpausing wakes the set at once.
	pausedRecheck = 5 * time.Second
)

// finalize lets a deleting set go once no binding has an entry for it. The
// entries are removed by each Cluster's own pass.
func (w *Worker) finalize(ctx context.Context, request *setRequest) (finished bool, outcome queue.Outcome, err error) {
	set := request.Object()
	if idle := w.registry.Withdraw(kube.KeyOf(set)); !idle {
		return false, queue.Done(), nil
	}
	if handover.KeepsSources(set) {
		if err := w.keepSources(ctx, set); err != nil {
			return false, queue.Done(), err
		}
	}
	remaining := w.bindings.naming(kube.KeyOf(set))
	if len(remaining) == 0 {
		// The cache may lack an entry whose write lost its reply. Left behind, it
		// would make a later set of this name skip its work.
		if err := w.confirmBindings(ctx, set); err != nil {
			return false, queue.Done(), err
		}
		remaining = w.bindings.naming(kube.KeyOf(set))
	}
	if len(remaining) == 0 {
		return true, queue.Done(), nil
	}

	var paused []string
	for _, object := range remaining {
		cluster := binding.ClusterKey(kube.KeyOf(object))
		if w.bindings.of(cluster).PausedReason(w.config.Clusters.Get(cluster)) != "" {
			paused = append(paused, desired.NameIn(set.Namespace, cluster))
		}
	}
	return false, queue.After(pausedRecheck), w.reportPausedClusters(ctx, request, paused)
}

// confirmBindings reads the bindings that may have an entry for a set which the cache does not show.
func (w *Worker) confirmBindings(ctx context.Context, set *addonsv1.ClusterResourceSet) error {
	// The set may have selected these Clusters when they were written.
	if err := w.bindings.confirmFor(ctx, kube.KeyOf(set)); err != nil {
		return err
	}
	return w.refreshBindings(ctx, set)
}

func (w *Worker) reportPausedClusters(ctx context.Context, request *setRequest, names []string) error {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	message := "Waiting for paused Clusters: " + problem.List(names)
	changed := false
	err := request.EditStatus(ctx, func(set *addonsv1.ClusterResourceSet) {
		changed = meta.SetStatusCondition(&set.Status.Conditions, metav1.Condition{
			Type: clusterv1.DeletingCondition, Status: metav1.ConditionTrue,
			Reason: pausedClustersReason, Message: message, ObservedGeneration: set.Generation,
		})
	})
	if changed && err == nil {
		w.event(request.Object(), corev1.EventTypeWarning, pausedClustersReason, message)
	}
	return err
}
