package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

type sets = []*desired.ResolvedSet

// delivered returns the binding of a cluster to which tether has applied some sets.
func delivered(applied ...*desired.ResolvedSet) *addonsv1.ClusterResourceSetBinding {
	return afterPass(nil, nil, applied...)
}

// afterPass returns a binding, which may be nil, after a pass in which every request succeeds.
func afterPass(before *addonsv1.ClusterResourceSetBinding, facts map[string]plan.SetFacts, all ...*desired.ResolvedSet) *addonsv1.ClusterResourceSetBinding {
	b := fixture.WithEntries(before, all...)
	p := fixture.Plan(b, facts, all...)
	for _, set := range p.Sets {
		note := set.Target
		if set.Sends() && set.Prune {
			note.Pruned = set.Revision
		}
		b.SetNote(set.Name(), note)
		for _, src := range set.SourcePlans {
			if set.Sends() && src.Action == plan.Apply {
				b.SetRecord(set.Name(), src.Source.Ref, binding.Record{Hash: src.Source.Hash, Applied: true, Time: metav1.Unix(1, 0)}, set.Reconciles())
			}
		}
	}
	b.MarkStale(p.Invalidate)
	return b.Object()
}

// outline reads "a: apply s, repeat t, prune; b: blocked SharesObject; c: idle".
func outline(p *plan.Plan) string {
	var all []string
	for _, set := range p.Sets {
		var steps []string
		for _, src := range set.SourcePlans {
			if set.Sends() && src.Action != plan.Skip {
				steps = append(steps, map[plan.Action]string{plan.Apply: "apply ", plan.Repeat: "repeat "}[src.Action]+src.Source.Ref.Name)
			}
		}
		switch {
		case set.Sends() && set.Prune:
			steps = append(steps, "prune")
		case set.Sends():
		case set.OutOfDate && set.IsBlocked():
			steps = append(steps, "blocked "+string(set.Blocked.Reason))
		case set.OutOfDate:
			steps = append(steps, "out of date")
		default:
			steps = append(steps, "idle")
		}
		all = append(all, set.Name()+": "+strings.Join(steps, ", "))
	}
	return strings.Join(all, "; ")
}

