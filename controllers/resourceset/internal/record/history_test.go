package record

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/kube"
)

var histories = flag.Int("histories", 1000, "how many random histories to try")

// A history takes a few Reconcile sets that share objects through resolve, plan and record.
// A map stands in for the workload cluster. The end-to-end model test does the same on
// real servers, but can try only a few histories.
type history struct {
	t      *testing.T
	random *rand.Rand
	log    []string
	clock  int64

	sets   map[string]*historySet
	stored *addonsv1.ClusterResourceSetBinding
	// live has the data of each object in the cluster.
	live map[string]map[string]string
	// unfinished is what the worker keeps in memory.
	unfinished *applier.Result
}

type historySet struct {
	// sources have one manifest each, in fixture's short form, and previous is what a revert restores.
	sources, previous                  [2]string
	paused, unselected, firstIsMissing bool
	edits                              desired.Edits
}

func (s *historySet) String() string {
	return fmt.Sprintf("%v paused=%t unselected=%t missing=%t", s.sources, s.paused, s.unselected, s.firstIsMissing)
}

func (h *history) randomManifest() string {
	return fmt.Sprintf("ConfigMap/o%d k%d=%d", h.random.IntN(3), h.random.IntN(2), h.random.IntN(2))
}

func (h *history) change() {
	name := string(rune('a' + h.random.IntN(3)))
	set := h.sets[name]
	if set == nil {
		sources := [2]string{h.randomManifest(), h.randomManifest()}
		h.sets[name] = &historySet{sources: sources, previous: sources}
		h.log = append(h.log, fmt.Sprint("create ", name, sources))
		return
	}
	switch h.random.IntN(8) {
	case 0, 1:
		set.previous = set.sources
		set.sources[h.random.IntN(2)] = h.randomManifest()
	case 2, 3:
		set.sources, set.previous = set.previous, set.sources
	case 4:
		set.paused = !set.paused
	case 5:
		set.unselected = !set.unselected
	case 6:
		set.firstIsMissing = !set.firstIsMissing
	case 7:
		deleting := binding.Member{Role: binding.Deleting, Set: fixture.Reconcile(name).Set}
		h.stored = binding.Desired(kube.KeyOf(fixture.Cluster), binding.Read(h.stored), nil, fixture.Members(deleting), now).Object()
		delete(h.sets, name)
	}
	h.log = append(h.log, fmt.Sprintf("%s becomes %+v", name, h.sets[name]))
}

// resolve also counts an edit now and then, as the set controller does for a fleet.
func (h *history) resolve() (selecting, running []*desired.ResolvedSet, facts map[string]plan.SetFacts) {
	facts = map[string]plan.SetFacts{}
	for _, name := range slices.Sorted(maps.Keys(h.sets)) {
		set := h.sets[name]
		sources := []*source.Source{fixture.Source("s", set.sources[0]), fixture.Source("t", set.sources[1])}
		if set.firstIsMissing {
			sources[0] = fixture.Missing("s")
		}
		resolved := fixture.Reconcile(name, sources...)
		if !set.paused && !set.firstIsMissing && set.edits.Revision != resolved.Revision && h.random.IntN(2) == 0 {
			set.edits = set.edits.Next(resolved.Revision)
			h.log = append(h.log, "count an edit of "+name)
		}
		resolved = fixture.Annotated(resolved, "edits="+set.edits.String())
		if set.unselected {
			continue
		}
		selecting = append(selecting, resolved)
		if set.paused {
			facts[name] = plan.SetFacts{Role: binding.Stopped}
		} else {
			running = append(running, resolved)
		}
	}
	return selecting, running, facts
}

func (h *history) store(recorded Record) {
	b := binding.Read(h.stored).Copy()
	recorded.WriteTo(b)
	h.stored = b.Object()
}

// pass returns what it reports. With faults, objects are refused, writes are lost and tether is killed.
func (h *history) pass(withFaults bool) []SetRecord {
	happens := func(what string, oneIn int) bool {
		if !withFaults || h.random.IntN(oneIn) > 0 {
			return false
		}
		h.log = append(h.log, "  "+what)
		return true
	}
	selecting, running, facts := h.resolve()
	if len(running) == 0 {
		h.unfinished = nil
		return nil
	}
	h.log = append(h.log, "pass")
	h.clock++
	at := metav1.Unix(h.clock, 0)
	h.stored = fixture.WithEntries(h.stored, running...).Object()
	p := fixture.Plan(binding.Read(h.stored), facts, selecting...)
	h.unfinished = applier.Resume(p, h.unfinished, fixture.Identity)
	if p.NeedsWriteAhead() {
		h.store(WriteAhead(p, at))
	}
	for _, set := range h.unfinished.Sets {
		for _, result := range set.Objects() {
			switch {
			case result.Done:
			case happens("killed", 12):
				h.unfinished = nil
				return nil
			case happens("refused "+result.Object.ID.Name+" of "+set.Plan.Name(), 8):
				result.Attempt = failingFor(errRefused, 0)
			default:
				h.live[result.Object.ID.Name] = h.dataIn(result.Object.Body().JSON)
				result.Attempt = done
			}
		}
	}
	if happens("the record is lost", 6) {
		return nil
	}
	recorded := OfResult(p, h.unfinished, at)
	h.store(recorded)
	return recorded.Sets
}

func (h *history) dataIn(manifest []byte) map[string]string {
	var decoded corev1.ConfigMap
	if err := json.Unmarshal(manifest, &decoded); err != nil {
		h.t.Fatal(err)
	}
	return decoded.Data
}

// want merges an object's manifests. It returns false if a source that may have one cannot be read.
func (h *history) want(object string) (data map[string]string, known bool) {
	data = map[string]string{}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(h.sets))) {
		set := h.sets[name]
		if set.unselected {
			continue
		}
		if set.firstIsMissing {
			return nil, false
		}
		for _, manifest := range set.sources {
			if pair, ships := strings.CutPrefix(manifest, "ConfigMap/"+object+" "); ships {
				key, value, _ := strings.Cut(pair, "=")
				data[key] = value
			}
		}
	}
	return data, true
}

func (h *history) check(seed uint64, reported []SetRecord) {
	for _, set := range reported {
		if set.Report.State != fleet.Applied {
			continue
		}
		for o := range set.Plan.Objects() {
			if want, known := h.want(o.ID.Name); known && !maps.Equal(h.live[o.ID.Name], want) {
				h.t.Fatalf("seed %d: %s is Applied, but %s is %v and not %v, after\n%s", seed, set.Plan.Name(), o.ID.Name, h.live[o.ID.Name], want, strings.Join(h.log, "\n"))
			}
		}
	}
}

func TestAppliedMeansAppliedInRandomHistories(t *testing.T) {
	for seed := range uint64(*histories) {
		h := &history{t: t, random: rand.New(rand.NewPCG(seed, 0)), sets: map[string]*historySet{}, live: map[string]map[string]string{}}
		for range 5 + seed%25 {
			h.change()
			if h.random.IntN(4) > 0 {
				h.check(seed, h.pass(true))
			}
		}

		for _, set := range h.sets {
			set.paused, set.firstIsMissing = false, false
		}
		h.log = append(h.log, "all sets are resumed and mended")
		h.check(seed, h.pass(false))
		for _, set := range h.pass(false) {
			if set.Report.State != fleet.Applied || set.Plan.Sends() {
				t.Fatalf("seed %d: %s does not settle: %+v, after\n%s", seed, set.Plan.Name(), set.Report, strings.Join(h.log, "\n"))
			}
		}
	}
}
