package e2e

import (
	"fmt"
	"slices"
	"strings"
)

// A modelStep is one thing that a person or another program does.
type modelStep struct {
	text string
	// state is the result. The driver writes whatever differs from the state before.
	state modelState
	// action is done to object, in the workload cluster.
	action workloadAction
	object string
	// interrupted has tether killed at the first write that it makes for this step.
	interrupted bool
}

type workloadAction string

const (
	addFinalizer    workloadAction = "adds a finalizer to"
	removeFinalizer workloadAction = "removes the finalizer of"
	deleteObject    workloadAction = "deletes"
)

// A modelHistory is a list of rounds. The steps of a round follow each other at
// once, so they race with tether. Then everything settles, and is checked.
//
// Its methods append one step each, and touch no server.
type modelHistory struct {
	rounds [][]modelStep
	// open has the steps of the round that has not been ended yet.
	open  []modelStep
	state modelState
	// serial makes each set's id and each field's value unique.
	serial int
}

func newModelHistory() *modelHistory {
	return &modelHistory{state: modelState{sources: map[string]modelSource{}, labels: map[string]bool{}}}
}

func (h *modelHistory) endRound() {
	if len(h.open) > 0 {
		h.rounds = append(h.rounds, h.open)
		h.open = nil
	}
}

// describe lists the steps of the first rounds.
func (h *modelHistory) describe(rounds int) string {
	var text strings.Builder
	for i, round := range h.rounds[:rounds] {
		fmt.Fprintf(&text, "round %d\n", i+1)
		for _, step := range round {
			fmt.Fprintf(&text, "  %s\n", step.text)
		}
	}
	return text.String()
}

func (h *modelHistory) add(step modelStep, change func(*modelState)) {
	next := h.state.clone()
	change(&next)
	next.sets = next.setsWhere(func(set modelSet) bool {
		finalized := set.deleting && (next.tetherRuns(set) || next.stockRuns(set))
		return !finalized
	})
	step.state = next
	h.state = next
	h.open = append(h.open, step)
}

func (h *modelHistory) changeSet(text, name string, change func(*modelSet)) {
	h.add(modelStep{text: text}, func(s *modelState) { change(s.setNamed(name)) })
}

func (h *modelHistory) writeSource(name string, objects modelManifests) {
	text := "write source " + name + ":"
	for _, object := range objects.names() {
		text += " " + object + describeFields(objects[object])
	}
	h.add(modelStep{text: text}, func(s *modelState) { s.sources[name] = modelSource{objects: objects} })
}

func describeFields(fields data) string {
	return "{" + strings.Trim(strings.TrimPrefix(fmt.Sprint(fields), "map"), "[]") + "}"
}

// writeSourceAndKill leaves tether down, with a part of the edit delivered.
func (h *modelHistory) writeSourceAndKill(name string, objects modelManifests) {
	h.writeSource(name, objects)
	step := &h.open[len(h.open)-1]
	step.text += ", and kill tether after its first write"
	step.interrupted = true
	h.kill()
}

func (h *modelHistory) breakSource(name string) {
	h.add(modelStep{text: "break source " + name}, func(s *modelState) {
		s.sources[name] = modelSource{objects: s.sources[name].objects, broken: true}
	})
}

func (h *modelHistory) createSet(set modelSet) {
	h.serial++
	set.id = h.serial
	text := fmt.Sprintf("create set %s: selects %s, sources %v", set.name, set.selector, set.sources)
	for _, option := range []struct {
		on   bool
		name string
	}{{set.applyOnce, "ApplyOnce"}, {set.prune, "prune"}, {set.resync, "resync"}, {set.stock, "stock's"}} {
		if option.on {
			text += ", " + option.name
		}
	}
	h.add(modelStep{text: text}, func(s *modelState) { s.sets = append(s.sets, set) })
}

func (h *modelHistory) deleteSet(name string) {
	h.changeSet("delete set "+name, name, func(set *modelSet) { set.deleting = true })
}

func (h *modelHistory) listSources(name string, sources ...string) {
	text := fmt.Sprintf("give set %s the sources %v", name, sources)
	h.changeSet(text, name, func(set *modelSet) { set.sources = slices.Clone(sources) })
}

func (h *modelHistory) setPrune(name string, prune bool) {
	h.changeSet(fmt.Sprintf("give set %s prune=%t", name, prune), name, func(set *modelSet) { set.prune = prune })
}

func (h *modelHistory) pause(name string, how modelPause) {
	h.changeSet(fmt.Sprintf("pause set %s with %s", name, how), name, func(set *modelSet) { set.pause = how })
}

func (h *modelHistory) resume(name string) {
	h.changeSet("resume set "+name, name, func(set *modelSet) { set.pause = notPaused })
}

func (h *modelHistory) release(name string) {
	h.changeSet("release set "+name+" to stock", name, func(set *modelSet) { set.stock = true })
}

func (h *modelHistory) take(name string) {
	h.changeSet("take set "+name+" from stock", name, func(set *modelSet) { set.stock = false })
}

func (h *modelHistory) label(name string, present bool) {
	text := "remove the Cluster's label " + name
	if present {
		text = "give the Cluster the label " + name
	}
	h.add(modelStep{text: text}, func(s *modelState) { s.labels[name] = present })
}

func (h *modelHistory) kill() {
	h.add(modelStep{text: "kill tether"}, func(s *modelState) { s.tetherDown = true })
}

func (h *modelHistory) start() {
	h.add(modelStep{text: "start tether"}, func(s *modelState) { s.tetherDown = false })
}

// inWorkload does nothing if the object does not exist by then.
func (h *modelHistory) inWorkload(action workloadAction, object string) {
	text := fmt.Sprintf("someone %s %s", action, object)
	h.add(modelStep{text: text, action: action, object: object}, func(*modelState) {})
}
