package manager

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

func newCRD(group, kind string) *kube.Definition {
	crd := &kube.Definition{}
	crd.Spec.Group = group
	crd.Spec.Names.Kind = kind
	crd.Spec.Names.Plural = strings.ToLower(kind) + "s"
	crd.Name = crd.Spec.Names.Plural + "." + group
	return crd
}

func TestFindInaccessibleProviders(t *testing.T) {
	workers := []*worker.Definition{{Permissions: slices.Concat(worker.OnProviderKinds("get", "list"), worker.ChangeOwnersOfProviderKinds())}}
	crds := []*kube.Definition{
		newCRD("foo.example.com", "FooMachinePool"),
		newCRD("foo.example.com", "FooConfig"),
		newCRD("controlplane.cluster.x-k8s.io", "KubeadmControlPlane"),
	}
	tests := []struct {
		name    string
		allowed func(accessRequest) bool
		want    []string
	}{{
		name:    "the whole group is granted, and control planes do not matter",
		allowed: func(r accessRequest) bool { return r.Group == "foo.example.com" && r.Resource == "*" },
	}, {
		name:    "each kind is granted, without the verb for the admission plugin",
		allowed: func(r accessRequest) bool { return r.Resource != "*" && r.Verb != "delete" },
	}, {
		name:    "one kind is not granted",
		allowed: func(r accessRequest) bool { return r.Resource == "fooconfigs" },
		want:    []string{"FooMachinePool in first: foomachinepools.foo.example.com (get, list)"},
	}, {
		name:    "one verb is missing in one namespace",
		allowed: func(r accessRequest) bool { return r.Namespace == "first" || r.Verb == "get" },
		want: []string{
			"FooConfig in second: fooconfigs.foo.example.com (list)",
			"FooMachinePool in second: foomachinepools.foo.example.com (list)",
		},
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			problems, err := findInaccessibleProviders(t.Context(), allowIf(test.allowed), []string{"first", "second"}, workers, crds)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, problem := range problems {
				got = append(got, fmt.Sprintf("%s in %s: %s", problem.kind.Kind, problem.namespace, access.Describe(problem.missing)))
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
