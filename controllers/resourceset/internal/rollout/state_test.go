package rollout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// replayRollout lets released clusters take an edit and answer in random order.
// It returns the final state, and how many clusters got the edit.
func replayRollout(t *testing.T, random *rand.Rand, fleet []Cluster, percent int, answer func(name string) HealthResult) (r State, edited int) {
	t.Helper()
	now := metav1.Unix(0, 0)
	for range 100 * len(fleet) {
		now.Time = now.Add(time.Second)
		last := r
		if r = r.Advance("new", fleet, Policy{Percent: percent}, now); r.Done || r.Halted() {
			break
		}
		stored, err := Parse(r.String())
		if err != nil || stored.String() != r.String() {
			t.Fatalf("%v is read back as %v: %v", r, stored, err)
		}
		inWave := 0
		for i, c := range fleet {
			if r.InWave(c.Rank) {
				inWave++
			}
			if r.Wave != last.Wave {
				if last.InWave(c.Rank) && c.Health.Result == Pending {
					t.Fatalf("wave %d ended before %s answered", last.Wave, c.Name)
				}
				fleet[i].Health = Health{}
			}
			if result := answer(c.Name); r.Released(c.Rank) && random.IntN(2) == 0 {
				fleet[i].Health.Result = result
				if result != Skipped && c.Behind {
					fleet[i].Behind = false
					edited++
				}
			}
		}
		if inWave == 0 || inWave > (Policy{Percent: percent}).WaveSize(len(fleet)) {
			t.Fatalf("wave %d has %d of %d clusters at %d%%", r.Wave, inWave, len(fleet), percent)
		}
	}
	return r, edited
}

func TestRolloutsOfRandomFleets(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		size, percent := 1+random.IntN(40), 1+random.IntN(100)
		fleet, down := make([]Cluster, size), map[string]bool{}
		for i := range fleet {
			name := fmt.Sprint(seed, "-", i)
			fleet[i], down[name] = Cluster{Name: name, Rank: Policy{}.RankOf(name, nil), Behind: true}, i > 0 && random.IntN(3) == 0
		}
		SortByRank(fleet)
		unlessDown := func(result HealthResult) func(string) HealthResult {
			return func(name string) HealthResult {
				if down[name] {
					return Skipped
				}
				return result
			}
		}

		if r, _ := replayRollout(t, random, slices.Clone(fleet), percent, unlessDown(Passed)); !r.Done {
			t.Errorf("seed %d: a good edit ends at %v", seed, r)
		}
		bad, edited := replayRollout(t, random, slices.Clone(fleet), percent, unlessDown(Failed))
		if !bad.Halted() || edited > (Policy{Percent: percent}).WaveSize(size) {
			t.Errorf("seed %d: a bad edit reached %d of %d at %d%%, and ends at %v", seed, edited, size, percent, bad)
		}
		if again := bad.Advance("new", fleet, Policy{Percent: percent}, metav1.Now()); again != bad {
			t.Errorf("seed %d: the halt gave way to %v", seed, again)
		}
		if next := bad.Advance("newer", fleet, Policy{Percent: percent}, metav1.Now()); next.Halted() || next.Wave != 1 {
			t.Errorf("seed %d: a further edit starts at %v", seed, next)
		}
		outage, _ := replayRollout(t, random, slices.Clone(fleet), percent, func(string) HealthResult { return Skipped })
		if released := slices.DeleteFunc(slices.Clone(fleet), func(c Cluster) bool { return !outage.Released(c.Rank) }); len(released) > (Policy{Percent: percent}).WaveSize(size) {
			t.Errorf("seed %d: an outage released %d of %d at %d%%", seed, len(released), size, percent)
		}
	}
}

func TestARolloutThatTriedNothingStartsOnceAClusterTurnsOutToBeBehind(t *testing.T) {
	fleet := []Cluster{{Name: "a", Rank: "1", Unseen: true}, {Name: "b", Rank: "2", Unseen: true}}
	now := metav1.Unix(0, 0)
	recreated := State{}.Advance("new", fleet, Policy{Percent: 50}, now)
	if !recreated.Done || recreated.Released("2") {
		t.Fatalf("with no cluster behind, the state is %v", recreated)
	}
	fleet[1] = Cluster{Name: "b", Rank: "2", Behind: true}
	if started := recreated.Advance("new", fleet, Policy{Percent: 50}, now); started.Wave != 1 || !started.Released("1") || started.Released("2") {
		t.Errorf("with one behind, the state is %v", started)
	}
}
