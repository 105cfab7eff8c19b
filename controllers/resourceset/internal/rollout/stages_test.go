package rollout

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var stageNames = []string{"dev", "staging", "prod"}

func stagedPolicy(t *testing.T, policy Policy) Policy {
	t.Helper()
	for _, name := range stageNames[:2] {
		policy.Stages = append(policy.Stages, labels.SelectorFromSet(labels.Set{"env": name}))
	}
	return policy
}

// stagedFleet has the given number of clusters in each stage.
func stagedFleet(policy Policy, sizes ...int) (fleet []Cluster) {
	for stage, size := range sizes {
		for i := range size {
			name := fmt.Sprint(stageNames[stage], "-", i)
			fleet = append(fleet, Cluster{Name: name, Rank: policy.RankOf(name, labels.Set{"env": stageNames[stage]}), Behind: true})
		}
	}
	SortByRank(fleet)
	return fleet
}

// A replay advances a rollout once a second. Each cluster answers when its wave asks.
type replay struct {
	State
	policy Policy
	fleet  []Cluster
	now    metav1.Time
	answer func(Cluster) HealthResult
	// editedAt is when each cluster got the edit.
	editedAt map[string]time.Time
}

func newReplay(policy Policy, answer func(Cluster) HealthResult, sizes ...int) *replay {
	return &replay{
		State: State{Revision: "old", Done: true}.For("new", policy), policy: policy, fleet: stagedFleet(policy, sizes...),
		now: metav1.Unix(0, 0), answer: answer, editedAt: map[string]time.Time{},
	}
}

func (r *replay) run(seconds int) {
	for range seconds {
		r.now.Time = r.now.Add(time.Second)
		last := r.State
		r.State = r.Advance("new", r.fleet, r.policy, r.now)
		for i, c := range r.fleet {
			if !last.SameStep(r.State) {
				r.fleet[i].Health = Health{}
			}
			result := r.answer(c)
			if c.Behind && r.Released(c.Rank) && !r.Halted() && result != Skipped {
				r.fleet[i].Behind, r.fleet[i].GotEdit, r.editedAt[c.Name] = false, true, r.now.Time
			}
			if r.InWave(c.Rank) {
				r.fleet[i].Health.Result = result
			}
		}
	}
}

func (r *replay) expectEdited(t *testing.T, want ...int) {
	t.Helper()
	got := make([]int, len(stageNames))
	for _, c := range r.fleet {
		if !c.Behind {
			got[c.Rank.Stage()]++
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the stages have %v clusters with the edit, want %v; the state is %v", got, want, r.State)
	}
}

func always(result HealthResult) func(Cluster) HealthResult {
	return func(Cluster) HealthResult { return result }
}

func skippedIn(stage int) func(Cluster) HealthResult {
	return func(c Cluster) HealthResult {
		if c.Rank.Stage() == stage {
			return Skipped
		}
		return Passed
	}
}

func TestStagesOfRandomFleetsGoInOrderAndSoak(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		policy := stagedPolicy(t, Policy{Count: random.IntN(4), Soak: time.Duration(random.IntN(3)) * 10 * time.Second})
		sizes := []int{random.IntN(6), random.IntN(6), 1 + random.IntN(6)}
		if sizes[0]+sizes[1] == 0 {
			sizes[0] = 1 // Or the edit would wait for a promotion.
		}
		r := newReplay(policy, always(Passed), sizes...)
		r.run(100)
		r.expectEdited(t, sizes...)
		if !r.Done || r.Untested || r.LastGood != "new" {
			t.Fatalf("seed %d ends at %v", seed, r.State)
		}
		waves := policy.Waves(r.fleet)
		for i, a := range r.fleet {
			for j, b := range r.fleet {
				gap := r.editedAt[b.Name].Sub(r.editedAt[a.Name])
				if a.Rank.Stage() < b.Rank.Stage() && gap <= policy.Soak {
					t.Fatalf("seed %d: %s came %s after %s, with a soak of %s", seed, b.Name, gap, a.Name, policy.Soak)
				}
				if a.Rank.Stage() == b.Rank.Stage() && cmp.Compare(waves[j], waves[i]) != cmp.Compare(gap, 0) {
					t.Fatalf("seed %d: %s and %s are planned for waves %d and %d, and were %s apart", seed, a.Name, b.Name, waves[i], waves[j], gap)
				}
			}
		}
	}
}

