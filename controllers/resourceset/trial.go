package resourceset

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// A trial is what one cluster has to say about the revision that is rolling out.
type trial struct {
	result trialResult
	why    string
}

type trialResult int8

const (
	trialPending trialResult = iota
	trialPassed
	// trialSkipped says nothing for or against the revision.
	trialSkipped
	trialFailed
)

// judgeTrial is called at the end of an errand on a released cluster. outOfReach
// is set if the cluster is paused, provisioning or does not answer.
func (e *errand) judgeTrial(outOfReach bool, now time.Time) trial {
	switch sent := e.note.Sent.Revision == e.revision; {
	case sent && e.note.Sent.First, !sent && (e.newcomer || outOfReach):
		return trial{result: trialSkipped}
	case !sent && e.owed:
		return trial{why: e.report.why.text}
	case e.parcels.refusedForGood():
		return trial{result: trialFailed, why: excerpt(e.report.why.text)}
	case e.inspection.result != trialPending:
		return e.inspection
	case e.paused:
		return trial{why: e.hold}
	}
	why := cmp.Or(e.inspection.why, e.report.why.text)
	if why != "" && !errors.Is(e.inventoryErr, errHeirsUnknown) && now.Sub(e.trialStart()) > e.rolloutTimeout {
		return trial{result: trialFailed, why: fmt.Sprintf("after %s, %s", e.rolloutTimeout, excerpt(why))}
	}
	return trial{why: why}
}

func (e *errand) trialStart() time.Time {
	if e.note.Sent.Revision == e.revision {
		return e.note.Sent.Time.Time
	}
	return e.rollout.Since.Time
}

// untilInspection looks less often at workloads that take long.
func (e *errand) untilInspection(now time.Time) time.Duration {
	return min(max(now.Sub(e.trialStart())/10, time.Second), 15*time.Second)
}
