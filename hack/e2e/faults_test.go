package e2e

import (
	"strings"
	"sync/atomic"
	"testing"
)

func TestFaults(t *testing.T) {
	if !*sweep {
		t.Parallel()
	}
	var want []string
	var writes int
	t.Run("undisturbed", func(t *testing.T) {
		run := newFaultRun(t, faultPlan{})
		want = run.runStages()
		writes = int(run.writes.Load())
	})
	if want == nil {
		t.Fatal("there is no undisturbed run to compare with")
	}

	plans := []faultPlan{killAfter(writes / 4), mixedFaults(), killLeader()}
	if *sweep {
		plans = allFaultPlans(writes)
	}
	var runs, injected atomic.Int32
	t.Cleanup(func() {
		t.Logf("With seed %d: %d writes undisturbed; %d disturbed runs, of which %d had a fault injected", *seed, writes, runs.Load(), injected.Load())
	})
	for _, plan := range plans {
		t.Run(plan.name, func(t *testing.T) {
			if !plan.exclusive {
				t.Parallel()
			}
			run := newFaultRun(t, plan)
			for i, got := range run.runStages() {
				if got != want[i] {
					t.Errorf("after %s\nundisturbed, after %s", got, want[i])
				}
			}
			// Runs differ by a few writes of status, so the last numbers may not come up.
			runs.Add(1)
			if run.injected.Load() > 0 {
				injected.Add(1)
			} else if !strings.Contains(plan.name, " write ") {
				t.Error("the fault was never injected")
			}
		})
	}
}
