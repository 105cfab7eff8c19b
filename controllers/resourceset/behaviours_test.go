package resourceset

import (
	"fmt"
	"strings"
	"testing"
	"time"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// with returns an edition whose set also has annotations of the form KEY=VALUE.
func with(e *edition, annotations ...string) *edition {
	set := e.set.DeepCopy()
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		set.Annotations["tether/"+key] = value
	}
	return newEdition(set, e.sources)
}

func TestAnnotationsAreReadAsPeopleTypeThem(t *testing.T) {
	for annotation, want := range map[string]behaviours{
		"prune=true":          {prune: true},
		"prune= True\n":       {prune: true},
		"prune=false":         {},
		"recreate=true":       {recreate: true},
		"resync=1h30m":        {resync: 90 * time.Minute},
		"after= cni , cpi,":   {after: []string{"cni", "cpi"}},
		"rollout=10 %":        {wavePercent: 10},
		"rollout-timeout=90s": {rolloutTimeout: 90 * time.Second},
		"keep-sources=true":   {},
	} {
		if want.rolloutTimeout == 0 {
			want.rolloutTimeout = defaultRolloutTimeout
		}
		if got := with(editionOf("set", reconcile), annotation).behaviours; !got.equal(&want) || len(got.problems) > 0 {
			t.Errorf("%q gives %+v", annotation, got)
		}
	}
}

func TestABadAnnotationIsNamedAndChangesNothing(t *testing.T) {
	plain := editionOf("set", reconcile)
	check := func(e *edition, annotation string) {
		t.Helper()
		key, _, _ := strings.Cut(annotation, "=")
		if got := with(e, annotation); !got.equal(&plain.behaviours) || len(got.problems) != 1 || !strings.HasPrefix(got.problems[0], "tether/"+key+"=") {
			t.Errorf("%q gives %+v", annotation, got.behaviours)
		}
	}
	for _, annotation := range []string{
		"prune=yes", "prune=", "Prune=true", "purge=true", "keep-sources=on", "resync=10", "resync=1d", "resync=1ms", "resync=-1m",
		"after=", "after=cni cpi", "after=ns/cni", "rollout=10", "rollout=0%", "rollout=101%", "rollout=2.5%", "rollout-timeout=0", "rollout-state={",
	} {
		check(plain, annotation)
	}
	for _, annotation := range []string{"prune=true", "resync=1m", "recreate=true", "rollout=10%"} {
		check(editionOf("set", applyOnce), annotation)
	}
}

func TestOrderProblems(t *testing.T) {
	sets := map[string]*addonsv1.ClusterResourceSet{"free": editionOf("free", applyOnce).set}
	for name, after := range map[string]string{"self": "self", "a": "free,b", "b": "c", "c": "a", "behind": "a,free", "lost": "absent"} {
		sets[name] = with(editionOf(name, applyOnce), "after="+after).set
	}
	for name, want := range map[string]string{
		"free": "[]", "behind": "[]",
		"self": "[tether/after forms a cycle: self → self]", "a": "[tether/after forms a cycle: a → b → c → a]",
		"lost": "[tether/after names the set absent, which does not exist]",
	} {
		if got := fmt.Sprint(orderProblems(sets[name], func(name string) *addonsv1.ClusterResourceSet { return sets[name] })); got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
}

func TestResyncsComeOncePerIntervalAndAreSpread(t *testing.T) {
	const clusters, minutes = 1000, 10
	e := with(editionOf("set", reconcile), "resync=10m")
	var total int
	for minute := 1; minute <= 2*minutes; minute++ {
		now, due := e.born.Add(time.Duration(minute)*time.Minute), 0
		for i := range clusters {
			name := fmt.Sprint("cluster-", i)
			if e.resyncDue(name, now) {
				due++
				e.ledger.enterResync(name, now)
			}
			if wait := e.untilResync(name, now); e.resyncDue(name, now.Add(wait-1)) || !e.resyncDue(name, now.Add(wait)) {
				t.Fatalf("%s is woken after %s, which is not its slot", name, wait)
			}
		}
		if total += due; due < clusters/minutes/2 || due > clusters/minutes*3/2 {
			t.Errorf("%d are due in minute %d", due, minute)
		}
	}
	if total != 2*clusters {
		t.Errorf("two intervals had %d resyncs", total)
	}
}
