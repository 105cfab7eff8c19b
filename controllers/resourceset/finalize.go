package resourceset

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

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
	if idle := w.catalog.withdraw(kube.KeyOf(set)); !idle {
		return false, queue.Done(), nil
	}
	if keepsSources(set) {
		if err := w.spareSources(ctx, set); err != nil {
			return false, queue.Done(), err
		}
	}
	remaining := w.bindingsBySet(set.Namespace, set.Name)
	if len(remaining) == 0 {
		// The cache may lack an entry whose write lost its reply. Left behind, it
		// would make a later set of this name skip its work.
		if err := w.bindings.Refresh(ctx, set.Namespace, nil); err != nil {
			return false, queue.Done(), err
		}
		remaining = w.bindingsBySet(set.Namespace, set.Name)
	}
	if len(remaining) == 0 {
		return true, queue.Done(), nil
	}

	var paused []string
	for _, binding := range remaining {
		if whyHeld(w.config.Clusters.Get(kube.KeyOf(binding)), binding) != "" {
			paused = append(paused, binding.Name)
		}
	}
	return false, queue.After(pausedRecheck), w.reportPausedClusters(ctx, request, paused)
}

func (w *Worker) reportPausedClusters(ctx context.Context, request *setRequest, names []string) error {
	if len(names) == 0 {
		return nil
	}
	const mostNames = 10
	slices.Sort(names)
	message := "Waiting for paused Clusters: " + strings.Join(names[:min(len(names), mostNames)], ", ")
	if len(names) > mostNames {
		message += fmt.Sprintf(" and %d more", len(names)-mostNames)
	}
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
