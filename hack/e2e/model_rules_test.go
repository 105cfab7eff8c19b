package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"
)

// A modelScript makes a record without servers: the test says what each round ended with.
type modelScript struct {
	*modelHistory
	record modelRecord
	// clock is the time of the next round's steps.
	clock time.Time
}

type liveObjects = map[string]liveObject

func liveIn(inventory string, fields data) liveObject {
	return liveObject{modelObject: modelObject{fields: fields, inventory: inventory}}
}

func terminatingIn(inventory string, fields data) liveObject {
	object := liveIn(inventory, fields)
	object.terminating = true
	return object
}

// newModelScript begins with two settled sets that share x. The older one, a, prunes and also ships y.
func newModelScript() *modelScript {
	s := &modelScript{modelHistory: newModelHistory(), clock: time.Unix(0, 0)}
	s.label("red", true)
	s.writeSource("s1", modelManifests{"x": {"f": "old"}, "y": {"f": "1"}})
	s.writeSource("s2", modelManifests{"x": {"f": "new", "g": "2"}})
	s.createSet(modelSet{name: "a", selector: "red", sources: []string{"s1"}, prune: true})
	s.createSet(modelSet{name: "b", selector: "red", sources: []string{"s2"}})
	s.settle(s.objectsWith(nil))
	return s
}

// objectsWith returns the objects of the first round, with some replaced.
func (*modelScript) objectsWith(changed liveObjects) liveObjects {
	objects := liveObjects{"x": liveIn("a", data{"f": "old", "g": "2"}), "y": liveIn("a", data{"f": "1"})}
	maps.Copy(objects, changed)
	return objects
}

func (s *modelScript) objectsWithout(name string) liveObjects {
	objects := s.objectsWith(nil)
	delete(objects, name)
	return objects
}

// settle ends a round with every set reported as Applied.
func (s *modelScript) settle(objects liveObjects) {
	round := recordedRound{moments: []modelMoment{{}}, seen: modelObservation{objects: objects, reports: map[string]setReport{}}}
	if len(s.record) > 0 {
		round.moments[0] = s.record.last().moments[len(s.record.last().moments)-1]
	}
	s.clock = s.clock.Add(time.Minute)
	for _, step := range s.open {
		round.moments = append(round.moments, modelMoment{modelState: step.state, began: s.clock, ended: s.clock})
	}
	for _, set := range s.state.sets {
		round.seen.reports[set.name] = setReport{byCondition: true, byCommand: true}
	}
	s.endRound()
	s.record = append(s.record, round)
}

// waits changes the last round's report of a set.
func (s *modelScript) waits(set, cause string) {
	s.record.last().seen.reports[set] = setReport{cause: cause}
}

// deletedY adds a deletion of y to the last round, so long after its steps.
func (s *modelScript) deletedY(by workloadWriter, after time.Duration) {
	seen := &s.record[len(s.record)-1].seen
	seen.writes = append(seen.writes, workloadWrite{by: by, verb: "delete", object: "y", at: s.clock.Add(after)})
}

func (s *modelScript) dropY() { s.writeSource("s1", modelManifests{"x": {"f": "old"}}) }

func (s *modelScript) editY() {
	s.writeSource("s1", modelManifests{"x": {"f": "old"}, "y": {"f": "edited"}})
}

