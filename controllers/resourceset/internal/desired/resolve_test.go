package desired_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

func dataOf(t *testing.T, o *desired.Object) map[string]string {
	t.Helper()
	var decoded corev1.ConfigMap
	if err := json.Unmarshal(o.Body().JSON, &decoded); err != nil {
		t.Fatal(err)
	}
	return decoded.Data
}

func first(set *desired.SetState) *desired.Object { return set.Desired[0].Objects[0] }

func TestWhichManifestsAreOneObject(t *testing.T) {
	const clusterScopedCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.com},
		spec: {group: example.com, scope: Cluster, names: {kind: Gadget}}}`
	gadget := schema.GroupKind{Group: "example.com", Kind: "Gadget"}
	for _, test := range []struct {
		name            string
		a, b            []string
		clusterScoped   []schema.GroupKind
		same, isInDoubt bool
	}{
		{name: "no namespace is default", a: []string{"ConfigMap/x"}, b: []string{"ConfigMap/default/x"}, same: true},
		{name: "other names", a: []string{"ConfigMap/x"}, b: []string{"ConfigMap/y"}},
		{name: "other groups", a: []string{"Gadget.example.com/x"}, b: []string{"Gadget.example.org/x"}},
		{name: "an Event in either group", a: []string{"Event/x"}, b: []string{"Event.events.k8s.io/x"}, same: true},
		{name: "a ClusterRole with namespaces", a: []string{"ClusterRole.rbac.authorization.k8s.io/one/x"}, b: []string{"ClusterRole.rbac.authorization.k8s.io/two/x"}, same: true},
		{name: "a kind of unknown scope", a: []string{"Gadget.example.com/one/x"}, b: []string{"Gadget.example.com/two/x"}, isInDoubt: true},
		{name: "whose CRD is shipped", a: []string{"Gadget.example.com/one/x"}, b: []string{"Gadget.example.com/two/x", clusterScopedCRD}, same: true},
		{name: "whose scope was learned", a: []string{"Gadget.example.com/one/x"}, b: []string{"Gadget.example.com/two/x"}, clusterScoped: []schema.GroupKind{gadget}, same: true},
	} {
		state := desired.Resolve(desired.Inputs{
			Sets:          []*desired.ResolvedSet{fixture.Reconcile("a", fixture.Source("a", test.a...)), fixture.Reconcile("b", fixture.Source("b", test.b...))},
			ClusterScoped: test.clusterScoped,
		})
		a := state.Set("a")
		if first(a).IsShared() != test.same || (a.Overlap != "") != test.same || first(a).ScopeInDoubt != test.isInDoubt {
			t.Errorf("%s: got %+v", test.name, first(a))
		}
	}
}

func TestWhatIsAppliedForASharedObject(t *testing.T) {
	older, younger := fixture.Source("s", "ConfigMap/x both=old a=1"), fixture.Source("t", "ConfigMap/x both=new b=2")
	for _, test := range []struct {
		name string
		sets []*desired.ResolvedSet
		// want is by set.
		want map[string]string
	}{
		{
			name: "the oldest Reconcile set wins",
			sets: []*desired.ResolvedSet{fixture.Reconcile("a", older), fixture.Reconcile("b", younger)},
			want: map[string]string{"a": "map[a:1 b:2 both:old]", "b": "map[a:1 b:2 both:old]"},
		},
		{
			name: "within a set the later source wins",
			sets: []*desired.ResolvedSet{fixture.Reconcile("a", older, younger)},
			want: map[string]string{"a": "map[a:1 b:2 both:new]"},
		},
		{
			name: "ApplyOnce is not merged",
			sets: []*desired.ResolvedSet{fixture.ApplyOnce("a", older), fixture.Reconcile("b", younger)},
			want: map[string]string{"a": "map[a:1 both:old]", "b": "map[b:2 both:new]"},
		},
	} {
		state := fixture.Resolve(test.sets...)
		for set, want := range test.want {
			if got := fmt.Sprint(dataOf(t, first(state.Set(set)))); got != want {
				t.Errorf("%s: %s applies %s, want %s", test.name, set, got, want)
			}
		}
	}
}

func TestASharedObjectIsInTheInventoryOfTheOldestPruningSet(t *testing.T) {
	src := fixture.Source("s", "ConfigMap/x")
	b, c := fixture.Annotated(fixture.Reconcile("b", src), "prune=true"), fixture.Annotated(fixture.Reconcile("c", src), "prune=true")
	state := fixture.Resolve(fixture.Reconcile("a", src), b, c)
	for _, set := range state.Sets {
		if body := string(first(set).Body().JSON); !strings.Contains(body, b.Inventory().ID) {
			t.Errorf("%s applies %s", set.Name(), body)
		}
	}
	if !state.Set("a").Group.DiffersFromManifests() {
		t.Error("stock could remove the label without tether noticing")
	}
}

func TestAManifestThatCannotBeMergedIsNotTakenForApplied(t *testing.T) {
	v1 := fixture.Source("s", "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: x}}")
	v2 := fixture.Source("t", "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: x}}")
	state := fixture.Resolve(fixture.Reconcile("a", v1), fixture.Reconcile("b", v2))
	if older, younger := first(state.Set("a")), first(state.Set("b")); older.Err != nil || !errors.Is(younger.Err, desired.ErrCannotBeApplied) {
		t.Errorf("the errors are %v and %v", older.Err, younger.Err)
	}
	if own := first(fixture.Resolve(fixture.Reconcile("a", v1, v2)).Set("a")); own.Err != nil || own.Manifest.Kind.Version != "v2" {
		t.Errorf("within one set, got %+v", own)
	}
}

func TestWhatIsConfidential(t *testing.T) {
	secret := source.FromValues(addonsv1.ResourceRef{Kind: source.SecretKind, Name: "s"}, map[string][]byte{"key": []byte(fixture.Manifest("ConfigMap/shared"))})
	state := fixture.Resolve(fixture.Reconcile("a", fixture.Source("a", "ConfigMap/shared", "ConfigMap/plain", "Secret/own")), fixture.ApplyOnce("b", secret))
	for o := range state.Objects() {
		if o.Confidential != (o.ID.Name != "plain") {
			t.Errorf("%s is confidential: %t", o.Manifest, o.Confidential)
		}
	}
}

func TestAGeneratedNameIsTheSameAtEachAttempt(t *testing.T) {
	const job = "{apiVersion: batch/v1, kind: Job, metadata: {generateName: migrate-}}"
	names := func(set *desired.ResolvedSet) (names []string) {
		for o := range fixture.Resolve(set).Objects() {
			names = append(names, o.Manifest.Name)
		}
		return names
	}
	once := names(fixture.ApplyOnce("a", fixture.Source("s", job, job)))
	if !slices.Equal(once, names(fixture.ApplyOnce("a", fixture.Source("s", job, job)))) || once[0] == once[1] || !strings.HasPrefix(once[0], "migrate-") {
		t.Errorf("ApplyOnce gives %q", once)
	}
	if got := names(fixture.Reconcile("a", fixture.Source("s", job, "Pod/named"))); !slices.Equal(got, []string{"", "named"}) {
		t.Errorf("Reconcile gives %q", got)
	}
}

func TestAFingerprintChangesWheneverASetsObjectsDo(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		randomSource := func(name string) *source.Source {
			return fixture.Source(name, fmt.Sprintf("ConfigMap/o%d k%d=%d", random.IntN(2), random.IntN(2), random.IntN(2)))
		}
		own := fixture.Reconcile("b", randomSource("b"))
		var states [2]*desired.SetState
		for i := range states {
			states[i] = fixture.Resolve(fixture.Reconcile("a", randomSource("a")), own, fixture.Reconcile("c", randomSource("c"))).Set("b")
		}
		sameObjects := maps.Equal(dataOf(t, first(states[0])), dataOf(t, first(states[1])))
		if (states[0].Fingerprint == states[1].Fingerprint) != sameObjects || !sameObjects && states[0].External == states[1].External {
			t.Fatalf("seed %d: %+v and %+v", seed, states[0], states[1])
		}
	}
}

func TestClustersWithTheSameSetsShareOneState(t *testing.T) {
	a, b := fixture.Reconcile("a", fixture.Source("s", "Pod/a")), fixture.Reconcile("b", fixture.Source("t", "Pod/b"))
	var cache desired.Cache
	resolve := func(sets ...*desired.ResolvedSet) *desired.State { return cache.Resolve(desired.Inputs{Sets: sets}) }
	both, one := resolve(a, b), resolve(a)
	if both == one || resolve(a, b) != both {
		t.Error("the states are not cached by their sets")
	}
	cache.Forget(b)
	if resolve(a, b) == both || resolve(a) != one {
		t.Error("Forget did not free exactly the states that had the set")
	}
}
