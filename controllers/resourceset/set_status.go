package resourceset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/revision"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/internal/guard"
)

// updateStatus writes what differs, and gives an Event for each change that is worth one.
// rolloutErr is the error of storing the rollout's next step, if there was one.
func (w *Worker) updateStatus(ctx context.Context, request *setRequest, set *registry.Set, leaving []fleet.UninstallReport, rolloutErr error) error {
	state, summary := set.Rollout.Load(), set.Fleet.Summary()
	var problems []problem.Problem
	if state != nil && rolloutErr != nil {
		problems = append(problems, notWritable("the rollout cannot go on", rolloutErr))
	}
	if state != nil && state.Halted() {
		problems = append(problems, problem.Problem{Cause: problem.ApplyFailed, Message: state.Halt.String()})
	}

	var keepProblem string
	if kept := set.Kept.Load(); kept != nil && kept.Problem != "" {
		keepProblem = fmt.Sprintf("The last good revision is not kept in the Secret %s: %s", revision.SecretKey(set.Key()).Name, kept.Problem)
	}

	before := request.Object()
	err := request.EditStatus(ctx, func(updated *addonsv1.ClusterResourceSet) {
		fleet.SetApplied(updated, slices.Concat(problems, set.Problems), summary, metav1.Now())
		fleet.SetOverlapping(updated, summary)
		fleet.SetRollingOut(updated, state, func() []rollout.Cluster { return w.rolloutClusters(set) })
		fleet.SetInvalidAnnotations(updated, w.lookupIn(updated.Namespace))
		fleet.SetPruningHeld(updated, set.ResolvedSet)
		fleet.SetRevisionNotKept(updated, keepProblem)
		fleet.SetUninstalling(updated, leaving)
		fleet.SetReach(updated, set.Options, w.reachOf(updated))
		fleet.SetSourceWarnings(updated, set.ResolvedSet)
	})
	if err == nil {
		w.recordChanges(ctx, before, request.Object(), summary)
	}
	return err
}

// reportMissingFinalizer shows why a set does not start, and returns err. Admission
// webhooks that are down refuse a write to a set, but are not asked about its status.
func (w *Worker) reportMissingFinalizer(ctx context.Context, request *setRequest, err error) error {
	if guard.IsLostRace(err) {
		return err
	}
	before := request.Object()
	statusErr := request.EditStatus(ctx, func(updated *addonsv1.ClusterResourceSet) {
		fleet.SetApplied(updated, []problem.Problem{notWritable("its finalizer is missing and nothing is sent", err)}, fleet.Summary{}, metav1.Now())
	})
	if statusErr == nil {
		w.recordChanges(ctx, before, request.Object(), fleet.Summary{})
	}
	return errors.Join(err, statusErr)
}

func notWritable(consequence string, err error) problem.Problem {
	return problem.Newf(problem.SetNotWritable, "The ClusterResourceSet cannot be written, so %s: %s", consequence, problem.Explain(err, false))
}

func (w *Worker) recordChanges(ctx context.Context, before, after *addonsv1.ClusterResourceSet, summary fleet.Summary) {
	for _, warning := range []string{fleet.InvalidAnnotationsCondition, fleet.PruningHeldCondition, fleet.SourceWarningsCondition, fleet.RevisionNotKeptCondition} {
		was, is := meta.FindStatusCondition(before.Status.Conditions, warning), meta.FindStatusCondition(after.Status.Conditions, warning)
		if is != nil && (was == nil || was.Message != is.Message) {
			w.event(after, corev1.EventTypeWarning, warning, is.Message)
		}
	}

	was := meta.FindStatusCondition(before.Status.Conditions, fleet.AppliedCondition)
	is := meta.FindStatusCondition(after.Status.Conditions, fleet.AppliedCondition)
	if is == nil || !isWorthAnEvent(was, is) {
		return
	}
	eventType, message := corev1.EventTypeNormal, is.Message
	switch is.Status {
	case metav1.ConditionFalse:
		eventType = corev1.EventTypeWarning
	case metav1.ConditionTrue:
		message = fmt.Sprintf("Every matching cluster has everything (%d in all)", summary.Counts[fleet.Applied])
	}
	klog.FromContext(ctx).Info("ResourcesApplied changed", "status", is.Status, "reason", is.Reason, "message", message)
	w.event(after, eventType, is.Reason, message)
}

// isWorthAnEvent leaves out the progress counts of a delivery.
func isWorthAnEvent(before, after *metav1.Condition) bool {
	return before == nil || before.Status != after.Status ||
		after.Status == metav1.ConditionFalse && before.Message != after.Message
}
