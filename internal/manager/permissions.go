package manager

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// The manager's own permissions. A test in cmd/tether compares these, and the
// workers', with the roles in deploy/.
var (
	// ElectionPermissions are needed under --leader-elect, in the namespace of the Lease.
	ElectionPermissions = worker.Require(leases, "get", "update", "create")
	// DiagnosticsPermissions let the diagnostics server check its clients.
	DiagnosticsPermissions = slices.Concat(
		worker.UseIfGranted(tokenReviews, "create"),
		worker.UseIfGranted(access.SubjectAccessReviews, "create"),
	)
	// StockLeasePermissions let --manage=all notice a stock manager, or the companion, in any namespace.
	StockLeasePermissions = []worker.Permission{
		{Verb: "list", Group: leases.Kind.Group, Resource: leases.Plural, Name: stockLease.Name, ClusterScoped: true, Need: worker.Optional},
		{Verb: "list", Group: leases.Kind.Group, Resource: leases.Plural, Name: companionLeaseName, ClusterScoped: true, Need: worker.Optional},
		{Verb: "watch", Group: leases.Kind.Group, Resource: leases.Plural, Name: stockLease.Name, ClusterScoped: true, Need: worker.Optional},
	}
)

// checkWorkerPermissions fails if a permission that the workers require is
// missing. A single empty namespace stands for all.
func checkWorkerPermissions(ctx context.Context, self access.Reviewer, namespaces []string, workers []*worker.Definition) error {
	var namespaced, clusterScoped []worker.Permission
	for _, permission := range worker.Permissions(workers) {
		if permission.Need != worker.Required || permission.OnProviders {
			continue
		}
		if permission.ClusterScoped {
			clusterScoped = append(clusterScoped, permission)
		} else {
			namespaced = append(namespaced, permission)
		}
	}

	for _, namespace := range namespaces {
		if err := checkPermissions(ctx, self, namespace, namespaced); err != nil {
			return err
		}
	}
	return checkPermissions(ctx, self, metav1.NamespaceNone, clusterScoped)
}

func checkFleetPermissions(ctx context.Context, self access.Reviewer, workers []*worker.Definition) error {
	permissions := slices.DeleteFunc(worker.Permissions(workers), func(p worker.Permission) bool { return p.Need != worker.ForFleetNamespaces })
	if err := checkPermissions(ctx, self, metav1.NamespaceNone, permissions); err != nil {
		return fmt.Errorf("--fleet-namespace: %w", err)
	}
	return nil
}

func checkElectionPermissions(ctx context.Context, self access.Reviewer, lease kube.Key) error {
	// Accept a role that is limited to this one Lease. RBAC cannot limit "create" by name.
	permissions := slices.Clone(ElectionPermissions)
	for i, permission := range permissions {
		if permission.Verb != "create" {
			permissions[i].Name = lease.Name
		}
	}
	return checkPermissions(ctx, self, lease.Namespace, permissions)
}

// checkPermissions takes permissions that are all cluster-scoped, or all namespaced.
func checkPermissions(ctx context.Context, self access.Reviewer, namespace string, permissions []worker.Permission) error {
	missing, err := self.Missing(ctx, namespace, permissions)
	switch {
	case err != nil:
		return fmt.Errorf("cannot check permissions: %w; allow this user to create selfsubjectaccessreviews", err)
	case len(missing) == 0:
		return nil
	case missing[0].ClusterScoped:
		return fmt.Errorf("missing permissions: %s; grant them with a ClusterRole", access.Describe(missing))
	case namespace == metav1.NamespaceAll:
		return fmt.Errorf("missing permissions in all namespaces: %s; grant them with a ClusterRole, or limit tether with --namespace", access.Describe(missing))
	default:
		return fmt.Errorf("missing permissions in namespace %s: %s; grant them with a Role there", namespace, access.Describe(missing))
	}
}
