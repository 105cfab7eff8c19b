package e2e

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// The rules of the model. They come from the documentation, and must stay independent
// of the worker: no model_*.go file imports anything of it.

const (
	// modelPruneDelay is the documented time between an edit and its pruning.
	modelPruneDelay = 3 * time.Second
	// modelWatchLag is how old the state may be on which tether decides to delete.
	// It is below modelPruneDelay, so an object that moves in two quick edits is covered.
	modelWatchLag = 2 * time.Second
)

type violationReason string

const (
	falselyApplied    violationReason = "FalselyApplied"
	notApplied        violationReason = "NotApplied"
	waitsWithoutCause violationReason = "WaitsWithoutCause"
	wronglyDeleted    violationReason = "WronglyDeleted"
	wronglySent       violationReason = "WronglySent"
)

// A modelViolation is one difference between the model and what was seen.
type modelViolation struct {
	reason violationReason
	// subject is a set, or for a wrong write an object.
	subject, detail string
}

func (v modelViolation) String() string {
	return fmt.Sprintf("%s %s: %s", v.reason, v.subject, v.detail)
}

// violations checks the last round against every rule.
func (r modelRecord) violations() []modelViolation {
	return slices.Concat(r.wrongDeletions(), r.falseReports(), r.needlessWaits(), r.unreleasedValues(), r.lostFields())
}

// isReportedApplied goes by the condition only while tether keeps that up to date.
// tether makes no promise for a set of stock's.
func (r modelRecord) isReportedApplied(set modelSet) bool {
	report := r.last().seen.reports[set.name]
	return !set.stock && (report.byCommand || report.byCondition && r.now().tetherRuns(set))
}

// falseReports: the cluster holds the desired state of every set that is reported as Applied.
func (r modelRecord) falseReports() (found []modelViolation) {
	for _, set := range r.now().selecting() {
		if !r.isReportedApplied(set) {
			continue
		}
		differences := r.missingCreations(set)
		if !set.applyOnce {
			differences = slices.Concat(r.wrongObjects(set), r.unprunedObjects(set))
		}
		for _, difference := range differences {
			report := r.last().seen.reports[set.name]
			detail := fmt.Sprintf("%s (Applied by the condition: %t, by tether status: %t)", difference, report.byCondition, report.byCommand)
			found = append(found, modelViolation{falselyApplied, set.name, detail})
		}
	}
	return found
}

func (r modelRecord) wrongObjects(set modelSet) (differences []string) {
	if r.now().isFaulty(set) {
		return []string{"one of its sources does not parse"}
	}
	for _, object := range r.now().manifestsOf(set).names() {
		isHeld := func(want modelObject) bool { return r.holds(object, want) }
		if slices.ContainsFunc(r.acceptable(object), isHeld) || r.mayHaveDrifted(set, object) {
			continue
		}
		want := r.now().desired(object)
		differences = append(differences, fmt.Sprintf("%s, want %s", r.describeLive(object), describeModelObject(want)))
	}
	return differences
}

func (r modelRecord) unprunedObjects(set modelSet) (differences []string) {
	for _, object := range modelObjectNames {
		live := r.last().seen.objects[object]
		left := live.inventory == set.name && len(r.now().shippers(object)) == 0
		if left && !live.terminating && r.now().allowsPruning(set) {
			differences = append(differences, r.describeLive(object)+", want it pruned")
		}
	}
	return differences
}

// missingCreations lists what an ApplyOnce set has failed to create. It owes only the
// objects that a source had when it first reached the cluster, and has had ever since.
func (r modelRecord) missingCreations(set modelSet) (differences []string) {
	if r.everStocks(set) {
		return nil
	}
	for _, source := range set.sources {
		shipsSource := func(s modelState) bool {
			then, exists := s.versionOf(set)
			return exists && s.selects(then) && slices.Contains(then.sources, source)
		}
		firstRound := slices.IndexFunc(r, func(round recordedRound) bool {
			return slices.ContainsFunc(round.moments, func(m modelMoment) bool { return shipsSource(m.modelState) })
		})
		moments := r[firstRound:].moments()
		moments = moments[slices.IndexFunc(moments, func(m modelMoment) bool { return shipsSource(m.modelState) }):]
		for _, object := range r.now().sources[source].objects.names() {
			lapsed := slices.ContainsFunc(moments, func(m modelMoment) bool {
				return !shipsSource(m.modelState) || m.sources[source].objects[object] == nil
			})
			live, exists := r.last().seen.objects[object]
			if (!exists || live.terminating) && !lapsed && !r[firstRound:].has(writtenBySomeone, "delete", object) {
				differences = append(differences, r.describeLive(object)+", want it created")
			}
		}
	}
	return differences
}