func TestWhatIsSent(t *testing.T) {
	s1, s2, other := fixture.Source("s", "ConfigMap/x k=1"), fixture.Source("s", "ConfigMap/x k=2"), fixture.Source("t", "ConfigMap/y")
	a1, a2 := fixture.Reconcile("a", s1, other), fixture.Reconcile("a", s2, other)
	sharer := fixture.Reconcile("b", fixture.Source("u", "ConfigMap/x k=b l=b"))
	editedSharer := fixture.Reconcile("b", fixture.Source("u", "ConfigMap/x k=b l=edited"))
	pruning := func(set *desired.ResolvedSet) *desired.ResolvedSet { return fixture.Annotated(set, "prune=true") }
	afterA := fixture.Annotated(fixture.ApplyOnce("b", other), "after=a")
	wrongType := source.Invalid(fixture.Ref("private"), problem.WrongSecretType, "its type is wrong")
	paused := map[string]plan.SetFacts{"a": {Role: binding.Stopped}}
	stocks := map[string]plan.SetFacts{"a": {Role: binding.RunByStock}}

	version1 := fixture.StocksBinding(a1, sharer)
	metav1.SetMetaDataAnnotation(&version1.ObjectMeta, "tether/notes", `{"a":{"shares":"b"},"b":{"shares":"a"}}`)
	appliedByStockSince := delivered(a1, sharer)
	appliedByStockSince.Spec.Bindings[0].Resources[0].LastAppliedTime = metav1.Unix(2, 0)
	failedUnderStock := afterPass(fixture.StocksBinding(a1), stocks, a1, sharer)
	failedUnderStock.Spec.Bindings[0].Resources[0] = addonsv1.ResourceBinding{ResourceRef: s1.Ref, Applied: new(false), LastAppliedTime: metav1.Unix(2, 0)}
	withEmptySource := fixture.Reconcile("a", s1, fixture.Source("empty"))
	emptyUnderStock := fixture.StocksBinding(withEmptySource, sharer)
	emptyUnderStock.Spec.Bindings[0].Resources[1].Applied = new(false)

	namespace := fixture.Source("n", "Namespace/shared")
	twiceSharing := fixture.Reconcile("b", fixture.Source("u", "Namespace/shared", "ConfigMap/x k=b"))
	partlyMissing := fixture.Reconcile("a", namespace, s2, fixture.Missing("m"))
	halfSent := afterPass(delivered(fixture.Reconcile("a", namespace, s1), fixture.Reconcile("c", namespace)), nil, partlyMissing, fixture.Reconcile("c", namespace))
	retry := binding.Read(halfSent)
	retry.SetRecord("a", s2.Ref, binding.Record{Hash: s2.Hash}, true)
	pausedRollout := func(state rollout.State) map[string]plan.SetFacts {
		return map[string]plan.SetFacts{"a": {Role: binding.Stopped, Rollout: &state}}
	}

	for _, test := range []struct {
		name    string
		binding *addonsv1.ClusterResourceSetBinding
		sets    sets
		facts   map[string]plan.SetFacts
		want    string
	}{
		{name: "a new cluster", sets: sets{a1}, want: "a: apply s, apply t"},
		{name: "a settled cluster", binding: delivered(a1), sets: sets{a1}, want: "a: idle"},
		{name: "taken from stock", binding: fixture.StocksBinding(a1, sharer), sets: sets{a1, sharer}, want: "a: idle; b: idle"},
		{name: "an edit", binding: delivered(a1), sets: sets{a2}, want: "a: apply s"},
		{name: "an edit under ApplyOnce", binding: delivered(fixture.ApplyOnce("a", s1)), sets: sets{fixture.ApplyOnce("a", s2)}, want: "a: idle"},
		{name: "an edit of a paused set", binding: delivered(a1), sets: sets{a2}, facts: paused, want: "a: out of date"},
		{name: "a missing source is passed over", sets: sets{fixture.Reconcile("a", fixture.Missing("m"), other)}, want: "a: apply t"},
		{name: "a Secret of the wrong type stops its set", sets: sets{fixture.Reconcile("a", wrongType, other)}, want: "a: idle"},
		{
			name: "an edit was begun and reverted", binding: delivered(a1),
			sets: sets{fixture.Annotated(a1, "edits="+desired.Edits{}.Next(a2.Revision).String())}, want: "a: apply s, apply t",
		},

		{name: "pruning is turned on", binding: delivered(a1), sets: sets{pruning(a1)}, want: "a: apply s, apply t, prune"},
		{name: "an edit of a pruning set", binding: delivered(pruning(a1)), sets: sets{pruning(a2)}, want: "a: apply s, repeat t, prune"},
		{name: "a source leaves a pruning set", binding: delivered(pruning(a1)), sets: sets{pruning(fixture.Reconcile("a", other))}, want: "a: repeat t, prune"},
		{
			name: "a resync", binding: delivered(a1), sets: sets{fixture.Annotated(a1, "resync=1m")},
			facts: map[string]plan.SetFacts{"a": {Role: binding.Running, ResyncDue: true}}, want: "a: repeat s, repeat t",
		},

		{name: "a sharing set comes", binding: delivered(a1), sets: sets{a1, sharer}, want: "a: apply s, apply t; b: apply u"},
		{name: "a sharing set goes", binding: delivered(a1, sharer), sets: sets{sharer}, want: "b: apply u"},
		{name: "a sharing set drops the object", binding: delivered(a1, sharer), sets: sets{fixture.Reconcile("a", other), sharer}, want: "a: apply t; b: apply u"},
		{name: "a sharing set is paused", binding: delivered(a1, sharer), sets: sets{a1, sharer}, facts: paused, want: "a: idle; b: idle"},
		{name: "an edit beside a paused set", binding: delivered(a1, sharer), sets: sets{a1, editedSharer}, facts: paused, want: "a: out of date; b: apply u"},
		{name: "an edit beside stock's set", binding: delivered(a1, sharer), sets: sets{a1, editedSharer}, facts: stocks, want: "a: idle; b: apply u"},
		{name: "a paused set's edit is not carried", binding: delivered(a1, sharer), sets: sets{a2, sharer}, facts: paused, want: "a: out of date; b: blocked SharesObject"},
		{name: "stock has overwritten a shared object", binding: appliedByStockSince, sets: sets{a1, sharer}, facts: stocks, want: "a: idle; b: apply u"},
		{
			name: "a sharing set's source is missing", binding: delivered(a1, sharer),
			sets: sets{fixture.Reconcile("a", fixture.Missing("s"), other), sharer}, want: "a: idle; b: blocked SharesObject",
		},
		{
			name: "stock cannot parse a sharing set's source", binding: failedUnderStock, facts: stocks,
			sets: sets{fixture.Reconcile("a", fixture.Source("s", "{"), other), sharer}, want: "a: idle; b: blocked SharesObject",
		},
		{
			name: "a sharing set's source has always been empty", binding: afterPass(emptyUnderStock, nil, withEmptySource, sharer),
			sets: sets{withEmptySource, editedSharer}, want: "a: apply s; b: apply u",
		},
		{name: "a set with a missing source goes on with its retry", binding: retry.Object(), sets: sets{partlyMissing, fixture.Reconcile("c", namespace)}, want: "a: apply s; c: idle"},
		{name: "an ApplyOnce set that shares an object goes", binding: delivered(fixture.ApplyOnce("a", s1), sharer), sets: sets{sharer}, want: "b: apply u"},
		{
			name: "its source goes", binding: delivered(fixture.ApplyOnce("a", s1), sharer),
			sets: sets{fixture.ApplyOnce("a", fixture.Missing("s")), sharer}, want: "a: idle; b: idle",
		},
		{name: "a new cluster of a paused set with a proven revision", sets: sets{a1, sharer}, facts: pausedRollout(rollout.State{Done: true}), want: "a: out of date; b: apply u"},
		{name: "with an unproven one", sets: sets{a1, sharer}, facts: pausedRollout(rollout.State{}), want: "a: out of date; b: blocked SharesObject"},
		{
			name: "which adds nothing to the merge", sets: sets{fixture.Reconcile("a", namespace), twiceSharing},
			facts: pausedRollout(rollout.State{}), want: "a: out of date; b: apply u",
		},
		{
			name: "a sharing set was edited before it was taken", binding: fixture.StocksBinding(fixture.Reconcile("a", namespace, s1), twiceSharing),
			sets: sets{fixture.Reconcile("a", namespace, fixture.Source("s", "Pod/p")), twiceSharing}, want: "a: apply s; b: apply u",
		},
		{name: "the count of edits was lost", binding: delivered(fixture.Annotated(a1, `edits={"count":2}`)), sets: sets{a1}, want: "a: apply s, apply t"},
		{name: "an upgrade from format version 1", binding: version1, sets: sets{a1, sharer}, want: "a: idle; b: idle"},
		{name: "a sharing set went under format version 1", binding: version1, sets: sets{sharer}, want: "b: apply u"},

		{name: "a dependency is not applied", sets: sets{fixture.Reconcile("a", s1), afterA}, want: "a: apply s; b: blocked ComesAfter"},
		{name: "a dependency does not exist", sets: sets{afterA}, want: "b: blocked ComesAfter"},
		{name: "stock has applied a dependency", binding: fixture.StocksBinding(a1), sets: sets{a1, afterA}, facts: stocks, want: "a: idle; b: apply t"},
	} {
		b := fixture.WithEntries(test.binding, test.sets...)
		if got := outline(fixture.Plan(binding.Read(b.Object()), test.facts, test.sets...)); got != test.want {
			t.Errorf("%s:\ngot  %s\nwant %s", test.name, got, test.want)
		}
	}
}

