package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
)

// There are few names, so that sets often share an object and a name is often used again.
var (
	modelSetNames    = []string{"a", "b", "c", "d"}
	modelSourceNames = []string{"s1", "s2", "s3", "s4", "s5"}
	modelObjectNames = []string{"v", "w", "x", "y", "z", modelRole}
	modelFieldNames  = []string{"f", "g", modelListField}
	modelLabelNames  = []string{"red", "blue"}
)

// A modelMove adds a few related steps to a history, or none if the state does not allow them.
type modelMove struct {
	name   string
	weight int
	play   func(*historyGenerator)
}

var modelMoves = []modelMove{
	{name: "create", weight: 8, play: (*historyGenerator).createRandomSet},
	{name: "delete", weight: 4, play: (*historyGenerator).deleteRandomSet},
	{name: "edit", weight: 12, play: (*historyGenerator).editSource},
	{name: "revert", weight: 4, play: (*historyGenerator).editAndRevert},
	{name: "relist", weight: 3, play: (*historyGenerator).changeSourceList},
	{name: "move-object", weight: 5, play: (*historyGenerator).moveObject},
	{name: "move-source", weight: 3, play: (*historyGenerator).moveSource},
	{name: "toggle-prune", weight: 2, play: (*historyGenerator).togglePrune},
	{name: "break", weight: 2, play: (*historyGenerator).breakRandomSource},
	{name: "tether-pause", weight: 3, play: func(g *historyGenerator) { g.pauseRandomSet(pausedByTether) }},
	{name: "cluster-api-pause", weight: 3, play: func(g *historyGenerator) { g.pauseRandomSet(pausedByClusterAPI) }},
	{name: "hand-over", weight: 4, play: (*historyGenerator).handOver},
	{name: "flap", weight: 5, play: (*historyGenerator).flapLabel},
	{name: "kill", weight: 2, play: (*historyGenerator).killForAWhile},
	{name: "interrupt", weight: 4, play: (*historyGenerator).interruptEdit},
	{name: "prune-terminating", weight: 3, play: (*historyGenerator).pruneWithFinalizer},
	{name: "delete-terminating", weight: 2, play: (*historyGenerator).deleteWithFinalizer},
}

// A historyGenerator writes a history from a seed alone, so a seed always gives the same steps.
type historyGenerator struct {
	*modelHistory
	random *rand.Rand
	// followUps end what a move began, such as a pause. Other moves come in between.
	followUps []modelFollowUp
	// finalized has the objects that were given a finalizer.
	finalized map[string]bool
	// played counts the moves that added steps.
	played map[string]int
}

type modelFollowUp struct {
	round int
	play  func()
}

// generateHistory returns a seed's history of that number. With more rounds, it has the same beginning.
func generateHistory(seed uint64, number, rounds int, moves []modelMove) *historyGenerator {
	g := &historyGenerator{
		modelHistory: newModelHistory(),
		random:       rand.New(rand.NewPCG(seed, uint64(number))),
		finalized:    map[string]bool{},
		played:       map[string]int{},
	}
	g.setUp()
	var weighted []modelMove
	for _, move := range moves {
		weighted = append(weighted, slices.Repeat([]modelMove{move}, move.weight)...)
	}
	for len(g.rounds) < rounds {
		g.playFollowUps()
		for range 1 + g.random.IntN(2) {
			move := pickOne(g, weighted)
			before := g.countSteps()
			move.play(g)
			if g.countSteps() > before {
				g.played[move.name]++
			}
		}
		g.endRound()
	}
	return g
}

func (g *historyGenerator) countSteps() int { return len(slices.Concat(g.rounds...)) + len(g.open) }

func (g *historyGenerator) setUp() {
	for _, label := range modelLabelNames {
		g.label(label, true)
	}
	for _, source := range modelSourceNames {
		objects := modelManifests{}
		for range 3 {
			objects[pickOne(g, modelObjectNames)] = g.newFields()
		}
		g.writeSource(source, objects)
	}
	for range 3 {
		g.createRandomSet()
	}
	g.endRound()
}

// later plays a follow-up so many rounds after this one.
func (g *historyGenerator) later(rounds int, play func()) {
	g.followUps = append(g.followUps, modelFollowUp{round: len(g.rounds) + rounds, play: play})
}

// nowOrLater plays a follow-up at once, or within so many rounds.
func (g *historyGenerator) nowOrLater(rounds int, play func()) {
	delay := g.random.IntN(rounds + 1)
	if delay == 0 {
		play()
		return
	}
	g.later(delay, play)
}

func (g *historyGenerator) playFollowUps() {
	waiting := g.followUps
	g.followUps = nil
	for _, followUp := range waiting {
		if followUp.round <= len(g.rounds) {
			followUp.play()
		} else {
			g.followUps = append(g.followUps, followUp)
		}
	}
}

