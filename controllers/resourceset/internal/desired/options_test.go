package desired_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
)

func TestAnnotationsAreReadAsPeopleTypeThem(t *testing.T) {
	for annotation, change := range map[string]func(*desired.Options){
		"prune=true":                   func(o *desired.Options) { o.Prune = true },
		"prune= True\n":                func(o *desired.Options) { o.Prune = true },
		"prune=false":                  func(*desired.Options) {},
		"inventory-namespace= add-ons": func(o *desired.Options) { o.InventoryNamespace = "add-ons" },
		"recreate=true":                func(o *desired.Options) { o.Recreate = true },
		"resync=1h30m":                 func(o *desired.Options) { o.Resync = 90 * time.Minute },
		"after= cni , cpi,":            func(o *desired.Options) { o.After = []string{"cni", "cpi"} },
		"rollout=10 %":                 func(o *desired.Options) { o.Waves.Percent = 10 },
		"rollout=3":                    func(o *desired.Options) { o.Waves.Count = 3 },
		"substitute=true":              func(o *desired.Options) { o.Rendering.Substitute = true },
		"namespace= monitoring":        func(o *desired.Options) { o.Rendering.Namespace = "monitoring" },
		"after=platform/cni":           func(o *desired.Options) { o.After = []string{"platform/cni"} },
		"rollout-timeout=90s":          func(o *desired.Options) { o.RolloutTimeout = 90 * time.Second },
		"keep-sources=true":            func(*desired.Options) {},
	} {
		plain := fixture.Reconcile("set")
		want := plain.Options
		change(&want)
		if got := fixture.Annotated(plain, annotation).Options; !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", annotation, got)
		}
	}
}

func TestABadAnnotationIsNamedAndChangesNothing(t *testing.T) {
	check := func(plain *desired.ResolvedSet, annotation string) {
		t.Helper()
		key, _, _ := strings.Cut(annotation, "=")
		got := fixture.Annotated(plain, annotation).Options
		isNamed := len(got.Ignored) == 1 && strings.HasPrefix(got.Ignored[0], "tether/"+key+"=")
		got.Ignored = nil
		if !isNamed || !reflect.DeepEqual(got, plain.Options) {
			t.Errorf("%q gives %+v, and is named: %t", annotation, got, isNamed)
		}
	}
	for _, annotation := range []string{
		"prune=yes", "prune=", "Prune=true", "purge=true", "keep-sources=on", "resync=10", "resync=1d", "resync=1ms", "resync=-1m",
		"after=", "after=cni cpi", "after=a/b/cni", "rollout=0", "namespace-selector=", "namespace-selector=a b", "rollout=0%", "rollout=101%", "rollout=2.5%", "rollout-timeout=0",
		"rollout-state={", "inventory-namespace=", "inventory-namespace=Add_Ons",
	} {
		check(fixture.Reconcile("set"), annotation)
	}
	for _, annotation := range []string{"prune=true", "resync=1m", "recreate=true", "rollout=10%"} {
		check(fixture.ApplyOnce("set"), annotation)
	}
}

func TestStagesAreReadAsPeopleTypeThem(t *testing.T) {
	for value, want := range map[string]string{
		"env=dev; env=staging":            "[env=dev env=staging]",
		" env = dev ;tier in (a, b);":     "[env=dev tier in (a,b)]",
		"env=dev,zone=a\r\nenv=staging\n": "[env=dev,zone=a env=staging]",
		"env=dev, env=staging":            "bad",
		"env=dev env=staging":             "bad",
		"env: dev":                        "bad",
		" ; ":                             "bad",
	} {
		set := fixture.Annotated(fixture.Reconcile("set"), "rollout-stages="+value)
		got := fmt.Sprint(set.Options.Waves.Stages)
		if set.Options.BadWaves {
			got = "bad"
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", value, got, want)
		}
		if state := set.StoredRollout(set.Set); state == nil || state.Released(set.RankOf(fixture.Cluster)) {
			t.Errorf("%q gives the rollout %v, which does not hold an edit back", value, state)
		}
	}
}

