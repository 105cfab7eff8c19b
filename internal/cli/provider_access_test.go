package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/machinedeployment"
	"github.com/tether/tether/controllers/machinepool"
	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

func TestProviderAccess(t *testing.T) {
	templates := schema.GroupVersionResource{Group: "foo.example.com", Version: "v1", Resource: "foomachinetemplates"}
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no rule"))
	// The resources that each account may use. None may delete, which only pools need.
	grants := map[string][]string{
		"complete":        {"machinedeployments", "foomachinetemplates"},
		"without-foo":     {"machinedeployments"},
		"other-shard":     {},
		"other-shard-foo": {"foomachinetemplates"},
	}
	tests := []struct {
		name                          string
		accounts                      []string
		listErr, locateErr, reviewErr error
		wantProblem, wantErr          bool
	}{
		{name: "granted", accounts: []string{"complete"}},
		{name: "not granted", accounts: []string{"without-foo"}, wantProblem: true},
		{name: "another shard's access does not help", accounts: []string{"other-shard-foo", "without-foo", "other-shard"}, wantProblem: true},
		{name: "another shard's lack of access does not matter", accounts: []string{"other-shard"}},
		{name: "one of two possible accounts has access", accounts: []string{"without-foo", "complete"}},
		{name: "tether has no ServiceAccount"},
		{name: "the user may not list accounts", listErr: forbidden},
		{name: "the user may not ask about an account", accounts: []string{"without-foo"}, reviewErr: forbidden},
		{name: "the kind is not installed", accounts: []string{"without-foo"}, locateErr: &meta.NoKindMatchError{}},
		{name: "a failed review is an error", accounts: []string{"complete"}, reviewErr: errors.New("unavailable"), wantErr: true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			p := &providerAccess{
				workers: []*worker.Definition{machinedeployment.Definition, machinepool.Definition},
				listAccounts: func() (keys []kube.Key, err error) {
					for _, name := range test.accounts {
						keys = append(keys, kube.Key{Namespace: installNamespace, Name: name})
					}
					return keys, test.listErr
				},
				reviewerFor: func(account kube.Key) access.Reviewer {
					return func(_ context.Context, request authorizationv1.ResourceAttributes) (bool, error) {
						granted := slices.Contains(grants[account.Name], request.Resource)
						return granted && request.Namespace == "fleet" && request.Verb != "delete", test.reviewErr
					}
				},
				locate: func(context.Context, schema.GroupKind) (kube.Endpoint, error) {
					return kube.Endpoint{Resource: templates}, test.locateErr
				},
			}
			problem, err := p.check(t.Context(), providerUse{
				namespace: "fleet",
				resource:  machinedeployment.Definition.HandOver.GroupResource(),
				provider:  schema.GroupKind{Group: templates.Group, Kind: "FooMachineTemplate"},
			})
			if (err != nil) != test.wantErr || (problem != "") != test.wantProblem {
				t.Fatalf("got the problem %q and the error %v", problem, err)
			}
			namesBoth := strings.Contains(problem, "FooMachineTemplate") && strings.Contains(problem, "tether-system/without-foo")
			if test.wantProblem && !namesBoth {
				t.Errorf("%q does not name the kind and the account", problem)
			}
		})
	}
}