func TestWhenTheBindingIsWrittenBeforeAnythingIsSent(t *testing.T) {
	before, edited := fixture.Reconcile("a", fixture.Source("s", "ConfigMap/x k=1")), fixture.Reconcile("a", fixture.Source("s", "ConfigMap/x k=2"))
	counted := fixture.Annotated(edited, "edits="+desired.Edits{}.Next(edited.Revision).String())
	for _, test := range []struct {
		name    string
		binding *addonsv1.ClusterResourceSetBinding
		sets    sets
		want    bool
	}{
		{name: "a first delivery", sets: sets{before}},
		{name: "an edit", binding: delivered(before), sets: sets{edited}, want: true},
		{name: "an edit that the set has counted", binding: delivered(before), sets: sets{counted}},
		{name: "an edit of what stock applied", binding: fixture.StocksBinding(before), sets: sets{counted}, want: true},
		{name: "another set changes an object", binding: delivered(before), sets: sets{before, fixture.Reconcile("b", fixture.Source("t", "ConfigMap/x l=1"))}, want: true},
	} {
		if got := fixture.Plan(fixture.WithEntries(test.binding, test.sets...), nil, test.sets...).NeedsWriteAhead(); got != test.want {
			t.Errorf("%s: got %t", test.name, got)
		}
	}
}