func TestABadValueHoldsEditsOnlyWhereItSaysSo(t *testing.T) {
	for _, annotations := range [][]string{{"rollout=10x"}, {"rollout=10x", "rollout-stages=a=b"}, {"rollout-soak=x"}, {"rollout=1", "rollout-soak=x"}} {
		set := fixture.Annotated(fixture.Reconcile("set"), annotations...)
		holds := set.StoredRollout(set.Set) != nil && set.Options.BadWaves
		if says := strings.Contains(set.Options.Ignored[0], "edits wait"); says != holds {
			t.Errorf("%v holds edits: %t, and says: %s", annotations, holds, set.Options.Ignored[0])
		}
	}
}

func TestABadAnnotationThatShapesObjectsStopsTheSet(t *testing.T) {
	for _, annotation := range []string{
		"substitute=yes", "namespace=Kube_System", "values-from=", "values-from=cloud", "values-from=pod/a",
		"values-from=secret/${values.name}", "values-from=secret/${cluster.nmae}",
	} {
		set := fixture.Annotated(fixture.Reconcile("set", fixture.Source("source", "ConfigMap/a")), annotation)
		state := fixture.Resolve(set.For(desired.Target{Cluster: fixture.Cluster}))
		if objects := slices.Collect(state.Objects()); !set.HasProblems() || len(objects) > 0 {
			t.Errorf("%q gives the problems %v and %d objects", annotation, set.Problems, len(objects))
		}
	}
}

func TestOrderProblems(t *testing.T) {
	sets := map[string]*addonsv1.ClusterResourceSet{"free": fixture.ApplyOnce("free").Set}
	for name, after := range map[string]string{"self": "self", "a": "free,b", "b": "c", "c": "a", "behind": "a,free", "lost": "absent"} {
		sets[name] = fixture.Annotated(fixture.ApplyOnce(name), "after="+after).Set
	}
	for name, want := range map[string]string{
		"free":   "[]",
		"behind": "[]",
		"self":   "[tether/after forms a cycle: self → self]",
		"a":      "[tether/after forms a cycle: a → b → c → a]",
		"lost":   "[tether/after names the set absent, which does not exist]",
	} {
		if got := fmt.Sprint(desired.OrderProblems(sets[name], func(name string) *addonsv1.ClusterResourceSet { return sets[name] })); got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
}

func TestAMisspeltKeyHoldsWhatABadValueWould(t *testing.T) {
	for name, test := range map[string]struct {
		annotations           []string
		stopsSet, holdsAnEdit bool
	}{
		"substitute":            {annotations: []string{"substtute=true"}, stopsSet: true},
		"values-from":           {annotations: []string{"substitute=true", "valuesFrom=secret/a"}, stopsSet: true},
		"values-from alone":     {annotations: []string{"values-from=secret/a"}, stopsSet: true},
		"stages":                {annotations: []string{"rollout-stage=env=dev"}, holdsAnEdit: true},
		"soak":                  {annotations: []string{"rollout-stages=env=dev", "rollout-saok=manual"}, holdsAnEdit: true},
		"a harmless key":        {annotations: []string{"resinc=1m"}},
		"like none of the keys": {annotations: []string{"owner=me"}},
	} {
		t.Run(name, func(t *testing.T) {
			set := fixture.Annotated(fixture.Reconcile("set", fixture.Source("s", "ConfigMap/a")), test.annotations...)
			holdsAnEdit := set.Options.BadWaves && set.StoredRollout(set.Set) != nil
			if set.HasProblems() != test.stopsSet || holdsAnEdit != test.holdsAnEdit || len(set.Options.Invalid)+len(set.Options.Ignored) != 1 {
				t.Errorf("the options are %+v", set.Options)
			}
		})
	}
}
