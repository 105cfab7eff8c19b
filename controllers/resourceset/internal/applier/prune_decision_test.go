package applier

import (
	"cmp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

func TestWhatBecomesOfAnObjectThatLeft(t *testing.T) {
	const crd = "CustomResourceDefinition.apiextensions.k8s.io/"
	state := fixture.Resolve(
		fixture.ApplyOnce("other", fixture.Source("s", "ConfigMap/shared", "Node/shared", "Event.events.k8s.io/moved", "Gadget.example.com/g", "Thing.unsure.com/t")),
		fixture.Annotated(fixture.Reconcile("pruning"), "prune=true", "inventory-namespace=inventories"),
	)
	facts := pruneFacts{state: state, crdName: func(kind schema.GroupKind) (string, bool) { return "gadgets." + kind.Group, kind.Kind == "Gadget" }}
	for _, test := range []struct {
		name, object string
		// labelledBy is tether by default, and annotation is the object's tether/prune.
		labelledBy, annotation string
		terminating            bool
		want                   pruneAction
	}{
		{name: "nobody ships it", object: "ConfigMap/default/a", want: deleteMember},
		{name: "its label is a copy", object: "ConfigMap/default/a", labelledBy: "kubectl", annotation: "true", want: keepMember},
		{name: "it is being deleted", object: "ConfigMap/default/a", terminating: true, want: keepMember},
		{name: "it opts out", object: "ConfigMap/default/a", annotation: "false", want: keepMember},
		{name: "its annotation does not parse", object: "ConfigMap/default/a", annotation: "never", want: keepMember},
		{name: "another set ships it", object: "ConfigMap/default/shared", annotation: "true", want: transferMember},
		{name: "another set ships its namesake", object: "ConfigMap/elsewhere/shared", want: deleteMember},
		{name: "another set ships it, and it has no namespace", object: "Node/shared", want: transferMember},
		{name: "it is shipped in another group", object: "Event/default/moved", want: transferMember},
		{name: "a Namespace", object: "Namespace/a", want: keepMember},
		{name: "a Namespace that opts in", object: "Namespace/a", annotation: "true", want: deleteMember},
		{name: "a Namespace with a shipped object", object: "Namespace/default", annotation: "true", want: keepMember},
		{name: "a Namespace with an inventory", object: "Namespace/inventories", annotation: "true", want: keepMember},
		{name: "a CRD that opts in", object: crd + "widgets.example.com", annotation: "true", want: deleteMember},
		{name: "a CRD with a shipped object", object: crd + "gadgets.example.com", annotation: "true", want: keepMember},
		{name: "a CRD that may have one", object: crd + "widgets.unsure.com", annotation: "true", want: keepMember},
	} {
		live := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{
			Manager:  cmp.Or(test.labelledBy, "tether"),
			FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:labels":{"f:` + desired.PartOfLabel + `":{}}}}`),
		}}}
		if test.annotation != "" {
			metav1.SetMetaDataAnnotation(live, desired.PruneAnnotation, test.annotation)
		}
		if test.terminating {
			live.DeletionTimestamp = new(metav1.Now())
		}
		candidate := pruneCandidate{object: &fixture.Source("s", test.object).Bundle.Objects[0], live: live}
		if got, shipped := decidePrune(candidate, facts); got != test.want || (shipped != nil) != (got == transferMember) {
			t.Errorf("%s: got action %d, want %d", test.name, got, test.want)
		}
	}
}

func TestWhenAnotherSetBlocksPruning(t *testing.T) {
	blankKey := source.FromValues(fixture.Ref("t"), map[string][]byte{"a": []byte(fixture.Manifest("Pod/b")), "b": nil})
	for _, test := range []struct {
		name     string
		other    *desired.ResolvedSet
		waitsFor string
		want     bool
	}{
		{name: "it is sound", other: fixture.Reconcile("b", fixture.Source("t", "Pod/b"))},
		{name: "its source is missing", other: fixture.ApplyOnce("b", fixture.Missing("t")), want: true},
		{name: "its own pruning is held", other: fixture.Annotated(fixture.Reconcile("b", blankKey), "prune=true"), want: true},
		{name: "its edit is held back", other: fixture.Reconcile("b", fixture.Source("t", "Pod/b")), waitsFor: "b", want: true},
	} {
		state := fixture.Resolve(fixture.Reconcile("a", fixture.Source("s", "Pod/a")), test.other)
		if err := (Needs{Now: state}).checkAreKnown(test.waitsFor); IsPruneBlocked(err) != test.want {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}
