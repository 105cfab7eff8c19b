package resourceset

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/revision"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// advanceRollout takes a rollout one step on. It stores the step on the set before any
// pass can act on it. If that fails, the passes go by what is stored.
func (w *Worker) advanceRollout(ctx context.Context, request *setRequest, set *registry.Set) error {
	stored := set.StoredRollout(request.Object())
	// "tether rollout retry" may have changed it, and what the clusters said before is then void.
	w.followRollout(set, stored)

	switch {
	case stored == nil:
		return w.storeRollout(ctx, request, set, nil)
	case !mayAdvance(request.Object(), set):
		return nil
	}
	next, err := w.nextRollout(ctx, request.Object(), set, *stored)
	if err == nil {
		err = w.storeRollout(ctx, request, set, &next)
	}
	if err != nil {
		return err
	}
	w.followRollout(set, &next)
	if after, needed := next.NextStep(set.Options.Waves, time.Now()); needed {
		w.setQueue.AddAfter(set.Key(), queue.Bulk, after)
	}
	return nil
}

func (w *Worker) nextRollout(ctx context.Context, object *addonsv1.ClusterResourceSet, set *registry.Set, state rollout.State) (_ rollout.State, err error) {
	if !metav1.HasAnnotation(object.ObjectMeta, rollout.StateAnnotation) {
		if state.LastGood, err = w.revisions.StoredRevision(ctx, set.Key()); err != nil {
			return state, err
		}
	}
	if !state.Done || state.Untested {
		state = state.Advance(set.Revision, w.rolloutClusters(set), set.Options.Waves, metav1.Now().Rfc3339Copy())
	}
	if state.Untested && isDeliveredSomewhere(set.Fleet.Summary()) {
		state.LastGood = set.Revision
	}
	return state, nil
}

func mayAdvance(object *addonsv1.ClusterResourceSet, set *registry.Set) bool {
	value, isStored := object.Annotations[rollout.StateAnnotation]
	_, parseErr := rollout.Parse(value)
	if set.Options.BadWaves || isStored && parseErr != nil {
		return false // A person has to mend the annotation.
	}
	// A source that is briefly missing is no edit, and must not clear a halt.
	return !set.HasProblems()
}

// isDeliveredSomewhere is when a revision that needed no waves, such as a new set's first, has completed.
// Until every cluster has been looked at, one may turn out to have another revision.
func isDeliveredSomewhere(summary fleet.Summary) bool {
	return summary.Counts[fleet.Applied] > 0 && summary.Counts[fleet.Unchecked]+summary.Counts[fleet.Delivering] == 0
}

// storeRollout removes the annotation if state is nil.
func (w *Worker) storeRollout(ctx context.Context, request *setRequest, set *registry.Set, state *rollout.State) error {
	var value string
	if state != nil {
		value = state.String()
	}
	if request.Object().Annotations[rollout.StateAnnotation] == value {
		return nil
	}
	err := request.Edit(ctx, func(updated *addonsv1.ClusterResourceSet) { setAnnotation(updated, rollout.StateAnnotation, value) })
	if err != nil || state == nil || state.Wave == 0 || state.Halted() || state.Rechecking || state.SameStep(*set.Rollout.Load()) {
		return err
	}
	policy := set.Options.Waves
	reason, message := "WaveReleased", fmt.Sprintf("Wave %d of revision %s is released", state.Wave, state.Revision)
	if state.Soaking {
		reason, message = "StagePassed", fmt.Sprintf("Revision %s has passed its waves", state.Revision)
	}
	if len(policy.Stages) > 0 {
		message += " in " + policy.DescribeStage(state.Stage())
	}
	w.event(request.Object(), corev1.EventTypeNormal, reason, message)
	return nil
}

// rolloutClusters returns a set's Clusters in order of rank.
func (w *Worker) rolloutClusters(set *registry.Set) (clusters []rollout.Cluster) {
	for _, cluster := range w.selectedBy(set.Set) {
		b := w.bindings.of(kube.KeyOf(cluster))
		name, seen := set.ClusterName(kube.KeyOf(cluster)), set.SeenFrom(cluster.Namespace)
		clusters = append(clusters, rollout.Cluster{
			Name:    name,
			Rank:    set.RankOf(cluster),
			Behind:  b.HasOtherRevision(seen),
			Unseen:  !b.HasHistory(seen.Name()),
			GotEdit: b.Note(seen.Name()).Sent.Revision == set.Revision && !b.Note(seen.Name()).Sent.First,
			Paused:  b.PausedReason(cluster) != "",
			Health:  set.Fleet.Health(name),
		})
	}
	rollout.SortByRank(clusters)
	return clusters
}

// followRollout has the passes go by a state, and enqueues the clusters for which that changes something.
func (w *Worker) followRollout(set *registry.Set, state *rollout.State) {
	last, next := set.SetRollout(state), ptr.Deref(state, rollout.State{Done: true})
	if last == nil || last.SameStep(next) {
		return
	}
	for _, cluster := range w.selectedBy(set.Set) {
		rank := set.RankOf(cluster)
		if last.Halt != next.Halt || next.InWave(rank) || last.Released(rank) != next.Released(rank) {
			w.preempt(kube.KeyOf(cluster))
			w.clusterQueue.Add(kube.KeyOf(cluster), queue.Bulk)
		}
	}
}

// keepLastGood stores the set's revision once it has completed, and loads it again after an edit.
func (w *Worker) keepLastGood(ctx context.Context, set *registry.Set) (err error) {
	var kept *revision.Status
	switch state := set.Rollout.Load(); {
	case state == nil:
		err = w.revisions.Drop(ctx, set.Set)
	case state.LastGood != "":
		kept, err = w.revisions.Keep(ctx, set.ResolvedSet, state.LastGood, set.Kept.Load())
	}
	before, wasUnread := set.LastGood(), set.LastGoodIsUnread()
	set.Kept.Store(kept)
	if (before != set.LastGood() || wasUnread != set.LastGoodIsUnread()) && w.registry.Get(set.Key()) == set {
		w.enqueueSelected(set.Set)
	}
	return err
}
