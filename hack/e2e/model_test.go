package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// The model test plays random histories of add-ons on real servers, and checks each
// settled point against an independent model.
//
//   - model_state.go has what the user asks for, and the desired state that follows from it.
//   - model_steps.go has the single steps, and model_moves.go draws them from a seed.
//   - model_driver.go carries out a step, and model_observe.go reads the result.
//   - model_rules.go judges the result, within the documented limits of model_limits.go.
//
// Values, stages and uninstall need several clusters, and have a model of their own in model_fleet.go.
//
// To cover a new behaviour, add its setting to modelState, a step and a move that change
// it, its rendering to the driver, and its effect to the rules.

var withoutMoves = flag.String("without-moves", "", "moves that the model test leaves out, such as tether-pause for a release that lacks it")

const (
	shortHistories, shortRounds = 6, 14
	longHistories, longRounds   = 18, 60
)

func TestAddOnsMatchTheModel(t *testing.T) {
	histories, rounds := longHistories, longRounds
	if !*sweep {
		t.Parallel()
		histories, rounds = shortHistories, shortRounds
	}
	moves := slices.Clone(modelMoves)
	for name := range strings.FieldsFuncSeq(*withoutMoves, func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(moves, func(move modelMove) bool { return move.name == name })
		if i < 0 {
			t.Fatalf("-without-moves: there is no move %q", name)
		}
		moves = slices.Delete(moves, i, i+1)
	}
	for number := 1; number <= histories; number++ {
		t.Run(fmt.Sprint("history-", number), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("To replay, in hack/: go test ./e2e -run='^%s$' -seed=%d -sweep=%t -without-moves=%s", t.Name(), *seed, *sweep, *withoutMoves)
				}
			})
			playHistory(t, generateHistory(*seed, number, rounds, moves).modelHistory)
		})
	}
}

func playHistory(t *testing.T, history *modelHistory) {
	d := newModelDriver(t)
	begun := 0
	defer func() {
		if t.Failed() {
			t.Logf("The history so far:\n%s%s", history.describe(begun), d.describeServers())
		}
	}()
	for _, round := range history.rounds {
		begun++
		for _, step := range round {
			d.perform(step)
		}
		if err := d.settle(); err != nil {
			t.Fatalf("after round %d: %v", begun, err)
		}
	}

	var required, reported, compared, drifted int
	for i := range d.record {
		record := d.record[:i+1]
		for _, set := range record.now().selecting() {
			if record.mustBeApplied(set) {
				required++
			}
			if !record.isReportedApplied(set) || set.applyOnce {
				continue
			}
			reported++
			for object := range record.now().manifestsOf(set) {
				compared++
				if !record.isRight(object) {
					drifted++
				}
			}
		}
	}
	t.Logf("In %d rounds, a set had to be Applied %d times. %d reports of Applied were checked on %d objects, of which %d differed within a documented limit",
		begun, required, reported, compared, drifted)
	if required == 0 {
		t.Error("the model never required a set to be Applied")
	}
}