// A rule that cannot fail would let every history pass, so each is shown a right and a wrong result.
func TestTheModelsRules(t *testing.T) {
	tests := []struct {
		name string
		play func(*modelScript)
		want []violationReason
	}{
		{name: "the oldest set wins a shared field", play: func(*modelScript) {}},
		{name: "a shared object passes to the set that remains", play: func(s *modelScript) {
			s.deleteSet("a")
			s.settle(s.objectsWith(liveObjects{"x": liveIn("", data{"f": "new", "g": "2"})}))
		}},
		{name: "a shared object keeps a deleted set's value", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.deleteSet("a")
			s.settle(s.objectsWith(liveObjects{"x": liveIn("", data{"f": "old", "g": "2"})}))
		}},
		{name: "a shared object keeps a deleted set's inventory label", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.deleteSet("a")
			s.settle(s.objectsWith(liveObjects{"x": liveIn("a", data{"f": "new", "g": "2"})}))
		}},
		{name: "a dropped field stays", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.writeSource("s1", modelManifests{"x": {"f": "old"}, "y": {"g": "3"}})
			s.settle(s.objectsWith(liveObjects{"y": liveIn("a", data{"f": "1", "g": "3"})}))
		}},
		{name: "half of a reverted edit stays", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			before := s.state.sources["s1"].objects
			s.editY()
			s.kill()
			s.writeSource("s1", before)
			s.start()
			s.settle(s.objectsWith(liveObjects{"y": liveIn("a", data{"f": "edited"})}))
		}},
		{name: "an edit to a terminating object counts as applied", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.settleDeletionOfY()
			s.editY()
			s.settle(s.objectsWith(liveObjects{"y": terminatingIn("a", data{"f": "edited"})}))
		}},
		{name: "an edit waits for a terminating object", play: func(s *modelScript) {
			s.settleDeletionOfY()
			s.editY()
			s.settle(s.objectsWith(liveObjects{"y": terminatingIn("a", data{"f": "1"})}))
			s.waits("a", "y is terminating")
		}},
		{name: "drift stays without resync", play: (*modelScript).settleDeletionOfY},
		{name: "a set waits with nothing in its way", want: []violationReason{notApplied}, play: func(s *modelScript) {
			s.editY()
			s.settle(s.objectsWith(nil))
			s.waits("a", "any cause")
		}},
		{name: "a set waits for a paused edit through a third set", play: func(s *modelScript) {
			s.writeSource("s3", modelManifests{"y": {"f": "1"}})
			s.createSet(modelSet{name: "c", selector: "red", sources: []string{"s3"}})
			s.settlePauseOf("b")
			s.writeSource("s2", modelManifests{"x": {"g": "edited"}})
			s.settle(s.objectsWith(nil))
			s.waits("a", "b is paused")
			s.waits("b", "b is paused")
			s.waits("c", "b is paused")
		}},
		{name: "a set waits for a paused edit that it has no part in", want: []violationReason{notApplied}, play: func(s *modelScript) {
			s.writeSource("s3", modelManifests{"z": {"f": "3"}})
			s.createSet(modelSet{name: "c", selector: "red", sources: []string{"s3"}})
			s.settlePauseOf("b")
			s.writeSource("s2", modelManifests{"x": {"g": "edited"}})
			s.settle(s.objectsWith(nil))
			s.waits("a", "b is paused")
			s.waits("b", "b is paused")
			s.waits("c", "b is paused")
		}},
		{name: "a faulty set counts as applied", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.breakSource("s1")
			s.settle(s.objectsWith(nil))
		}},
		{name: "a faulty set gives no cause", want: []violationReason{waitsWithoutCause}, play: func(s *modelScript) {
			s.breakSource("s1")
			s.settle(s.objectsWith(nil))
			s.waits("a", "")
		}},
		{name: "a shared object loses a faulty set's value", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.breakSource("s1")
			s.settle(s.objectsWith(liveObjects{"x": liveIn("", data{"f": "new", "g": "2"})}))
			s.waits("a", "s1 does not parse")
		}},
		{name: "a set begins to share an object with a broken source", play: func(s *modelScript) {
			s.breakSource("s1")
			s.writeSource("s3", modelManifests{"y": {"g": "3"}})
			s.createSet(modelSet{name: "c", selector: "red", sources: []string{"s3"}})
			s.settle(s.objectsWith(liveObjects{"y": liveIn("", data{"g": "3"})}))
			s.waits("a", "s1 does not parse")
		}},
		{name: "an ApplyOnce set has not created its object", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.writeSource("s3", modelManifests{"z": {"f": "3"}})
			s.createSet(modelSet{name: "c", selector: "red", sources: []string{"s3"}, applyOnce: true})
			s.settle(s.objectsWith(nil))
		}},
		{name: "a dropped object is pruned", play: func(s *modelScript) {
			s.dropY()
			s.settle(s.objectsWithout("y"))
			s.deletedY(writtenByTether, modelPruneDelay)
		}},
		{name: "a dropped object stays", want: []violationReason{falselyApplied}, play: func(s *modelScript) {
			s.dropY()
			s.settle(s.objectsWith(nil))
		}},
		{name: "pruning comes before its delay", want: []violationReason{wronglyDeleted}, play: func(s *modelScript) {
			s.dropY()
			s.settle(s.objectsWithout("y"))
			s.deletedY(writtenByTether, time.Second)
		}},
		{name: "an object that moved is pruned and created again", want: []violationReason{wronglyDeleted}, play: func(s *modelScript) {
			s.dropY()
			s.writeSource("s2", modelManifests{"x": {"f": "new", "g": "2"}, "y": {"f": "1"}})
			s.settle(s.objectsWith(liveObjects{"y": liveIn("", data{"f": "1"})}))
			s.deletedY(writtenByTether, modelPruneDelay)
		}},
		{name: "a set prunes a cluster that it no longer selects", want: []violationReason{wronglyDeleted}, play: func(s *modelScript) {
			s.dropY()
			s.label("red", false)
			s.settle(s.objectsWithout("y"))
			s.deletedY(writtenByTether, modelPruneDelay)
		}},
		{name: "a paused set's edit is sent", want: []violationReason{wronglySent}, play: func(s *modelScript) {
			s.settlePauseOf("a")
			s.editY()
			s.settle(s.objectsWith(liveObjects{"y": liveIn("a", data{"f": "edited"})}))
		}},
		{name: "a paused set loses a field", want: []violationReason{wronglySent}, play: func(s *modelScript) {
			s.settlePauseOf("b")
			s.writeSource("s2", modelManifests{"x": {"f": "new"}})
			s.settle(s.objectsWith(liveObjects{"x": liveIn("a", data{"f": "old"})}))
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			script := newModelScript()
			test.play(script)
			violations := script.record.violations()
			var got []violationReason
			for _, violation := range violations {
				got = append(got, violation.reason)
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", violations, test.want)
			}
		})
	}
}

func (s *modelScript) settleDeletionOfY() {
	s.inWorkload(addFinalizer, "y")
	s.inWorkload(deleteObject, "y")
	s.settle(s.objectsWith(liveObjects{"y": terminatingIn("a", data{"f": "1"})}))
	s.deletedY(writtenBySomeone, 0)
}

func (s *modelScript) settlePauseOf(set string) {
	s.pause(set, pausedByTether)
	s.settle(s.objectsWith(nil))
}

func TestASeedGivesOneHistory(t *testing.T) {
	describe := func(seed uint64, rounds int) string {
		return generateHistory(seed, 1, rounds, modelMoves).describe(shortRounds)
	}
	if describe(1, shortRounds) != describe(1, longRounds) {
		t.Error("the long history of a seed does not begin with its short one")
	}
	if describe(1, shortRounds) == describe(2, shortRounds) {
		t.Error("two seeds give the same history")
	}
}

func TestTheShortRunPlaysEveryMove(t *testing.T) {
	played := map[string]int{}
	for number := 1; number <= shortHistories; number++ {
		maps.Copy(played, generateHistory(1, number, shortRounds, modelMoves).played)
	}
	for _, move := range modelMoves {
		if played[move.name] == 0 {
			t.Errorf("with the default seed, no history plays the move %s", move.name)
		}
	}
}
