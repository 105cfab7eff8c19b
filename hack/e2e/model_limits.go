package e2e

import "slices"

// The documented limits of "Applied": where an object may differ from its desired
// state although tether has done all that it promises. Each is as narrow as the
// documentation allows, because a wide one would hide a fault.

// holds reports whether the cluster has an object as wanted, apart from fields that are not tether's.
func (r modelRecord) holds(object string, want modelObject) bool {
	live, exists := r.last().seen.objects[object]
	if !exists || live.terminating || want.fields == nil || live.inventory != want.inventory {
		return false
	}
	for field, value := range want.fields {
		if live.fields[field] != value {
			return false
		}
	}
	for field, value := range live.fields {
		if want.fields[field] == "" && !r.mayBeOthersField(object, field, value) {
			return false
		}
	}
	return true
}

// isRight reports whether an object's desired state is known, and in the cluster.
func (r modelRecord) isRight(object string) bool {
	now := r.now()
	return !slices.ContainsFunc(now.shippers(object), now.isFaulty) && r.holds(object, now.desired(object))
}

func (r modelRecord) sinceRight(object string) modelRecord {
	rounds, _ := r.since(func(then modelRecord) bool { return then.isRight(object) })
	return rounds
}

// acceptable returns an object's desired state. tether cannot read a source that does not
// parse, so that source may count as it was at any time since the object was last right.
func (r modelRecord) acceptable(object string) []modelObject {
	now := r.now()
	acceptable := []modelObject{now.desired(object)}
	if !slices.ContainsFunc(now.selecting(), now.isFaulty) {
		return acceptable
	}
	for _, moment := range r.sinceRight(object).moments() {
		mixed := now.clone()
		for name, source := range now.sources {
			if source.broken {
				mixed.sources[name] = moment.sources[name]
			}
		}
		for i, set := range mixed.sets {
			then, existed := moment.versionOf(set)
			mixed.sets[i].sources = slices.DeleteFunc(set.sources, func(name string) bool {
				wasShipped := existed && moment.selects(then) && slices.Contains(then.sources, name)
				return now.sources[name].broken && !wasShipped
			})
		}
		acceptable = append(acceptable, mixed.desired(object))
	}
	if !r.wasSharedWithFaultySet(object) {
		acceptable = append(acceptable, now.withoutBrokenSources().desired(object))
	}
	return acceptable
}

// wasSharedWithFaultySet reports whether a set that ships an object already shared it with a
// set that is faulty now, when it was last right. Only then can tether know of the sharing.
func (r modelRecord) wasSharedWithFaultySet(object string) bool {
	now := r.now()
	var faulty, sound bool
	for _, then := range r.sinceRight(object).moments()[0].shippers(object) {
		set, exists := now.versionOf(then)
		if !exists || set.applyOnce || !now.selects(set) || !now.lists(set, object) {
			continue
		}
		faulty = faulty || now.isFaulty(set)
		sound = sound || !now.isFaulty(set)
	}
	return faulty && sound
}

// mayBeOthersField reports whether stock or an ApplyOnce set may have written a field.
// Such a field stays, until a set of tether's has had it alone and then drops it.
func (r modelRecord) mayBeOthersField(object, field, value string) bool {
	isOthers := func(set modelSet) bool { return set.stock || set.applyOnce }
	written := slices.ContainsFunc(r.moments(), func(m modelMoment) bool {
		return slices.ContainsFunc(m.selecting(), func(set modelSet) bool { return isOthers(set) && m.hasValue(set, object, field, value) })
	})
	if !written {
		return false
	}
	for _, set := range r.now().shippers(object) {
		rounds, hadField := r.since(func(then modelRecord) bool {
			version, _ := then.now().versionOf(set)
			return then.last().endsApplied(set) && then.now().manifestsOf(version)[object][field] == value
		})
		sharedWithOthers := slices.ContainsFunc(rounds.moments(), func(m modelMoment) bool {
			return slices.ContainsFunc(m.selecting(), func(other modelSet) bool { return isOthers(other) && r.everListed(other, object) })
		})
		if hadField && !sharedWithOthers {
			return false
		}
	}
	return true
}

// mayHaveDrifted reports whether an object may have changed in a way that tether need not
// notice for this set, and the set has had no reason to send it since.
func (r modelRecord) mayHaveDrifted(set modelSet, object string) bool {
	resyncs := set.resync && r.now().tetherRuns(set) && !r.mayBeHeldBack(set)
	if resyncs || r.hadToSend(set, object) {
		return false
	}
	sinceSent, _ := r.since(func(then modelRecord) bool { return then.isRight(object) || then.hadToSend(set, object) })
	return sinceSent.has(writtenBySomeone, "delete", object) || sinceSent.hasUntracedStockWrite(object) || r.mayTrustStock(set, object)
}

// hadToSend reports whether the last round changed what a set of tether's wants of an
// object, with nothing to hold that back and no other writer to undo it.
func (r modelRecord) hadToSend(set modelSet, object string) bool {
	round := r[len(r)-1:]
	now := r.now()
	set, exists := now.versionOf(set)
	if len(r) < 2 || !exists || !now.selects(set) || !now.lists(set, object) || !now.tetherRuns(set) {
		return false
	}
	disturbed := round.has(writtenBySomeone, "delete", object) || round.has(writtenByStock, "patch", object)
	if disturbed || round.everStocks(set) || r.mayBeHeldBack(set) {
		return false
	}
	previous := r[len(r)-2]
	before, existed := previous.state().versionOf(set)
	if !existed {
		return true
	}
	changed := !previous.state().lists(before, object) || !previous.state().desired(object).equal(now.desired(object))
	return changed && previous.endsApplied(set) && previous.state().tetherRuns(before)
}

// hasUntracedStockWrite reports whether stock overwrote an object for a set that then ceased
// to ship it. While that set ships the object, its record tells tether of the write.
func (r modelRecord) hasUntracedStockWrite(object string) bool {
	if !r.has(writtenByStock, "patch", object) {
		return false
	}
	moments := r.moments()
	for i, moment := range moments[:len(moments)-1] {
		for _, set := range moment.shippers(object) {
			stillShips := slices.ContainsFunc(moments[i+1].shippers(object), func(next modelSet) bool { return next.id == set.id })
			if !stillShips && !set.applyOnce && r.everStocks(set) {
				return true
			}
		}
	}
	return false
}

// mayTrustStock reports whether a set was taken from stock, and the object has not been
// right since. Taking a set sends nothing, so the object stays as it was found.
func (r modelRecord) mayTrustStock(set modelSet, object string) bool {
	rounds, _ := r.since(func(then modelRecord) bool {
		version, _ := then.now().versionOf(set)
		isServed := then.last().endsApplied(set) && then.now().tetherRuns(version)
		return isServed && then.isRight(object) || then.hadToSend(set, object)
	})
	return rounds.everStocks(set)
}
