package registry

import (
	"testing"
	"time"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/kube"
)

var cluster = kube.KeyOf(fixture.Cluster)

func selectsAll(*Set) bool { return true }

// published returns a Registry with one set, and the number of times that it has been requeued.
func published() (r *Registry, set *Set, requeues *int) {
	requeues = new(0)
	r = New(func(kube.Key, time.Duration) { *requeues++ }, func(*desired.ResolvedSet) {})
	set = NewSet(fixture.Reconcile("set"))
	r.Publish(set)
	return r, set, requeues
}

func TestASetStopsOnlyOnceItsLastPassHasEnded(t *testing.T) {
	r, set, requeues := published()
	running := r.BeginPass(cluster, []string{"set", "stocks"}, selectsAll)
	if idle := r.Withdraw(set.Key()); idle || len(running) != 1 || !set.IsSuperseded() {
		t.Fatalf("with %d sets in a pass, the set is idle: %t, and superseded: %t", len(running), idle, set.IsSuperseded())
	}
	if late := r.BeginPass(kube.Key{Namespace: cluster.Namespace, Name: "other"}, []string{"set"}, selectsAll); len(late) > 0 {
		t.Error("a pass began with a withdrawn set")
	}
	r.EndPass(running)
	if *requeues != 1 || !r.Withdraw(set.Key()) {
		t.Errorf("after the pass, the set was requeued %d times", *requeues)
	}
}

func TestAClusterThatIsNoLongerSelectedLeavesTheFleet(t *testing.T) {
	for name, join := range map[string]func(*Registry, *Set){
		"listed at publication": func(r *Registry, set *Set) { r.Expect(set, cluster) },
		"served by a pass": func(r *Registry, set *Set) {
			running := r.BeginPass(cluster, []string{"set"}, selectsAll)
			r.Report(set, cluster, fleet.WaitingFor("paused"))
			r.EndPass(running)
		},
	} {
		r, set, requeues := published()
		join(r, set)
		before, requeuesBefore := set.Fleet.Summary().Total(), *requeues
		r.EndPass(r.BeginPass(cluster, nil, selectsAll))
		if after := set.Fleet.Summary().Total(); before != 1 || after != 0 || *requeues == requeuesBefore || len(r.reportedTo) > 0 {
			t.Errorf("%s: the fleet went from %d to %d", name, before, after)
		}
	}
}
