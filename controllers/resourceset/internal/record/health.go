package record

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

const (
	// haltAfterForbidden outlasts an API server that has just started, and refuses everything.
	haltAfterForbidden = 3 * time.Second
	haltAfterFailing   = 15 * time.Second
)

// waveHealth is what a released cluster has to say about the revision that is rolling out.
// progress may be nil. outOfReach is set if the cluster is paused, provisioning or does not answer.
func waveHealth(s SetRecord, progress *applier.SetResult, outOfReach bool, now time.Time) rollout.Health {
	set := s.Plan
	if !set.InRollout {
		return rollout.Health{}
	}
	var inspection rollout.Health
	if set.Inspect && progress != nil {
		inspection = progress.Inspection
	} else if !set.OutOfDate && set.Health.Result == rollout.Passed {
		inspection = set.Health
	}

	gotEdit := s.note.Sent.Revision == set.Revision
	switch {
	case gotEdit && s.note.Sent.First && inspection.Result == rollout.Passed:
		return inspection // A new cluster can speak for a revision, but not against it: it may have no Nodes yet.
	case gotEdit && s.note.Sent.First, !gotEdit && (set.New || outOfReach), set.LacksValues():
		return rollout.Health{Result: rollout.Skipped}
	case !gotEdit && set.OutOfDate && set.Blocked.Reason == plan.ComesAfter && set.InWave:
		return pendingUntilTimeout(set, set.Blocked.Message, now)
	case !gotEdit && set.OutOfDate:
		return rollout.Health{Message: s.Report.Problem.Message}
	case progress != nil && hasBadObject(progress, set.Rollout.Since.Time):
		return rollout.Health{Result: rollout.Failed, Message: problem.Excerpt(s.Report.Problem.Message)}
	case inspection.Result != rollout.Pending:
		return inspection
	case set.Blocked.Reason == plan.ClusterPaused && set.InWave:
		return pendingUntilTimeout(set, set.Blocked.Message, now)
	case set.Blocked.Reason == plan.ClusterPaused:
		return rollout.Health{Message: set.Blocked.Message}
	}

	message := cmp.Or(inspection.Message, s.Report.Problem.Message)
	waitsForAnotherSet := progress != nil && applier.IsPruneBlocked(progress.Prune.Err)
	if message == "" || waitsForAnotherSet {
		return rollout.Health{Message: message}
	}
	return pendingUntilTimeout(set, message, now)
}

func pendingUntilTimeout(set *plan.SetPlan, message string, now time.Time) rollout.Health {
	if now.Sub(set.WaveStart()) > set.Options.RolloutTimeout {
		return rollout.Health{Result: rollout.Failed, Message: fmt.Sprintf("after %s, %s", set.Options.RolloutTimeout, problem.Excerpt(message))}
	}
	return rollout.Health{Message: message}
}

// hasBadObject tells an object that will never be accepted from a cluster's passing trouble.
// An error from before the wave began does not count, or a retry would halt before it had tried.
func hasBadObject(progress *applier.SetResult, since time.Time) bool {
	for _, result := range progress.Objects() {
		switch err := result.Err; {
		case err == nil, result.LastTried.Before(since), errors.Is(err, object.ErrTerminating), errors.Is(err, applier.ErrServerNotApplied):
		case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), errors.Is(err, desired.ErrCannotBeApplied):
			return true
		case apierrors.IsForbidden(err) && result.FailingFor() >= haltAfterForbidden, result.FailingFor() >= haltAfterFailing:
			return true
		}
	}
	return false
}

// NextInspection returns how soon the cluster must be looked at again for its wave. That is
// less often for workloads that take long.
func (s SetRecord) NextInspection(now time.Time) (after time.Duration, needed bool) {
	set := s.Plan
	if !set.InRollout || set.Rollout.Halted() {
		return 0, false
	}
	mayYetPass := s.Health.Result == rollout.Skipped && set.Rollout.Untried && set.Inspect && s.note.Sent.First
	if s.Health.Result != rollout.Pending && !mayYetPass {
		return 0, false
	}
	if !set.NeedsConnection() {
		// An event ends the wait for a pause or another set. Only the timeout needs a timer.
		after = set.WaveStart().Add(set.Options.RolloutTimeout + time.Second).Sub(now)
		return after, set.InWave && after > 0
	}
	return min(max(now.Sub(set.WaveStart())/10, time.Second), 15*time.Second), true
}
