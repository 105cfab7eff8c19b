package ownerref_test

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tether/tether/ownerref"
)

type refs = []metav1.OwnerReference

var (
	clusterKind = schema.GroupVersionKind{Group: "cluster.x-k8s.io", Version: "v1beta2", Kind: "Cluster"}
	prod        = ownerref.Owner{Kind: clusterKind, Namespace: "fleet", Name: "prod", UID: "prod-uid"}

	plain = metav1.OwnerReference{APIVersion: "cluster.x-k8s.io/v1beta2", Kind: "Cluster", Name: "prod", UID: "prod-uid"}
	other = metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "other", UID: "other-uid"}
)

func controlling(ref metav1.OwnerReference) metav1.OwnerReference {
	ref.Controller = new(true)
	return ref
}

func blocking(ref metav1.OwnerReference, block bool) metav1.OwnerReference {
	ref.BlockOwnerDeletion = new(block)
	return ref
}

func at(ref metav1.OwnerReference, apiVersion string) metav1.OwnerReference {
	ref.APIVersion = apiVersion
	return ref
}

func withUID(ref metav1.OwnerReference, uid types.UID) metav1.OwnerReference {
	ref.UID = uid
	return ref
}

func childOf(owners refs) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: "fleet", Name: "child", OwnerReferences: owners}
}

func TestEdits(t *testing.T) {
	type edit func(metav1.Object) (bool, error)
	setOwner := func(opts ...ownerref.Option) edit {
		return func(child metav1.Object) (bool, error) { return ownerref.SetOwner(child, prod, opts...) }
	}
	setController := func(opts ...ownerref.Option) edit {
		return func(child metav1.Object) (bool, error) { return ownerref.SetController(child, prod, opts...) }
	}
	infallible := func(f func(metav1.Object, ownerref.Owner) bool) edit {
		return func(child metav1.Object) (bool, error) { return f(child, prod), nil }
	}
	controller := blocking(controlling(plain), true)
	old := at(plain, "cluster.x-k8s.io/v1alpha3")
	foreign := at(withUID(plain, "foreign"), "example.com/v1beta2")

	for name, test := range map[string]struct {
		edit          edit
		before, after refs
	}{
		"an owner is appended":                {setOwner(), refs{other}, refs{other, plain}},
		"an owner that is there stays":        {setOwner(), refs{plain, other}, refs{plain, other}},
		"an old version is replaced in place": {setOwner(), refs{old, other}, refs{plain, other}},
		"a restored owner replaces its UID":   {setOwner(), refs{withUID(plain, "dead")}, refs{plain}},
		"another group is another owner":      {setOwner(), refs{foreign}, refs{foreign, plain}},
		"a controller is not demoted":         {setOwner(), refs{controller}, refs{controller}},
		"duplicates merge into a controller":  {setOwner(), refs{old, other, controller}, refs{controller, other}},
		"a plain owner may block":             {setOwner(ownerref.BlockOwnerDeletion(true)), nil, refs{blocking(plain, true)}},
		"a plain owner may stop blocking":     {setOwner(ownerref.BlockOwnerDeletion(false)), refs{blocking(plain, true)}, refs{blocking(plain, false)}},

		"a controller blocks by default": {setController(), nil, refs{controller}},
		"a controller need not block":    {setController(ownerref.BlockOwnerDeletion(false)), nil, refs{blocking(controller, false)}},
		"a plain owner is promoted":      {setController(), refs{old, other}, refs{controller, other}},

		"removal ignores the version":         {infallible(ownerref.RemoveOwner), refs{old, other, controller}, refs{other}},
		"removing a stranger changes nothing": {infallible(ownerref.RemoveOwner), refs{other}, refs{other}},
		"a controller is removed":             {infallible(ownerref.RemoveController), refs{controller, other}, refs{other}},
		"a plain owner is no controller":      {infallible(ownerref.RemoveController), refs{plain, controlling(other)}, refs{plain, controlling(other)}},

		"a move keeps the flags":       {infallible(ownerref.MoveVersion), refs{blocking(controlling(old), true)}, refs{controller}},
		"a dead UID keeps its version": {infallible(ownerref.MoveVersion), refs{withUID(old, "dead")}, refs{withUID(old, "dead")}},
		"a move adds nothing":          {infallible(ownerref.MoveVersion), refs{other}, refs{other}},
	} {
		t.Run(name, func(t *testing.T) {
			child := childOf(test.before)
			changed, err := test.edit(child)
			if err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(child.OwnerReferences, test.after) {
				t.Errorf("got  %v\nwant %v", child.OwnerReferences, test.after)
			}
			if want := !reflect.DeepEqual(test.before, test.after); changed != want {
				t.Errorf("changed is %t, want %t", changed, want)
			}
		})
	}
}