// needlessWaits: a set that tether runs becomes Applied unless it has a reason to wait, and else names a cause.
func (r modelRecord) needlessWaits() (found []modelViolation) {
	for _, set := range r.now().selecting() {
		report := r.last().seen.reports[set.name]
		switch {
		case r.mustBeApplied(set) && (!report.byCondition || !report.byCommand):
			found = append(found, modelViolation{notApplied, set.name, fmt.Sprintf("it has no reason to wait, and tether reports %+v", report)})
		case r.now().tetherRuns(set) && !report.byCommand && report.cause == "":
			found = append(found, modelViolation{waitsWithoutCause, set.name, "tether status gives no cause"})
		}
	}
	return found
}

func (r modelRecord) mustBeApplied(set modelSet) bool {
	shipsTerminating := slices.ContainsFunc(r.now().manifestsOf(set).names(), func(object string) bool {
		return r.last().seen.objects[object].terminating
	})
	return r.now().selects(set) && r.now().tetherRuns(set) && !shipsTerminating && !r.mayBeHeldBack(set)
}

// mayBeHeldBack reports whether a set may depend on a change that must not go out yet.
func (r modelRecord) mayBeHeldBack(set modelSet) bool {
	now := r.now()
	return slices.ContainsFunc(now.selecting(), func(other modelSet) bool {
		if now.isFaulty(other) {
			return other.id == set.id || set.prune || r.mayShare(set, other)
		}
		return other.pause != notPaused && !other.applyOnce && r.mayHaveUndeliveredEdit(other) && r.mayShare(set, other)
	})
}

// mayShare also counts an object that either set has dropped since it was last Applied.
// Sharing is transitive: if a waits for b, then so does a set that shares another object with a.
func (r modelRecord) mayShare(set, other modelSet) bool {
	ours, _ := r.sinceApplied(set)
	theirs, _ := r.sinceApplied(other)
	linked := map[string]bool{}
	for _, object := range modelObjectNames {
		linked[object] = theirs.everListed(other, object)
	}
	isLinked := func(object string) bool { return linked[object] }
	// No chain is longer than the number of objects.
	for range modelObjectNames {
		for _, moment := range theirs.moments() {
			for _, between := range moment.selecting() {
				objects := moment.manifestsOf(between).names()
				if between.applyOnce || !slices.ContainsFunc(objects, isLinked) {
					continue
				}
				for _, object := range objects {
					linked[object] = true
				}
			}
		}
	}
	return slices.ContainsFunc(modelObjectNames, func(object string) bool { return linked[object] && ours.everListed(set, object) })
}

// mayHaveUndeliveredEdit is false if a set is as it was when it was last Applied, and
// nothing else of it can have been sent in between.
func (r modelRecord) mayHaveUndeliveredEdit(set modelSet) bool {
	rounds, wasApplied := r.sinceApplied(set)
	if !wasApplied {
		return true
	}
	now := r.now()
	isAsNow := func(s modelState, then modelSet) bool {
		sameSources := slices.Equal(then.sources, set.sources) && !slices.ContainsFunc(set.sources, func(name string) bool {
			return s.sources[name].broken || !s.sources[name].objects.equal(now.sources[name].objects)
		})
		return sameSources && then.prune == set.prune
	}
	applied := rounds[0].moments[0].modelState
	asApplied, _ := applied.versionOf(set)
	if !isAsNow(applied, asApplied) || !rounds.always(set, modelState.selects) {
		return true
	}
	return slices.ContainsFunc(rounds, func(round recordedRound) bool {
		return !modelRecord{round}.alwaysPaused(set) && !modelRecord{round}.always(set, isAsNow)
	})
}

// wrongDeletions: tether deletes only what has left a pruning set that it runs, and that no selecting set ships.
func (r modelRecord) wrongDeletions() (found []modelViolation) {
	for _, write := range r.last().seen.writes {
		if write.by == writtenByTether && write.verb == "delete" && !r.mayPrune(write.object, write.at) {
			sinceLastStep := write.at.Sub(r.last().moments[len(r.last().moments)-1].ended).Round(time.Millisecond)
			detail := fmt.Sprintf("tether deleted it %s after the last step. It is shipped by %v", sinceLastStep, modelSetNamesOf(r.now().shippers(write.object)))
			found = append(found, modelViolation{wronglyDeleted, write.object, detail})
		}
	}
	return found
}

