package machinedeployment

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
)

func TestStalledIsSetOnlyForAProblemThatLasts(t *testing.T) {
	type reconcile struct {
		second int
		// blocker is the reason of the reconcile's problem, if it has one.
		blocker                    string
		afterRestart, afterNewSpec bool
		wantStalled                bool
	}
	tests := []struct {
		name       string
		reconciles []reconcile
	}{
		{name: "an invalid spec is reported at once", reconciles: []reconcile{
			{second: 0, blocker: reasonInvalidSpec, wantStalled: true},
		}},
		{name: "a template that is a few seconds late", reconciles: []reconcile{
			{second: 0, blocker: reasonTemplateMissing},
			{second: 5},
		}},
		{name: "a template that stays missing", reconciles: []reconcile{
			{second: 0, blocker: reasonTemplateMissing},
			{second: 29, blocker: reasonTemplateMissing},
			{second: 30, blocker: reasonTemplateMissing, wantStalled: true},
			{second: 31},
		}},
		{name: "two separate failures do not add up", reconciles: []reconcile{
			{second: 0, blocker: reasonFailedScale},
			{second: 1},
			{second: 40, blocker: reasonFailedScale},
		}},
		{name: "one problem leads to another", reconciles: []reconcile{
			{second: 0, blocker: reasonAmbiguousOwnership},
			{second: 20, blocker: reasonFailedAdopt},
			{second: 30, blocker: reasonFailedAdopt, wantStalled: true},
		}},
		{name: "a restart does not clear the condition", reconciles: []reconcile{
			{second: 0, blocker: reasonTemplateMissing},
			{second: 30, blocker: reasonTemplateMissing, wantStalled: true},
			{second: 31, blocker: reasonTemplateMissing, afterRestart: true, wantStalled: true},
		}},
		{name: "a corrected spec gets a new grace period", reconciles: []reconcile{
			{second: 0, blocker: reasonInvalidSpec, wantStalled: true},
			{second: 60, blocker: reasonTemplateMissing, afterNewSpec: true},
			{second: 90, blocker: reasonTemplateMissing, wantStalled: true},
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 1)
			var timer blockedTimer
			for _, r := range test.reconciles {
				now := epoch.Add(time.Duration(r.second) * time.Second)
				if r.afterRestart {
					timer = blockedTimer{}
				}
				if r.afterNewSpec {
					md.Generation++
				}
				var in statusInput
				if r.blocker != "" {
					in.blocker = &problem{reason: r.blocker}
				}
				timer.observe(in.blocker, md.Generation, now)
				in.blockedSince = timer.since
				setStatus(md, in, now)

				stalled := meta.FindStatusCondition(md.Status.Conditions, stalledCondition)
				if (stalled != nil) != r.wantStalled || stalled != nil && stalled.Reason != r.blocker {
					t.Errorf("at second %d, Stalled is %v", r.second, stalled)
				}
			}
		})
	}
}