func TestSecondControllerIsRefused(t *testing.T) {
	child := childOf(refs{controlling(other)})
	_, err := ownerref.SetController(child, prod)
	if refusal, ok := errors.AsType[*ownerref.AlreadyControlledError](err); !ok || refusal.Controller.Name != other.Name {
		t.Errorf("got %v, want an error that names the controller", err)
	}
	if ownerref.Has(child, prod) {
		t.Error("the refused owner was added")
	}
}

func TestOwnersStayInTheirNamespace(t *testing.T) {
	for _, test := range []struct {
		owner, child string
		refused      bool
	}{{"a", "a", false}, {"", "a", false}, {"", "", false}, {"a", "b", true}, {"a", "", true}} {
		owner, child := prod, &metav1.ObjectMeta{Namespace: test.child}
		owner.Namespace = test.owner
		_, err := ownerref.SetController(child, owner)
		if _, refused := errors.AsType[*ownerref.CrossNamespaceError](err); refused != test.refused || ownerref.Has(child, owner) == refused {
			t.Errorf("%+v: got %v and %v", test, err, child.OwnerReferences)
		}
	}
}

func TestRandomEditsKeepReferencesValid(t *testing.T) {
	edits := []func(metav1.Object, ownerref.Owner, ownerref.Option) bool{
		func(c metav1.Object, o ownerref.Owner, opt ownerref.Option) bool {
			changed, _ := ownerref.SetOwner(c, o, opt)
			return changed
		},
		func(c metav1.Object, o ownerref.Owner, opt ownerref.Option) bool {
			changed, _ := ownerref.SetController(c, o, opt)
			return changed
		},
		func(c metav1.Object, o ownerref.Owner, _ ownerref.Option) bool { return ownerref.RemoveOwner(c, o) },
		func(c metav1.Object, o ownerref.Owner, _ ownerref.Option) bool {
			return ownerref.RemoveController(c, o)
		},
		func(c metav1.Object, o ownerref.Owner, _ ownerref.Option) bool { return ownerref.MoveVersion(c, o) },
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		child := childOf(nil)
		for range 40 {
			owner := prod
			owner.Name, owner.Kind.Version = pick("a", "b", "c"), pick("v1beta1", "v1beta2")
			owner.UID = types.UID(owner.Name + pick("1", "2"))
			edit, option := edits[random.IntN(len(edits))], ownerref.BlockOwnerDeletion(random.IntN(2) == 0)

			shared, before := child.OwnerReferences, child.DeepCopy().OwnerReferences
			changed := edit(child, owner, option)
			after := child.OwnerReferences
			rest := func(all refs) refs { return append(refs{}, slices.DeleteFunc(slices.Clone(all), owner.Matches)...) }
			controllers := slices.DeleteFunc(slices.Clone(after), func(ref metav1.OwnerReference) bool { return ref.Controller == nil })
			switch {
			case !reflect.DeepEqual(shared, before):
				t.Fatalf("seed %d: the old slice was written to", seed)
			case changed == reflect.DeepEqual(before, after):
				t.Fatalf("seed %d: changed is %t from %v to %v", seed, changed, before, after)
			case !reflect.DeepEqual(rest(before), rest(after)):
				t.Fatalf("seed %d: other owners changed from %v to %v", seed, before, after)
			case len(after)-len(rest(after)) > 1 || len(controllers) > 1:
				t.Fatalf("seed %d: a duplicate or a second controller in %v", seed, after)
			case edit(child, owner, option):
				t.Fatalf("seed %d: repeating an edit changed %v", seed, after)
			}
		}
	}
}
