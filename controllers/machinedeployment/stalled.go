package machinedeployment

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
)

const (
	// stalledCondition is tether's own condition. It is present only while it is True.
	stalledCondition = "Stalled"
	// stallGracePeriod is how long a problem that can go away by itself must last
	// before it is reported as Stalled. Flux and other users of kstatus take that
	// condition for a failed deployment, so a template that is applied a few
	// seconds after its MachineDeployment must not set it.
	stallGracePeriod = 30 * time.Second
)

// A problem keeps a reconcile from doing its work.
type problem struct {
	reason  string
	message string
}

// combine returns one problem with the first reason and every message, or nil if there are none.
func combine(problems []problem) *problem {
	if len(problems) == 0 {
		return nil
	}
	var messages []string
	for _, p := range problems {
		messages = append(messages, p.message)
	}
	return &problem{reason: problems[0].reason, message: strings.Join(messages, "\n")}
}

// A blockedTimer remembers since when every reconcile of one generation has had
// a problem. The zero value is not running.
type blockedTimer struct {
	since      time.Time
	generation int64
}

// observe records how a reconcile ended. A new spec gets a new grace period,
// because it may refer to a template that is still on its way.
func (t *blockedTimer) observe(blocker *problem, generation int64, now time.Time) {
	switch {
	case blocker == nil:
		*t = blockedTimer{}
	case t.since.IsZero() || t.generation != generation:
		*t = blockedTimer{since: now, generation: generation}
	}
}

// isStalled reports whether blocker, which may be nil, is to be reported as Stalled.
func isStalled(md *deployment, blocker *problem, blockedSince, now time.Time) bool {
	if blocker == nil {
		return false
	}
	// Waiting cannot cure an invalid spec.
	if blocker.reason == reasonInvalidSpec {
		return true
	}
	// The timer is lost in a restart, but the condition shows that it had run out.
	reported := meta.FindStatusCondition(md.Status.Conditions, stalledCondition)
	if reported != nil && reported.ObservedGeneration == md.Generation {
		return true
	}
	return now.Sub(blockedSince) >= stallGracePeriod
}
