package plan_test

import (
	"testing"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

func TestWhichClustersStayOnTheLastGoodRevision(t *testing.T) {
	old := fixture.Annotated(fixture.Reconcile("set", fixture.Source("s", "ConfigMap/a v=1")), "rollout=1")
	current := fixture.Annotated(fixture.Reconcile("set", fixture.Source("s", "ConfigMap/a v=2")), "rollout=1")
	waiting := rollout.State{Revision: current.Revision, LastGood: old.Revision, Wave: 1, Through: "0"}
	released, halted, other := waiting, waiting, waiting
	released.Through, halted.Through, other.LastGood = "z", "z", "another"
	halted.Halt = rollout.Halt{Cluster: "dev"}

	for name, test := range map[string]struct {
		has   string
		state rollout.State
		want  bool
	}{
		"outside the waves":           {has: old.Revision, state: waiting, want: true},
		"new, and outside the waves":  {state: waiting, want: true},
		"in the wave":                 {has: old.Revision, state: released},
		"in a wave that halted first": {has: old.Revision, state: halted, want: true},
		"new during a halt":           {state: halted, want: true},
		"it got the halted edit":      {has: current.Revision, state: halted},
		"it has a third revision":     {has: "third", state: waiting},
		"the kept revision is stale":  {has: old.Revision, state: other},
		"the rollout is done":         {has: old.Revision, state: rollout.State{Done: true, LastGood: old.Revision}},
	} {
		t.Run(name, func(t *testing.T) {
			b := fixture.WithEntries(nil, current)
			b.SetNote("set", binding.Note{Revision: test.has})
			if got := plan.StaysOnLastGood(fixture.Cluster, b, current, old, &test.state); (got != "") != test.want {
				t.Errorf("got %q, want a reason: %t", got, test.want)
			}
		})
	}
}