func TestWhatARolloutHoldsBack(t *testing.T) {
	old := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "ConfigMap/old")), "rollout=10%")
	edited := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "ConfigMap/shared k=edited")), "rollout=10%", "resync=1s")
	sharer := fixture.Reconcile("b", fixture.Source("t", "ConfigMap/shared"))
	rank, halt := string(rollout.Policy{}.RankOf(fixture.Cluster.Name, nil)), rollout.Halt{Cluster: "other", Cause: "it broke"}
	for _, test := range []struct {
		name  string
		state rollout.State
		// A cluster that is new has no records. found is set if it has the set's objects all the same.
		isNew, found bool
		want         plan.BlockedReason
		wantProbe    bool
	}{
		{name: "in the wave", state: rollout.State{Through: rank}},
		{name: "beyond it", state: rollout.State{Through: "0"}, want: plan.WaveNotReleased},
		{name: "passed over", state: rollout.State{After: rank, Through: "g"}, want: plan.WaveNotReleased},
		{name: "passed over, then proven", state: rollout.State{After: rank, Through: "g", Proven: true}},
		{name: "in a halted wave", state: rollout.State{Through: rank, Halt: halt}, want: plan.RolloutHalted},
		{name: "new", isNew: true, state: rollout.State{Through: "0"}, wantProbe: true},
		{name: "new during a halt", isNew: true, state: rollout.State{Through: "0", Halt: halt}, want: plan.RolloutHalted},
		{name: "new to a proven revision", isNew: true, state: rollout.State{Done: true}},
		{name: "new to a set that may have been recreated", isNew: true, state: rollout.State{Done: true, Untested: true}, wantProbe: true},
		{name: "found to have had that set", isNew: true, found: true, state: rollout.State{Done: true, Untested: true}, want: plan.WaveNotReleased},
	} {
		b := fixture.WithEntries(fixture.StocksBinding(old), edited, sharer)
		if test.isNew {
			b = fixture.WithEntries(nil, edited, sharer)
		}
		if test.found {
			b.MarkDeliveredBefore([]string{"a"})
		}
		p := fixture.Plan(b, map[string]plan.SetFacts{"a": {Role: binding.Running, Rollout: &test.state, ResyncDue: true}}, edited, sharer)
		a, isHeld := p.Set("a"), test.want != plan.NotBlocked
		if a.Blocked.Reason != test.want || a.Probe != test.wantProbe || a.Sends() == isHeld || p.Set("b").Sends() == isHeld {
			t.Errorf("%s: got %s, with a probe: %t", test.name, outline(p), a.Probe)
		}
	}
}

func TestAClusterIsProbedBeforeAnotherSetSendsAnUnprovenRevision(t *testing.T) {
	recreated := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "ConfigMap/x k=bad")), "rollout=10%", "after=b")
	b := fixture.Reconcile("b", fixture.Source("t", "ConfigMap/x l=1"))
	facts := map[string]plan.SetFacts{"a": {Role: binding.Running, Rollout: &rollout.State{Done: true, Untested: true}}}
	if p := fixture.Plan(fixture.WithEntries(delivered(b), recreated, b), facts, recreated, b); p.Set("a").Sends() || !p.NeedsProbe() {
		t.Errorf("got %s, with a probe: %t", outline(p), p.NeedsProbe())
	}
}

