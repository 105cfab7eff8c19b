package object

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/merge"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

func TestMerge(t *testing.T) {
	forbidden := metav1.StatusCause{Field: "strategy.rollingUpdate", Message: "Forbidden: may not be specified"}
	for _, test := range []struct {
		name                        string
		live, desired, ours, theirs string
		cause                       metav1.StatusCause
		want                        string
		wantRemoved                 int
		wantBlocked                 bool
	}{
		{
			name: "a default stays unless it is refused",
			live: "strategy: {type: a, rollingUpdate: {max: 1}}", desired: "strategy: {type: b}",
			want: "strategy: {type: b, rollingUpdate: {max: 1}}",
		},
		{
			name: "a refused default goes, and no other",
			live: "strategy: {type: a, rollingUpdate: {max: 1}, rolling: 1}", desired: "strategy: {type: b}", cause: forbidden,
			want: "strategy: {type: b, rolling: 1}", wantRemoved: 1,
		},
		{
			name: "a refused field stays if another manager owns part of it",
			live: "strategy: {type: a, rollingUpdate: {max: 1}}", desired: "strategy: {type: b}", cause: forbidden,
			theirs: "f:strategy: {f:rollingUpdate: {f:max: {}}}",
			want:   "strategy: {type: b, rollingUpdate: {max: 1}}", wantBlocked: true,
		},
		{
			name: "an immutable field is not removed",
			live: "spec: {class: a}", desired: "spec: {size: 1}", cause: metav1.StatusCause{Field: "spec.class", Message: "field is immutable"},
			want: "spec: {class: a, size: 1}",
		},
		{
			name: "a default goes when the server names its rival",
			live: "volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}]", desired: "volumes: [{name: b, secret: {}}, {name: a}]",
			ours:  `f:volumes: {'k:{"name":"a"}': {.: {}, f:name: {}}, 'k:{"name":"b"}': {.: {}, f:name: {}}}`,
			cause: metav1.StatusCause{Field: "volumes[0].secret", Message: "Forbidden: may not specify more than 1 volume type"},
			want:  "volumes: [{name: b, secret: {}}, {name: a, emptyDir: {}}]", wantRemoved: 1,
		},
		{
			name: "duplicates arrive in order, around another manager's item",
			live: "env: [{name: X}, {name: A, value: '0'}, {name: Z}]", desired: "env: [{name: A, value: '1'}, {name: B}, {name: A}]",
			ours:   `f:env: {'k:{"name":"A"}': {.: {}, f:value: {}}}`,
			theirs: `f:env: {'k:{"name":"X"}': {.: {}, f:name: {}}, 'k:{"name":"Z"}': {.: {}, f:name: {}}}`,
			want:   "env: [{name: X}, {name: A, value: '1'}, {name: B}, {name: A}, {name: Z}]",
		},
		{
			name: "a port without a protocol is the TCP one",
			live: "ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP, nodePort: 30053}]", desired: "ports: [{port: 53}]",
			ours: `f:ports: {'k:{"port":53,"protocol":"UDP"}': {.: {}, f:port: {}}, 'k:{"port":53,"protocol":"TCP"}': {.: {}, f:port: {}}}`,
			want: "ports: [{port: 53, protocol: TCP, nodePort: 30053}]",
		},
		{
			name: "a finalizer that nobody owns stays",
			live: "metadata: {finalizers: [added]}", desired: "metadata: {finalizers: [ours]}",
			want: "metadata: {finalizers: [added, ours]}",
		},
		{
			name: "a null does not remove what others own",
			live: "labels: {a: '1', b: '1'}", desired: "labels: null", ours: "f:labels: {f:a: {}}", theirs: "f:labels: {f:b: {}}",
			want: "labels: {b: '1'}",
		},
		{
			name: "a large integer keeps its digits",
			live: "{a: 9007199254740993}", desired: "{b: 1}",
			want: "{a: 9007199254740993, b: 1}",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			m := merger{causes: []metav1.StatusCause{test.cause}}
			root := owners{ours: position{below: toFields(t, test.ours)}, theirs: position{below: toFields(t, test.theirs)}}
			got := encoded(t, m.mergeMap(nil, toMap(t, test.live), toMap(t, test.desired), root))
			if want := string(toJSON(t, test.want)); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			if m.removedDefaults != test.wantRemoved || m.blocked != test.wantBlocked {
				t.Errorf("removed %d, and blocked is %t", m.removedDefaults, m.blocked)
			}
		})
	}
}