func pickOne[T any](g *historyGenerator, choices []T) T { return choices[g.random.IntN(len(choices))] }

func (g *historyGenerator) oneIn(n int) bool { return g.random.IntN(n) == 0 }

func (g *historyGenerator) inEitherOrder(first, second func()) {
	if g.oneIn(3) {
		first, second = second, first
	}
	first()
	second()
}

func (g *historyGenerator) pickSet(wanted func(modelSet) bool) (modelSet, bool) {
	sets := g.state.setsWhere(func(set modelSet) bool { return !set.deleting && wanted(set) })
	if len(sets) == 0 {
		return modelSet{}, false
	}
	return pickOne(g, sets), true
}

func anyModelSet(modelSet) bool { return true }

// pickSource prefers the sources that some set lists. It returns a copy of the objects.
func (g *historyGenerator) pickSource() (string, modelManifests) {
	names := slices.Clone(modelSourceNames)
	for _, set := range g.state.sets {
		names = append(names, slices.Repeat(set.sources, 4)...)
	}
	name := pickOne(g, names)
	return name, g.state.sources[name].objects.clone()
}

func (g *historyGenerator) newValue() string {
	g.serial++
	return fmt.Sprint("v", g.serial)
}

func (g *historyGenerator) newFields() data {
	fields := data{}
	for range 2 {
		fields[pickOne(g, modelFieldNames)] = g.newValue()
	}
	return fields
}

func (g *historyGenerator) createRandomSet() {
	name := pickOne(g, modelSetNames)
	if g.state.setNamed(name) != nil {
		return
	}
	set := modelSet{name: name, selector: pickOne(g, modelLabelNames), applyOnce: g.oneIn(7), stock: g.oneIn(7)}
	set.sources = slices.Compact([]string{pickOne(g, modelSourceNames), pickOne(g, modelSourceNames)}[:1+g.random.IntN(2)])
	set.prune = !set.applyOnce && !g.oneIn(4)
	set.resync = !set.applyOnce && g.oneIn(10)
	g.createSet(set)
}

func (g *historyGenerator) deleteRandomSet() {
	set, found := g.pickSet(anyModelSet)
	if found && len(g.state.sets) > 2 {
		g.deleteSet(set.name)
	}
}

// edited changes one object or field. No source or object is left empty.
func (g *historyGenerator) edited(objects modelManifests) modelManifests {
	objects = objects.clone()
	name := pickOne(g, objects.names())
	switch choice := g.random.IntN(4); {
	case choice == 0 && len(objects) > 1:
		delete(objects, name)
	case choice == 1 && len(objects[name]) > 1:
		delete(objects[name], pickOne(g, slices.Sorted(maps.Keys(objects[name]))))
	case choice == 2:
		objects[name][pickOne(g, modelFieldNames)] = g.newValue()
	default:
		objects[pickOne(g, modelObjectNames)] = g.newFields()
	}
	return objects
}

func (g *historyGenerator) editSource() {
	name, objects := g.pickSource()
	g.writeSource(name, g.edited(objects))
}

func (g *historyGenerator) editAndRevert() {
	name, objects := g.pickSource()
	g.writeSource(name, g.edited(objects))
	g.nowOrLater(2, func() { g.writeSource(name, objects) })
}

func withoutSource(sources []string, dropped string) []string {
	return slices.DeleteFunc(slices.Clone(sources), func(name string) bool { return name == dropped })
}

// changeSourceList drops a source, adds one, or moves one to the end.
func (g *historyGenerator) changeSourceList() {
	set, found := g.pickSet(anyModelSet)
	if !found {
		return
	}
	if len(set.sources) > 1 && g.oneIn(2) {
		g.listSources(set.name, withoutSource(set.sources, pickOne(g, set.sources))...)
		return
	}
	source := pickOne(g, modelSourceNames)
	g.listSources(set.name, append(withoutSource(set.sources, source), source)...)
}

// moveObject moves an object to another source, which may be the same set's or another's.
func (g *historyGenerator) moveObject() {
	from, fromObjects := g.pickSource()
	to, toObjects := g.pickSource()
	if from == to || len(fromObjects) == 1 {
		return
	}
	object := pickOne(g, fromObjects.names())
	toObjects[object] = fromObjects[object]
	delete(fromObjects, object)
	g.inEitherOrder(func() { g.writeSource(from, fromObjects) }, func() { g.writeSource(to, toObjects) })
}

