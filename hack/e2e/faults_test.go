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
		l := newLifecycle(t, trouble{})
		want, writes = l.live(), int(l.writes.Load())
	})
	if want == nil {
		t.Fatal("there is no undisturbed run to compare with")
	}

	troubles := []trouble{killAfter(writes / 4), everything(), killLeader()}
	if *sweep {
		troubles = allTroubles(writes)
	}
	var runs, struck atomic.Int32
	t.Cleanup(func() {
		t.Logf("With seed %d: %d writes undisturbed; %d disturbed lifecycles, of which a fault struck %d", *seed, writes, runs.Load(), struck.Load())
	})
	for _, trouble := range troubles {
		t.Run(trouble.name, func(t *testing.T) {
			if !trouble.alone {
				t.Parallel()
			}
			l := newLifecycle(t, trouble)
			for i, got := range l.live() {
				if got != want[i] {
					t.Errorf("after %s\nundisturbed, after %s", got, want[i])
				}
			}
			// Runs differ by a few writes of status, so the last numbers may not come up.
			if runs.Add(1); l.struck.Load() > 0 {
				struck.Add(1)
			} else if !strings.Contains(trouble.name, " write ") {
				t.Error("the fault never struck")
			}
		})
	}
}