func TestAManualSoakWaitsForEachPromotion(t *testing.T) {
	r := newReplay(stagedPolicy(t, Policy{Manual: true}), always(Passed), 2, 2, 2)
	r.run(1)
	if _, err := r.Promote(); err == nil {
		t.Error("a stage could be promoted during its wave")
	}
	for _, want := range [][]int{{2, 0, 0}, {2, 2, 0}} {
		r.run(1000)
		r.expectEdited(t, want...)
		var err error
		if r.State, err = r.Promote(); err != nil {
			t.Fatal(err)
		}
	}
	r.run(10)
	r.expectEdited(t, 2, 2, 2)
}

func TestWhatBreaksDuringASoakHaltsUntilARetry(t *testing.T) {
	r := newReplay(stagedPolicy(t, Policy{Count: 1, Soak: time.Minute}), always(Passed), 2, 2, 2)
	r.run(30)
	r.answer = func(c Cluster) HealthResult {
		if c.Name == r.fleet[0].Name { // It is not in the last wave.
			return Failed
		}
		return Passed
	}
	r.run(1000)
	r.expectEdited(t, 2, 0, 0)

	r.answer = always(Passed)
	r.run(1)
	var err error
	if r.State, err = r.Retry(r.now); err != nil {
		t.Fatal(err)
	}
	r.run(1000)
	r.expectEdited(t, 2, 2, 2)
}

func TestAStageThatCannotBeTriedHoldsTheRestUntilItIsPromoted(t *testing.T) {
	for _, count := range []int{0, 1} {
		r := newReplay(stagedPolicy(t, Policy{Count: count}), skippedIn(0), 3, 2, 2)
		r.run(1000)
		r.expectEdited(t, 0, 0, 0)
		var err error
		if r.State, err = r.Promote(); err != nil {
			t.Fatal(err)
		}
		r.run(20)
		r.expectEdited(t, 0, 2, 2)
	}
}

func TestAStageOfClustersThatWereNeverSeenHoldsTheRest(t *testing.T) {
	r := newReplay(stagedPolicy(t, Policy{}), skippedIn(0), 1, 1, 1)
	r.fleet[0].Behind, r.fleet[0].Unseen = false, true
	r.run(1000)
	if !r.Untried || len(r.editedAt) > 0 {
		t.Errorf("the state is %v, and %v got the edit", r.State, r.editedAt)
	}
}

func TestALastStageThatCannotBeTried(t *testing.T) {
	oneWave := newReplay(stagedPolicy(t, Policy{}), skippedIn(2), 1, 1, 2)
	oneWave.run(100)
	if oneWave.LastGood != "new" {
		t.Errorf("a stage that is wholly released ends at %v", oneWave.State)
	}

	// Ending this one would release both of its clusters at once when they are back.
	twoWaves := newReplay(stagedPolicy(t, Policy{Count: 1}), skippedIn(2), 1, 1, 2)
	twoWaves.run(100)
	var err error
	if twoWaves.State, err = twoWaves.Promote(); err != nil {
		t.Fatal(err)
	}
	if twoWaves.run(10); twoWaves.LastGood != "new" {
		t.Errorf("after a promotion the state is %v", twoWaves.State)
	}
}

func TestAHaltedEditThatEveryClusterHasDoesNotPassByLosingItsState(t *testing.T) {
	r := newReplay(stagedPolicy(t, Policy{}), always(Failed), 2)
	r.run(10)
	r.expectEdited(t, 2, 0, 0)
	r.State = State{LastGood: "old"}
	if r.run(10); !r.Halted() {
		t.Errorf("the state is %v", r.State)
	}
}