func (g *historyGenerator) moveSource() {
	from, found := g.pickSet(func(set modelSet) bool { return len(set.sources) > 1 })
	if !found {
		return
	}
	source := pickOne(g, from.sources)
	to, found := g.pickSet(func(set modelSet) bool { return !slices.Contains(set.sources, source) })
	if !found {
		return
	}
	g.inEitherOrder(
		func() { g.listSources(from.name, withoutSource(from.sources, source)...) },
		func() { g.listSources(to.name, append(slices.Clone(to.sources), source)...) },
	)
}

func (g *historyGenerator) togglePrune() {
	set, found := g.pickSet(func(set modelSet) bool { return !set.applyOnce })
	if found {
		g.setPrune(set.name, !set.prune)
	}
}

func (g *historyGenerator) breakRandomSource() {
	name, _ := g.pickSource()
	g.breakSource(name)
	g.later(1+g.random.IntN(2), func() {
		if source := g.state.sources[name]; source.broken {
			g.writeSource(name, source.objects)
		}
	})
}

func (g *historyGenerator) pauseRandomSet(how modelPause) {
	// Stock ignores tether/paused.
	set, found := g.pickSet(func(set modelSet) bool { return set.pause == notPaused && (!set.stock || how == pausedByClusterAPI) })
	if !found {
		return
	}
	g.pause(set.name, how)
	g.later(1+g.random.IntN(4), func() { g.resume(set.name) })
}

// handOver takes a set of stock's, or releases one of tether's and takes it again later.
func (g *historyGenerator) handOver() {
	set, found := g.pickSet(func(set modelSet) bool { return set.pause == notPaused })
	if !found {
		return
	}
	if set.stock {
		g.take(set.name)
		return
	}
	g.release(set.name)
	g.nowOrLater(4, func() {
		if now, exists := g.state.versionOf(set); exists && g.state.stockRuns(now) {
			g.take(set.name)
		}
	})
}

func (g *historyGenerator) flapLabel() {
	label := pickOne(g, modelLabelNames)
	if !g.state.labels[label] {
		return
	}
	for range g.random.IntN(3) {
		g.label(label, false)
		g.label(label, true)
	}
	g.label(label, false)
	g.nowOrLater(3, func() { g.label(label, true) })
}

func (g *historyGenerator) killForAWhile() {
	if !g.state.tetherDown {
		g.kill()
		g.nowOrLater(2, g.start)
	}
}

// interruptEdit kills tether in the middle of an edit, and mostly reverts the edit before tether is back.
func (g *historyGenerator) interruptEdit() {
	set, found := g.pickSet(func(set modelSet) bool { return g.state.tetherRuns(set) && g.state.selects(set) && !set.applyOnce })
	mayHoldTheEdit := func(other modelSet) bool { return other.pause != notPaused || g.state.isFaulty(other) }
	if !found || len(g.finalized) > 0 || slices.ContainsFunc(g.state.selecting(), mayHoldTheEdit) {
		return
	}
	source := pickOne(g, set.sources)
	before := g.state.sources[source].objects
	after := g.edited(before)
	for _, object := range after.names() {
		// No other source has this field, so it is in the merged result.
		after[object][source] = g.newValue()
	}
	// The first write must be for this edit, not for an earlier step.
	g.endRound()
	g.writeSourceAndKill(source, after)
	if !g.oneIn(4) {
		g.writeSource(source, before)
	}
	g.nowOrLater(1, g.start)
}

// addFinalizerFor gives an object a finalizer for so many rounds.
func (g *historyGenerator) addFinalizerFor(rounds int, object string) {
	g.finalized[object] = true
	g.inWorkload(addFinalizer, object)
	g.later(rounds, func() {
		delete(g.finalized, object)
		g.inWorkload(removeFinalizer, object)
	})
}

// pruneWithFinalizer has an object pruned, and brings it back while it is terminating.
func (g *historyGenerator) pruneWithFinalizer() {
	object := pickOne(g, modelObjectNames)
	if g.finalized[object] || g.state.desired(object).inventory == "" {
		return
	}
	g.addFinalizerFor(2+g.random.IntN(2), object)
	for _, source := range modelSourceNames {
		before := g.state.sources[source].objects
		if before[object] == nil || len(before) == 1 {
			continue
		}
		after := before.clone()
		delete(after, object)
		g.writeSource(source, after)
		g.later(1, func() { g.writeSource(source, before) })
	}
}

// deleteWithFinalizer deletes an object behind tether's back, and edits it while it is terminating.
func (g *historyGenerator) deleteWithFinalizer() {
	source, objects := g.pickSource()
	object := pickOne(g, objects.names())
	if g.finalized[object] {
		return
	}
	g.addFinalizerFor(2+g.random.IntN(2), object)
	g.inWorkload(deleteObject, object)
	g.later(1, func() {
		objects := g.state.sources[source].objects.clone()
		objects[object] = g.newFields()
		g.writeSource(source, objects)
	})
}