func modelSetNamesOf(sets []modelSet) (names []string) {
	for _, set := range sets {
		names = append(names, set.name)
	}
	return names
}

func (r modelRecord) mayPrune(object string, at time.Time) bool {
	for _, name := range modelSetNames {
		// Once a set has finished pruning, what left it before is no longer its own.
		rounds, _ := r.since(func(then modelRecord) bool {
			set := then.now().setNamed(name)
			return set != nil && then.now().tetherRuns(*set) && then.now().allowsPruning(*set) && then.last().endsApplied(*set)
		})
		if rounds.mayPruneFor(name, object, at) {
			return true
		}
	}
	return false
}

// mayPruneFor goes by the set's name, because a later set of that name takes over the inventory.
func (r modelRecord) mayPruneFor(name, object string, at time.Time) bool {
	moments := r.moments()
	var mayBeLabelled bool
	var leftAt time.Time
	for i, moment := range moments {
		set := moment.setNamed(name)
		if set != nil && moment.lists(*set, object) {
			mayBeLabelled = mayBeLabelled || set.prune
			leftAt = time.Time{}
			continue
		}
		if leftAt.IsZero() {
			leftAt = moment.began
		}
		isLast := i == len(moments)-1
		isRecent := !moment.began.After(at) && (isLast || at.Sub(moments[i+1].ended) < modelWatchLag)
		prunes := set != nil && moment.tetherRuns(*set) && moment.allowsPruning(*set)
		isDue := mayBeLabelled && at.Sub(leftAt) >= modelPruneDelay && len(moment.shippers(object)) == 0
		if isRecent && prunes && isDue {
			return true
		}
	}
	return false
}

// unreleasedValues: nothing reaches the cluster from a set that is paused or does not select it.
func (r modelRecord) unreleasedValues() (found []modelViolation) {
	for _, object := range modelObjectNames {
		fields := r.last().seen.objects[object].fields
		for _, field := range slices.Sorted(maps.Keys(fields)) {
			released := slices.ContainsFunc(r, func(round recordedRound) bool { return round.mayRelease(object, field, fields[field]) })
			if !released {
				detail := fmt.Sprintf("it has %s:%s, which no selecting set has shipped while it was not paused", field, fields[field])
				found = append(found, modelViolation{wronglySent, object, detail})
			}
		}
	}
	return found
}

// mayRelease combines the moments of a round freely, because the watches on sets, sources
// and Clusters may bring their changes in any order.
func (r recordedRound) mayRelease(object, field, value string) bool {
	round := modelRecord{r}
	for _, moment := range r.moments {
		for _, set := range moment.sets {
			hasValue := slices.ContainsFunc(r.moments, func(m modelMoment) bool { return m.hasValue(set, object, field, value) })
			if hasValue && round.ever(set, modelState.selects) && !round.alwaysPaused(set) {
				return true
			}
		}
	}
	return false
}

// lostFields: the fields that a paused set had delivered stay, even if it has dropped them since.
func (r modelRecord) lostFields() (found []modelViolation) {
	if len(r) < 2 {
		return nil
	}
	for _, set := range r.now().selecting() {
		rounds, wasApplied := r.sinceApplied(set)
		if set.applyOnce || !wasApplied || !rounds.alwaysPaused(set) || !rounds.always(set, modelState.selects) {
			continue
		}
		applied := rounds[0].moments[0].modelState
		asApplied, _ := applied.versionOf(set)
		delivered := applied.manifestsOf(asApplied)
		for _, object := range delivered.names() {
			before, after := r[len(r)-2].seen.objects[object], r.last().seen.objects[object]
			if before.uid != after.uid || r.last().has(writtenByStock, "patch", object) {
				continue
			}
			for _, field := range slices.Sorted(maps.Keys(delivered[object])) {
				if before.fields[field] != "" && after.fields[field] == "" {
					found = append(found, modelViolation{wronglySent, object, fmt.Sprintf("it has lost the field %s of the paused set %s", field, set.name)})
				}
			}
		}
	}
	return found
}

func (r modelRecord) describeLive(object string) string {
	live, exists := r.last().seen.objects[object]
	switch {
	case !exists:
		return object + " is missing"
	case live.terminating:
		return object + " is terminating"
	}
	return object + " is " + describeModelObject(live.modelObject)
}

func describeModelObject(o modelObject) string {
	if o.inventory == "" {
		return describeFields(o.fields) + " in no inventory"
	}
	return describeFields(o.fields) + " in the inventory of " + o.inventory
}
