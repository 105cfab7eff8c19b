package resourceset

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// replayRollout lets released clusters take an edit and answer in random order.
// It returns the final state, and how many clusters got the edit.
func replayRollout(t *testing.T, random *rand.Rand, fleet []candidate, percent int, answer func(name string) trialResult) (r rollout, edited int) {
	t.Helper()
	now := metav1.Unix(0, 0)
	for range 100 * len(fleet) {
		now.Time = now.Add(time.Second)
		last := r
		if r = r.advance("new", fleet, percent, now); r.Done || r.halted() {
			break
		}
		stored, err := parseRollout(r.String())
		if err != nil || stored.String() != r.String() {
			t.Fatalf("%v is read back as %v: %v", r, stored, err)
		}
		inWave := 0
		for i, c := range fleet {
			if r.inWave(c.rank) {
				inWave++
			}
			if r.Wave != last.Wave {
				if last.inWave(c.rank) && c.trial.result == trialPending {
					t.Fatalf("wave %d ended before %s answered", last.Wave, c.name)
				}
				fleet[i].trial = trial{}
			}
			if result := answer(c.name); r.released(c.rank) && random.IntN(2) == 0 {
				if fleet[i].trial.result = result; result != trialSkipped && c.behind {
					fleet[i].behind = false
					edited++
				}
			}
		}
		if inWave == 0 || inWave > waveSize(len(fleet), percent) {
			t.Fatalf("wave %d has %d of %d clusters at %d%%", r.Wave, inWave, len(fleet), percent)
		}
	}
	return r, edited
}

func TestRolloutsOfRandomFleets(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		size, percent := 1+random.IntN(40), 1+random.IntN(100)
		fleet, down := make([]candidate, size), map[string]bool{}
		for i := range fleet {
			name := fmt.Sprint(seed, "-", i)
			fleet[i], down[name] = candidate{name: name, rank: rankOf(name), behind: true}, i > 0 && random.IntN(3) == 0
		}
		sortByRank(fleet)
		unlessDown := func(result trialResult) func(string) trialResult {
			return func(name string) trialResult {
				if down[name] {
					return trialSkipped
				}
				return result
			}
		}

		if r, _ := replayRollout(t, random, slices.Clone(fleet), percent, unlessDown(trialPassed)); !r.Done {
			t.Errorf("seed %d: a good edit ends at %v", seed, r)
		}
		bad, edited := replayRollout(t, random, slices.Clone(fleet), percent, unlessDown(trialFailed))
		if !bad.halted() || edited > waveSize(size, percent) {
			t.Errorf("seed %d: a bad edit reached %d of %d at %d%%, and ends at %v", seed, edited, size, percent, bad)
		}
		if again := bad.advance("new", fleet, percent, metav1.Now()); again != bad {
			t.Errorf("seed %d: the halt gave way to %v", seed, again)
		}
		if next := bad.advance("newer", fleet, percent, metav1.Now()); next.halted() || next.Wave != 1 {
			t.Errorf("seed %d: a further edit starts at %v", seed, next)
		}
		outage, _ := replayRollout(t, random, slices.Clone(fleet), percent, func(string) trialResult { return trialSkipped })
		if released := slices.DeleteFunc(slices.Clone(fleet), func(c candidate) bool { return !outage.released(c.rank) }); len(released) > waveSize(size, percent) {
			t.Errorf("seed %d: an outage released %d of %d at %d%%", seed, len(released), size, percent)
		}
	}
}

func TestWhatARolloutHoldsBack(t *testing.T) {
	old := with(editionOf("set", reconcile, sourceOf("s", "ConfigMap/old")), "rollout=10%")
	rank := rankOf(prod.Name)
	halted := halt{Cluster: "other", Cause: "it broke"}
	for name, test := range map[string]struct {
		binding *addonsv1.ClusterResourceSetBinding
		rollout rollout
		want    string
	}{
		"in the wave":              {stocksBinding(old), rollout{Through: rank}, ""},
		"beyond it":                {stocksBinding(old), rollout{Through: "0"}, "the rollout has not reached this cluster"},
		"passed over":              {stocksBinding(old), rollout{After: rank, Through: "g"}, "the rollout has not reached this cluster"},
		"passed over, then proven": {stocksBinding(old), rollout{After: rank, Through: "g", Proven: true}, ""},
		"in a halted wave":         {stocksBinding(old), rollout{Through: rank, Halt: halted}, "the rollout is halted"},
		"new":                      {nil, rollout{Through: "0"}, ""},
		"new during a halt":        {nil, rollout{Through: "0", Halt: halted}, "the rollout is halted"},
	} {
		edited := with(editionOf("set", reconcile, sourceOf("s", "ConfigMap/shared")), "rollout=10%", "resync=1s")
		edited.rollout.Store(&test.rollout)
		sharing := editionOf("sharing", reconcile, sourceOf("t", "ConfigMap/shared"))
		all := plan(prod.Name, test.binding, []*edition{edited, sharing}, nil, nil, time.Now().Add(time.Minute))
		if held := test.want != ""; all[0].hold != test.want || all[0].sends() == held || all[1].sends() == held {
			t.Errorf("%s: the holds are %q and %q", name, all[0].hold, all[1].hold)
		}
	}
}

func TestWhenAWorkloadIsReady(t *testing.T) {
	edited := metav1.ObjectMeta{Generation: 2}
	deployment := func(status appsv1.DeploymentStatus) trial {
		return deploymentTrial(&appsv1.Deployment{ObjectMeta: edited, Spec: appsv1.DeploymentSpec{Replicas: new(int32(2))}, Status: status})
	}
	daemons := func(strategy appsv1.DaemonSetUpdateStrategyType, updated, available int32) trial {
		return daemonSetTrial(&appsv1.DaemonSet{
			ObjectMeta: edited, Spec: appsv1.DaemonSetSpec{UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: strategy}},
			Status: appsv1.DaemonSetStatus{ObservedGeneration: 2, DesiredNumberScheduled: 3, UpdatedNumberScheduled: updated, NumberAvailable: available},
		})
	}
	stateful := func(partition, updated, available int32) trial {
		strategy := appsv1.StatefulSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: &partition}}
		return statefulSetTrial(&appsv1.StatefulSet{
			ObjectMeta: edited, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3)), UpdateStrategy: strategy},
			Status: appsv1.StatefulSetStatus{ObservedGeneration: 2, UpdatedReplicas: updated, AvailableReplicas: available},
		})
	}
	stuck := []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Reason: "ProgressDeadlineExceeded"}}
	for want, trials := range map[trialResult][]trial{
		trialPassed: {
			deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Replicas: 2, UpdatedReplicas: 2, AvailableReplicas: 2}),
			daemons("", 3, 3), daemons(appsv1.OnDeleteDaemonSetStrategyType, 0, 3), stateful(0, 3, 3), stateful(2, 1, 3),
		},
		trialPending: {
			deployment(appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 2, UpdatedReplicas: 2, AvailableReplicas: 2}),
			deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Replicas: 3, UpdatedReplicas: 2, AvailableReplicas: 2}),
			deployment(appsv1.DeploymentStatus{ObservedGeneration: 1, Conditions: stuck}),
			daemons("", 2, 3), daemons("", 3, 2), stateful(0, 2, 3), stateful(2, 1, 2),
		},
		trialFailed: {deployment(appsv1.DeploymentStatus{ObservedGeneration: 2, Conditions: stuck})},
	} {
		for i, got := range trials {
			if got.result != want {
				t.Errorf("case %d gives %+v, want %d", i, got, want)
			}
		}
	}
}
