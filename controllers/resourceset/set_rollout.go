package resourceset

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// advanceRollout takes a rollout one step on. It stores the step on the set before any
// pass can act on it. If that fails, the passes go by what is stored.
func (w *Worker) advanceRollout(ctx context.Context, request *setRequest, set *registry.Set) error {
	stored := set.StoredRollout(request.Object())
	next := stored
	if mayAdvance(request.Object(), set, stored) {
		next = new(stored.Advance(set.Revision, w.rolloutClusters(set), set.Options.WavePercent, metav1.Now().Rfc3339Copy()))
	}
	var err error
	if next == nil || next != stored {
		err = w.storeRollout(ctx, request, next)
	}
	if err != nil {
		next = stored
	}

	if last := set.Rollout.Swap(next); last != nil {
		w.enqueueWave(set, *last, ptr.Deref(next, rollout.State{Done: true}))
	}
	if next != nil && next.Wave > 1 && !next.Proven {
		w.setQueue.AddAfter(set.Key(), queue.Bulk, rollout.RestartDelay)
	}
	return err
}

func mayAdvance(object *addonsv1.ClusterResourceSet, set *registry.Set, stored *rollout.State) bool {
	value, isStored := object.Annotations[rollout.StateAnnotation]
	_, parseErr := rollout.Parse(value)
	switch {
	case stored == nil, stored.Done && !stored.Untested:
		return false
	case set.Options.WavePercent == 0, isStored && parseErr != nil:
		return false // A person has to mend the annotation.
	}
	// A source that is briefly missing is no edit, and must not clear a halt.
	return !set.HasProblems()
}

// storeRollout removes the annotation if state is nil.
func (w *Worker) storeRollout(ctx context.Context, request *setRequest, state *rollout.State) error {
	var value string
	if state != nil {
		value = state.String()
	}
	if request.Object().Annotations[rollout.StateAnnotation] == value {
		return nil
	}
	err := request.Edit(ctx, func(set *addonsv1.ClusterResourceSet) {
		delete(set.Annotations, rollout.StateAnnotation)
		if state != nil {
			metav1.SetMetaDataAnnotation(&set.ObjectMeta, rollout.StateAnnotation, value)
		}
	})
	if err == nil && state != nil && state.Wave > 0 && !state.Halted() {
		w.event(request.Object(), corev1.EventTypeNormal, "WaveReleased", fmt.Sprintf("Wave %d of revision %s is released", state.Wave, state.Revision))
	}
	return err
}

// rolloutClusters returns a set's Clusters in order of rank.
func (w *Worker) rolloutClusters(set *registry.Set) (clusters []rollout.Cluster) {
	for _, cluster := range w.selectedBy(set.Set) {
		b := w.bindings.of(kube.KeyOf(cluster))
		name, seen := set.ClusterName(kube.KeyOf(cluster)), set.SeenFrom(cluster.Namespace)
		clusters = append(clusters, rollout.Cluster{
			Name:   name,
			Rank:   rollout.RankOf(name),
			Behind: b.HasOtherRevision(seen),
			Unseen: !b.HasHistory(seen.Name()),
			Paused: b.PausedReason(cluster) != "",
			Health: set.Fleet.Health(name),
		})
	}
	rollout.SortByRank(clusters)
	return clusters
}

// enqueueWave enqueues the clusters for which a step has changed something.
func (w *Worker) enqueueWave(set *registry.Set, last, next rollout.State) {
	sameWave := last.Wave == next.Wave && last.Through == next.Through && last.Done == next.Done && last.Untested == next.Untested
	if sameWave && last.Halt == next.Halt {
		return
	}
	set.Fleet.ClearHealth()
	for _, cluster := range w.selectedBy(set.Set) {
		rank := rollout.RankOf(set.ClusterName(kube.KeyOf(cluster)))
		if last.Halt != next.Halt || next.InWave(rank) || last.Released(rank) != next.Released(rank) {
			w.preempt(kube.KeyOf(cluster))
			w.clusterQueue.Add(kube.KeyOf(cluster), queue.Bulk)
		}
	}
}
