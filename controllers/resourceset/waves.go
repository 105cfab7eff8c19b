package resourceset

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	// rollingOutCondition is there only while an edit goes out in waves.
	rollingOutCondition = "RollingOut"
	haltedReason        = "Halted"
)

// storedRollout returns the rollout that binds an edition before it has taken a
// step: nil if there is none, and one that releases nobody if the edit is new.
func storedRollout(set *addonsv1.ClusterResourceSet, e *edition) *rollout {
	value, isStored := set.Annotations[rolloutStateAnnotation]
	stored, _ := parseRollout(value) // What does not parse is of no revision.
	// A slip in the share must not take off a brake that is on.
	suspended := metav1.HasAnnotation(set.ObjectMeta, rolloutAnnotation) && e.reconciles() && isStored
	switch {
	case e.wavePercent == 0 && !suspended:
		return nil
	case stored.Revision != e.revision:
		return &rollout{Halt: stored.Halt}
	}
	return &stored
}

// steer takes a rollout one step on. It stores the step on the set before any
// pass can act on it.
func (w *Worker) steer(ctx context.Context, request *setRequest, e *edition) error {
	set := request.Object()
	value, isStored := set.Annotations[rolloutStateAnnotation]
	_, damage := parseRollout(value)
	next := storedRollout(set, e)
	updated := kube.Copy(set)
	switch {
	case next == nil:
		delete(updated.Annotations, rolloutStateAnnotation)
	// A source that is briefly missing is no edit, and must not clear a halt.
	case e.wavePercent > 0 && len(e.faults) == 0 && (!isStored || damage == nil):
		*next = next.advance(e.revision, w.candidates(e), e.wavePercent, metav1.Now().Rfc3339Copy())
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, rolloutStateAnnotation, next.String())
	}
	if updated.Annotations[rolloutStateAnnotation] != value {
		if err := request.Edit(ctx, func(set *addonsv1.ClusterResourceSet) { set.Annotations = updated.Annotations }); err != nil {
			return err
		}
		if next != nil && next.Wave > 0 && !next.halted() {
			w.event(set, corev1.EventTypeNormal, "WaveReleased", fmt.Sprintf("Wave %d of revision %s is released", next.Wave, next.Revision))
		}
	}
	if last := e.rollout.Swap(next); last != nil {
		w.wakeWave(e, *last, ptr.Deref(next, rollout{Done: true}))
	}
	if next != nil && next.Wave > 1 && !next.Proven {
		w.setQueue.AddAfter(kube.KeyOf(set), queue.Bulk, lapPause)
	}
	return nil
}

func (w *Worker) candidates(e *edition) (fleet []candidate) {
	for _, cluster := range w.config.Clusters.InNamespace(e.set.Namespace) {
		if e.matches(cluster) {
			binding := w.bindings.Get(kube.KeyOf(cluster))
			fleet = append(fleet, candidate{
				name: cluster.Name, rank: rankOf(cluster.Name), paused: whyHeld(cluster, binding) != "", trial: e.ledger.trialOf(cluster.Name),
				behind: hasRecords(binding, e.set.Name) && e.isOwed(binding, notesIn(binding)[e.set.Name]),
			})
		}
	}
	sortByRank(fleet)
	return fleet
}

// wakeWave wakes the clusters for which a step has changed something.
func (w *Worker) wakeWave(e *edition, last, next rollout) {
	if last.Wave == next.Wave && last.Through == next.Through && last.Done == next.Done && last.Halt == next.Halt {
		return
	}
	e.ledger.clearTrials()
	for _, cluster := range w.config.Clusters.InNamespace(e.set.Namespace) {
		rank := rankOf(cluster.Name)
		if e.matches(cluster) && (last.Halt != next.Halt || next.inWave(rank) || last.released(rank) != next.released(rank)) {
			w.clusterQueue.Add(kube.KeyOf(cluster), queue.Bulk)
		}
	}
}

func (h halt) String() string {
	return fmt.Sprintf("The rollout is halted at Cluster %s: %s", h.Cluster, h.Cause)
}

// describeRollout returns the RollingOut condition, which is nil if no edit is under way.
func (w *Worker) describeRollout(e *edition) *metav1.Condition {
	r := e.rollout.Load()
	switch {
	case r == nil || r.Done || r.Wave == 0 && !r.halted():
		return nil
	case r.halted():
		return &metav1.Condition{Status: metav1.ConditionFalse, Reason: haltedReason, Message: r.Halt.String() + "\nEdit or revert a source to go on"}
	}
	fleet := w.candidates(e)
	released := slices.DeleteFunc(slices.Clone(fleet), func(c candidate) bool { return !r.released(c.rank) })
	var waits []clusterFault
	for _, c := range released {
		if r.inWave(c.rank) && c.trial.result == trialPending && c.trial.why != "" && len(waits) < fewExamples {
			waits = append(waits, clusterFault{c.name, fault{text: c.trial.why}})
		}
	}
	return &metav1.Condition{
		Status: metav1.ConditionTrue, Reason: "WaveReleased",
		Message: fmt.Sprintf("Wave %d: %d of %d clusters are released%s", r.Wave, len(released), len(fleet), examples(waits)),
	}
}
