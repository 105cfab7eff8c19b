package desired_test

import (
	"strings"
	"testing"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

func TestWhenPruningIsHeld(t *testing.T) {
	withKey := func(text string) []*source.Source {
		return []*source.Source{source.FromValues(fixture.Ref("s"), map[string][]byte{"a": []byte(fixture.Manifest("Pod/a")), "b": []byte(text)})}
	}
	for _, test := range []struct {
		name    string
		sources []*source.Source
		prunes  bool
	}{
		{name: "every key has an object", sources: withKey(fixture.Manifest("Pod/b")), prunes: true},
		{name: "no sources"},
		{name: "a missing source", sources: []*source.Source{fixture.Source("s", "Pod/a"), fixture.Missing("t")}},
		{name: "a blank key", sources: withKey(" \n")},
		{name: "a key with only a byte order mark", sources: withKey("\ufeff")},
		{name: "a key with only a comment", sources: withKey("---\n# Source: chart/templates/b.yaml\n")},
	} {
		set := fixture.Annotated(fixture.Reconcile("set", test.sources...), "prune=true")
		if set.Prunes() != test.prunes || (set.PruningHeldReason() == "") != test.prunes {
			t.Errorf("%s: pruning is held for %q", test.name, set.PruningHeldReason())
		}
	}
}

func TestAnInventoryHasAValidNameForAnySet(t *testing.T) {
	inventoryOf := func(name string) desired.Inventory {
		return fixture.Annotated(fixture.Reconcile(name), "prune=true").Inventory()
	}
	a, b := inventoryOf(strings.Repeat("a", 252)+"a"), inventoryOf(strings.Repeat("a", 252)+"b")
	if len(a.Name) > 253 || a.Name == b.Name || a.ID == b.ID {
		t.Errorf("the inventories are %v and %v", a, b)
	}
}

// If one of these changed, an upgrade would apply every add-on again. See docs/stored-data.md.
func TestStoredDigestsStayTheSame(t *testing.T) {
	set := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "ConfigMap/x k=a", "Pod/p")), "prune=true")
	state := fixture.Resolve(set, fixture.Reconcile("b", fixture.Source("t", "ConfigMap/x l=b"))).Set("a")
	got := strings.Join([]string{set.Revision, set.Inventory().ID, state.Fingerprint, state.External}, " ")
	if want := "109a4acca331ea8c applyset-xxefuHwt-TaqYwOhQotFscQLVkBoQGpGnLlOqJYykfQ-v1 16e9162d2ea2f157 04d7b29ac6978162"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
