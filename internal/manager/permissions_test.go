package manager

import (
	"context"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

type accessRequest = authorizationv1.ResourceAttributes

func allowIf(allowed func(accessRequest) bool) access.Reviewer {
	return func(_ context.Context, request accessRequest) (bool, error) { return allowed(request), nil }
}

func TestCheckWorkerPermissions(t *testing.T) {
	workers := []*worker.Definition{{Permissions: slices.Concat(
		worker.Require(kube.Secrets, "get", "list"),
		worker.RequireStatusPatch(kube.MachinePools),
		worker.CRDsPermissions,
		worker.UseIfGranted(kube.ConfigMaps, "get"),
		worker.ChangeOwnersOf(kube.Machines),
		worker.OnProviderKinds("get"),
	)}}
	tests := []struct {
		name    string
		allowed func(accessRequest) bool
		// wantNamed is empty if the check passes.
		wantNamed []string
	}{{
		name: "only required permissions on known kinds are checked",
		allowed: func(r accessRequest) bool {
			return slices.Contains([]string{"secrets", "machinepools", "customresourcedefinitions"}, r.Resource)
		},
	}, {
		name:      "each namespace is checked",
		allowed:   func(r accessRequest) bool { return r.Namespace != "second" },
		wantNamed: []string{"second", "secrets (get, list)", "machinepools.cluster.x-k8s.io/status (patch)"},
	}, {
		name:      "a Role does not grant a cluster-scoped resource",
		allowed:   func(r accessRequest) bool { return r.Namespace != "" },
		wantNamed: []string{"customresourcedefinitions.apiextensions.k8s.io (list, watch)", "ClusterRole"},
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			err := checkWorkerPermissions(t.Context(), allowIf(test.allowed), []string{"first", "second"}, workers)
			if (err != nil) != (len(test.wantNamed) > 0) {
				t.Fatalf("got %v, want it to name %q", err, test.wantNamed)
			}
			for _, part := range test.wantNamed {
				if !strings.Contains(err.Error(), part) {
					t.Errorf("%q does not name %q", err, part)
				}
			}
		})
	}
}

func TestARoleForOneLeaseIsEnoughForTheElection(t *testing.T) {
	self := allowIf(func(r accessRequest) bool {
		return r.Namespace == "tether-system" && (r.Name == "ours" || r.Verb == "create")
	})
	if err := checkElectionPermissions(t.Context(), self, kube.Key{Namespace: "tether-system", Name: "ours"}); err != nil {
		t.Error(err)
	}
	if err := checkElectionPermissions(t.Context(), self, kube.Key{Namespace: "tether-system", Name: "other"}); err == nil {
		t.Error("the check passed for a Lease that the role does not name")
	}
}