const podSchema = `types:
- name: pod
  map:
    fields:
    - {name: labels, type: {map: {elementType: {scalar: string}}}}
    - {name: selector, type: {map: {elementType: {scalar: string}, elementRelationship: atomic}}}
    - {name: args, type: {list: {elementType: {scalar: string}, elementRelationship: atomic}}}
    - {name: finalizers, type: {list: {elementType: {scalar: string}, elementRelationship: associative}}}
    - name: env
      type: {list: {elementType: {map: {elementType: {scalar: string}}}, elementRelationship: associative, keys: [name]}}
`

// oneVersion converts nothing.
type oneVersion struct{}

func (oneVersion) Convert(object *typed.TypedValue, _ fieldpath.APIVersion) (*typed.TypedValue, error) {
	return object, nil
}

func (oneVersion) IsMissingVersionError(error) bool { return false }

// The reference is the library that API servers apply with.
func TestMergeAgreesWithServerSideApply(t *testing.T) {
	parser, err := typed.NewParser(podSchema)
	if err != nil {
		t.Fatal(err)
	}
	server := (&merge.UpdaterBuilder{Converter: oneVersion{}, ReturnInputOnNoop: true}).BuildUpdater()
	toTyped := func(content map[string]any) *typed.TypedValue {
		object, err := parser.Type("pod").FromUnstructured(content)
		if err != nil {
			t.Fatal(err)
		}
		return object
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		live := toTyped(map[string]any{})
		managers := fieldpath.ManagedFields{}
		fieldsOfManager := func(name string) position {
			if managers[name] == nil {
				return position{below: fieldpath.NewSet()}
			}
			return position{below: managers[name].Set()}
		}
		for step := range 6 {
			desired := randomPod(random)
			before, _ := live.AsValue().Unstructured().(map[string]any)
			manager, other := "a", "b"
			if random.IntN(2) == 0 {
				manager, other = other, manager
			}
			got := new(merger).mergeMap(nil, before, desired, owners{ours: fieldsOfManager(manager), theirs: fieldsOfManager(other)})

			live, managers, err = server.Apply(live, toTyped(desired), "v1", managers, manager, true)
			if err != nil {
				t.Fatal(err)
			}
			want, _ := live.AsValue().Unstructured().(map[string]any)
			if !reflect.DeepEqual(unordered(got), unordered(want)) {
				t.Fatalf("seed %d, step %d: applying %v to %v\ngot  %v\nwant %v", seed, step, desired, before, got, want)
			}
		}
	}
}

func randomPod(random *rand.Rand) map[string]any {
	someNames := func() []string {
		names := []string{"a", "b", "c", "d"}
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		return names[:1+random.IntN(3)]
	}
	someMap := func() map[string]any {
		content := map[string]any{}
		for _, name := range someNames() {
			content[name] = fmt.Sprint(random.IntN(2))
		}
		return content
	}
	var args, finalizers, env []any
	for _, name := range someNames() {
		args = append(args, name)
	}
	for _, name := range someNames() {
		finalizers = append(finalizers, name)
	}
	for _, name := range someNames() {
		item := someMap()
		item["name"] = name
		env = append(env, item)
	}
	pod := map[string]any{"labels": someMap(), "selector": someMap(), "args": args, "finalizers": finalizers, "env": env}
	for _, name := range []string{"labels", "selector", "args", "finalizers", "env"} {
		if random.IntN(4) == 0 {
			delete(pod, name)
		}
	}
	return pod
}

// unordered counts the items of the merged lists. Where a manifest reorders one,
// the server may put another manager's item elsewhere than the merger does.
func unordered(pod map[string]any) map[string]int {
	counts := map[string]int{}
	for name, content := range pod {
		items, isList := content.([]any)
		if !isList || name == "args" {
			items = []any{content}
		}
		for _, item := range items {
			counts[fmt.Sprint(name, " ", item)]++
		}
	}
	return counts
}