func TestAHaltOutlastsNewStagesButNotARevert(t *testing.T) {
	policy := stagedPolicy(t, Policy{})
	r := newReplay(policy, always(Failed), 1, 1, 1)
	r.run(10)

	other := Policy{Stages: policy.Stages[1:]}
	if state := r.For("new", other).Advance("new", stagedFleet(other, 1, 1, 1), other, r.now); !state.Halted() {
		t.Errorf("with other stages the state is %v", state)
	}
	reverted := r.For("old", policy).Advance("old", r.fleet, policy, r.now)
	if reverted.Halted() || slices.ContainsFunc(r.fleet, func(c Cluster) bool { return !reverted.Released(c.Rank) }) {
		t.Errorf("after a revert the state is %v", reverted)
	}
}

func TestHealthOfJobsAndCustomResources(t *testing.T) {
	job, custom := schema.GroupKind{Group: "batch", Kind: "Job"}, schema.GroupKind{Group: "gateway.networking.k8s.io", Kind: "Gateway"}
	for name, test := range map[string]struct {
		kind   schema.GroupKind
		fields string
		want   HealthResult
	}{
		"a running Job":            {kind: job, fields: `"status": {"active": 1}`, want: Pending},
		"a complete Job":           {kind: job, fields: `"status": {"conditions": [{"type": "Complete", "status": "True"}]}`, want: Passed},
		"a failed Job":             {kind: job, fields: `"status": {"conditions": [{"type": "Failed", "status": "True"}]}`, want: Failed},
		"a Job that failed before": {kind: job, fields: `"status": {"conditions": [{"type": "Failed", "status": "True", "lastTransitionTime": "1999-01-01T00:00:00Z"}]}`, want: Pending},
		"a suspended Job":          {kind: job, fields: `"spec": {"suspend": true}`, want: Passed},
		"no status":                {kind: custom, fields: `"spec": {}`, want: Passed},
		"a status of other shape":  {kind: custom, fields: `"status": {"conditions": {"a": 1}, "observedGeneration": "2"}`, want: Passed},
		"an old generation":        {kind: custom, fields: `"status": {"observedGeneration": 1}`, want: Pending},
		"ready":                    {kind: custom, fields: `"status": {"observedGeneration": 2, "conditions": [{"type": "Ready", "status": "True"}]}`, want: Passed},
		"ready before the edit":    {kind: custom, fields: `"status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}`, want: Pending},
		"not ready":                {kind: custom, fields: `"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}`, want: Pending},
		"reconciling":              {kind: custom, fields: `"status": {"conditions": [{"type": "Reconciling", "status": "True"}]}`, want: Pending},
		"stalled":                  {kind: custom, fields: `"status": {"conditions": [{"type": "Stalled", "status": "True", "lastTransitionTime": "2001-01-01T00:00:00Z"}]}`, want: Failed},
		"stalled before the edit":  {kind: custom, fields: `"status": {"conditions": [{"type": "Stalled", "status": "True", "lastTransitionTime": "1999-01-01T00:00:00Z"}]}`, want: Pending},
	} {
		t.Run(name, func(t *testing.T) {
			live := []byte(`{"metadata": {"generation": 2}, ` + test.fields + `}`)
			if got := HealthCheckFor(test.kind)(live, time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)); got.Result != test.want {
				t.Errorf("got %+v, want the result %d", got, test.want)
			}
		})
	}
}

func TestAnEditWaitsIfNoStageMatchesACluster(t *testing.T) {
	policy := stagedPolicy(t, Policy{Count: 1, Manual: true})
	passes := func(Cluster) HealthResult { return Passed }
	for name, test := range map[string]struct {
		happen func(*replay)
		want   []int
	}{
		"nothing happens":             {happen: func(*replay) {}, want: []int{0, 0, 0}},
		"it is promoted":              {happen: func(r *replay) { r.State, _ = r.Promote() }, want: []int{0, 0, 3}},
		"dev gets a cluster":          {happen: func(r *replay) { r.fleet = stagedFleet(policy, 2, 0, 3) }, want: []int{2, 0, 0}},
		"only staging gets a cluster": {happen: func(r *replay) { r.fleet = stagedFleet(policy, 0, 2, 3) }, want: []int{0, 2, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplay(policy, passes, 0, 0, 3)
			r.run(100)
			test.happen(r)
			r.run(100)
			r.expectEdited(t, test.want...)
		})
	}
}