func TestPruningWaitsIfAHeldEditMayHaveMovedTheObject(t *testing.T) {
	pruning := func(objects ...string) *desired.ResolvedSet {
		return fixture.Annotated(fixture.Reconcile("b", fixture.Source("t", objects...)), "prune=true")
	}
	before, after := fixture.Reconcile("a", fixture.Source("s", "Pod/a", "Pod/moved")), fixture.Reconcile("a", fixture.Source("s", "Pod/a"))
	held := map[string]plan.SetFacts{"a": {Role: binding.Stopped}}
	settled := delivered(before, pruning("Pod/b", "Pod/old"))
	moved := afterPass(settled, held, after, pruning("Pod/b", "Pod/moved"))
	for _, test := range []struct {
		name    string
		binding *addonsv1.ClusterResourceSetBinding
		facts   map[string]plan.SetFacts
		want    string
	}{
		{name: "the first edit beside the held one", binding: settled, facts: held},
		{name: "a further edit", binding: moved, facts: held, want: "a"},
		{name: "its retry", binding: afterPass(moved, held, after, pruning("Pod/b")), facts: held, want: "a"},
		{name: "the held edit is released", binding: moved},
	} {
		if got := fixture.Plan(binding.Read(test.binding), test.facts, after, pruning("Pod/b")).Set("b").PruneWaitsFor; got != test.want {
			t.Errorf("%s: pruning waits for %q", test.name, got)
		}
	}
}

func TestAJobCountsAsRunOnlyWithTheManifestThatWasSent(t *testing.T) {
	job := func(set, spec string) *desired.ResolvedSet {
		return fixture.Reconcile(set, fixture.Source(set, "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {ttlSecondsAfterFinished: 1"+spec+"}}"))
	}
	a, b := job("a", ", parallelism: 2"), job("b", "")
	adopted := binding.Read(afterPass(fixture.StocksBinding(a, b), nil, a, b))
	hasRun := func(all ...*desired.ResolvedSet) bool {
		set := fixture.Plan(adopted, nil, all...).Set("b")
		return set.JobHasRun(set.SourcePlans[0], set.SourcePlans[0].Objects[0])
	}
	if same, changed := hasRun(a, b), hasRun(b); !same || changed {
		t.Errorf("the same Job has run: %t; one that has lost a field: %t", same, changed)
	}
}

func TestWhatIsStoredForSharingSetsGrowsLinearly(t *testing.T) {
	var all sets
	for i := range binding.MaxEntries {
		name := fmt.Sprintf("%s-%03d", strings.Repeat("n", 59), i)
		all = append(all, fixture.Reconcile(name, fixture.Source(name, "Namespace/shared", "Pod/"+name)))
	}
	if size := len(delivered(all...).Annotations["tether/notes"]); size == 0 || size > 400*len(all) {
		t.Errorf("the notes of %d sets take %d bytes", len(all), size)
	}
}

func TestResyncsComeOncePerIntervalAndAreSpread(t *testing.T) {
	const clusters, minutes = 1000, 10
	const interval = minutes * time.Minute
	var perMinute [minutes]int
	for i := range clusters {
		name := fmt.Sprint("cluster-", i)
		next := plan.NextResync(name, interval, fixture.Now)
		if !plan.LastResync(name, interval, next).Equal(next) || !plan.LastResync(name, interval, next.Add(-1)).Equal(next.Add(-interval)) {
			t.Fatalf("%s is requeued for %s, which is not its time", name, next)
		}
		perMinute[next.Sub(fixture.Now)/time.Minute]++
	}
	for minute, due := range perMinute {
		if due < clusters/minutes/2 || due > clusters/minutes*3/2 {
			t.Errorf("%d are due in minute %d", due, minute)
		}
	}
}
