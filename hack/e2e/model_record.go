package e2e

import (
	"slices"
	"time"
)

// A modelRecord is a history as it took place, up to the round that is being checked.
// Its methods answer questions about the past. The rules are in model_rules.go.
type modelRecord []recordedRound

type recordedRound struct {
	// moments begins with the state in which the round before settled.
	moments []modelMoment
	// seen is what the servers held once the round had settled.
	seen modelObservation
}

// A modelMoment is a state, with the times between which the step to it took effect.
type modelMoment struct {
	modelState
	began, ended time.Time
}

type modelObservation struct {
	objects map[string]liveObject
	reports map[string]setReport
	// writes are those of this round that the workload server accepted.
	writes []workloadWrite
}

type liveObject struct {
	modelObject
	uid         string
	terminating bool
}

// A setReport is what tether says about a set on the cluster.
type setReport struct {
	// byCondition and byCommand are set if ResourcesApplied and "tether status" say Applied.
	byCondition, byCommand bool
	// cause is from "tether status".
	cause string
}

type workloadWriter string

const (
	writtenByTether  workloadWriter = "tether"
	writtenByStock   workloadWriter = "stock"
	writtenBySomeone workloadWriter = "someone"
)

type workloadWrite struct {
	by workloadWriter
	// verb is create, patch, update or delete.
	verb, object string
	at           time.Time
}

func (r recordedRound) state() modelState { return r.moments[len(r.moments)-1].modelState }

func (r recordedRound) has(by workloadWriter, verb, object string) bool {
	return slices.ContainsFunc(r.seen.writes, func(w workloadWrite) bool { return w.by == by && w.verb == verb && w.object == object })
}

// endsApplied reports whether a set was on the cluster and Applied when the round settled.
func (r recordedRound) endsApplied(set modelSet) bool {
	then, exists := r.state().versionOf(set)
	return exists && r.state().selects(then) && r.seen.reports[set.name].byCommand
}

func (r modelRecord) last() recordedRound { return r[len(r)-1] }

func (r modelRecord) now() modelState { return r.last().state() }

func (r modelRecord) moments() (all []modelMoment) {
	for _, round := range r {
		all = append(all, round.moments...)
	}
	return all
}

// since returns the rounds after the last earlier one that ended in a certain way.
// If none did, it returns all rounds, and false.
func (r modelRecord) since(ended func(upToThen modelRecord) bool) (modelRecord, bool) {
	for length := len(r) - 1; length > 0; length-- {
		if ended(r[:length]) {
			return r[length:], true
		}
	}
	return r, false
}

func (r modelRecord) sinceApplied(set modelSet) (modelRecord, bool) {
	return r.since(func(then modelRecord) bool { return then.last().endsApplied(set) })
}

func (r modelRecord) has(by workloadWriter, verb, object string) bool {
	return slices.ContainsFunc(r, func(round recordedRound) bool { return round.has(by, verb, object) })
}

// ever reports whether something was true of a set at a moment at which it existed.
func (r modelRecord) ever(set modelSet, holds func(modelState, modelSet) bool) bool {
	return slices.ContainsFunc(r.moments(), func(m modelMoment) bool {
		then, exists := m.versionOf(set)
		return exists && holds(m.modelState, then)
	})
}

// always reports whether a set existed at every moment, and something was true of it.
func (r modelRecord) always(set modelSet, holds func(modelState, modelSet) bool) bool {
	return !slices.ContainsFunc(r.moments(), func(m modelMoment) bool {
		then, exists := m.versionOf(set)
		return !exists || !holds(m.modelState, then)
	})
}

func (r modelRecord) everListed(set modelSet, object string) bool {
	return r.ever(set, func(s modelState, then modelSet) bool { return s.lists(then, object) })
}

func (r modelRecord) everStocks(set modelSet) bool {
	return r.ever(set, func(_ modelState, then modelSet) bool { return then.stock })
}

func (r modelRecord) alwaysPaused(set modelSet) bool {
	return r.always(set, func(_ modelState, then modelSet) bool { return then.pause != notPaused })
}
