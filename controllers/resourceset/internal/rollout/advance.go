package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Cluster is a selected cluster, as a rollout sees it.
type Cluster struct {
	Name string
	Rank Rank
	// Behind is set if it has another revision.
	Behind bool
	// Unseen is set if its binding has nothing of the set. It may yet turn out to be behind.
	Unseen bool
	// GotEdit is set if a rollout has brought it this revision.
	GotEdit bool
	Paused  bool
	Health  Health
}

func (c Cluster) isBehind() bool { return c.Behind }

// SortByRank puts a fleet in the order that Advance needs.
func SortByRank(fleet []Cluster) {
	slices.SortFunc(fleet, func(a, b Cluster) int { return cmp.Compare(a.Rank, b.Rank) })
}

// Advance returns the next state of the rollout of a revision. s is from [State.For], and the
// fleet is in order of rank. A failure halts any state but Done. Otherwise:
//
//	From         When                                          To
//	not started  the revision is the last good one             Done
//	             no cluster has, or had, another revision      Done and Untested
//	             no stage's selector matches any cluster       Untried, with an empty wave
//	             otherwise                                     the first wave
//	a wave       the stage has more to do                      the next wave
//	             no cluster of the stage has passed            Untried, and its waves again
//	             no later stage has anything to do             Done
//	             otherwise                                     Soaking, or the next stage
//	Untried      promoted                                      the next stage, or Done
//	Soaking      the time is up, or promoted                   Rechecking
//	Rechecking   the whole stage is still healthy              the next stage
func (s State) Advance(revision string, fleet []Cluster, policy Policy, now metav1.Time) State {
	isNew := s.Revision != revision
	notStarted := isNew || s.Untested || s.Wave == 0 && !s.Done && !s.Halted()
	// A rollout that has lost its state may have reached every cluster, and still not have passed.
	needsWaves := func(c Cluster) bool { return c.Behind || c.GotEdit && revision != s.LastGood }
	switch {
	case isNew && revision == s.LastGood:
		// A revert needs no waves, and must not be halted by the damage that it repairs.
		return State{Revision: revision, Done: true, LastGood: revision}
	case notStarted && !slices.ContainsFunc(fleet, needsWaves):
		return State{Revision: revision, Done: true, Untested: true, LastGood: s.LastGood}
	case notStarted && policy.MatchesNone(fleet):
		start := stageStartOf(0)
		return State{Revision: revision, LastGood: s.LastGood, Order: policy.Order(), Wave: 1, After: start, Through: start, Since: now, Untried: true}
	case notStarted:
		return State{Revision: revision, LastGood: s.LastGood, Order: policy.Order()}.startStage(fleet, fleet[0].Rank, policy, now)
	case s.Done || s.Halted():
		return s
	case !slices.ContainsFunc(fleet, func(c Cluster) bool { return !c.Paused }):
		return s // A move or a restore is under way, or no cluster is left.
	}

	waveIsOver, proven := true, s.Proven
	for _, c := range fleet {
		if c.Health.Result == Failed && s.Released(c.Rank) {
			s.Halt = Halt{Cluster: c.Name, Cause: c.Health.Message}
			return s
		}
		if s.InWave(c.Rank) {
			waveIsOver = waveIsOver && c.Health.Result != Pending
			proven = proven || c.Health.Result == Passed
		}
	}
	switch {
	case s.Soaking && (s.Promoted || policy.SoakIsOver(s.Since.Time, now.Time)):
		return s.recheckStage(now)
	case s.Soaking, !waveIsOver:
		return s
	}
	return s.afterWave(fleet, proven, policy, now)
}

// afterWave takes the step that follows a wave in which no cluster has failed.
func (s State) afterWave(fleet []Cluster, proven bool, policy Policy, now metav1.Time) State {
	stage := inStage(fleet, s.Stage())
	next := slices.IndexFunc(fleet, func(c Cluster) bool { return (c.Behind || c.Unseen) && c.Rank > Rank(s.Through) })
	if next >= 0 && fleet[next].Rank.Stage() == s.Stage() {
		s.Proven = proven
		s.Untried = s.Untried && !proven
		return s.nextWave(stage, policy, now)
	}

	// An outage of a whole stage must not pass for a success.
	hasEarlierStage := s.Stage() > fleet[0].Rank.Stage()
	guardsOthers := (len(stage) > 0 || policy.MatchesNone(fleet)) && next >= 0 && slices.ContainsFunc(fleet[next:], Cluster.isBehind)
	isWhollyReleased := next < 0 && s.Wave == 1 && hasEarlierStage
	if !proven && !s.Promoted && !isWhollyReleased && (guardsOthers || slices.ContainsFunc(stage, Cluster.isBehind)) {
		s.Untried = len(policy.Stages) > 0
		if len(stage) > 0 && s.Wave > 1 && now.Sub(s.Since.Time) >= RestartDelay {
			again := s.startStage(fleet, stage[0].Rank, policy, now)
			again.Untried = s.Untried
			return again
		}
		return s
	}

	switch {
	case next < 0 && (proven || s.Promoted || hasEarlierStage):
		return State{Revision: s.Revision, Done: true, LastGood: s.Revision}
	case next < 0 && slices.ContainsFunc(fleet, func(c Cluster) bool { return c.GotEdit }):
		return s // Those that got it cannot be checked for now. Untested would only start the waves again.
	case next < 0:
		return State{Revision: s.Revision, Done: true, Untested: true, LastGood: s.LastGood}
	case policy.Soaks() && !s.Rechecking && !s.Promoted && s.After != s.Through:
		s.Proven, s.Untried = proven, false
		s.Soaking, s.Since = true, now
		return s
	}
	first := slices.IndexFunc(fleet, func(c Cluster) bool { return c.Rank.Stage() > s.Stage() })
	return s.startStage(fleet, fleet[first].Rank, policy, now)
}

// startStage begins the first wave of the stage that a rank is in.
func (s State) startStage(fleet []Cluster, rank Rank, policy Policy, now metav1.Time) State {
	start := State{Revision: s.Revision, LastGood: s.LastGood, Order: s.Order, Through: rank.stageStart()}
	return start.nextWave(inStage(fleet, rank.Stage()), policy, now)
}

func (s State) nextWave(stage []Cluster, policy Policy, now metav1.Time) State {
	first := slices.IndexFunc(stage, func(c Cluster) bool { return c.Rank > Rank(s.Through) })
	last := min(first+policy.WaveSize(len(stage)), len(stage)) - 1
	s.Wave++
	s.After = s.Through
	s.Through = string(stage[last].Rank)
	s.Since = now
	return s
}

// recheckStage asks the whole stage again, since what breaks during a soak is what it is there to find.
func (s State) recheckStage(now metav1.Time) State {
	rank := Rank(s.Through)
	s.After, s.Through = rank.stageStart(), rank.stageEnd()
	s.Soaking, s.Promoted, s.Rechecking = false, false, true
	s.Since = now
	return s
}

// NextStep returns when Advance may have a new result although no cluster has reported anything.
func (s State) NextStep(policy Policy, now time.Time) (after time.Duration, needed bool) {
	switch {
	case s.Halted():
		return 0, false
	case s.Soaking:
		// Times are stored in whole seconds. After that, only a pause or a bad annotation holds the stage.
		after = s.Since.Add(policy.Soak + time.Second).Sub(now)
		return after, !policy.Manual && after > 0
	}
	return RestartDelay, s.Wave > 1 && !s.Proven
}
