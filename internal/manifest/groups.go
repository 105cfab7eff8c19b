package manifest

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// builtInGroups are those of Kubernetes' own groups that have a dot. Other groups under
// k8s.io, such as the Gateway API's, are served by CRDs.
var builtInGroups = []string{
	admissionGroup, "apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io", "authorization.k8s.io",
	"certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io", "flowcontrol.apiserver.k8s.io",
	"internal.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io", rbacGroup, "resource.k8s.io",
	"scheduling.k8s.io", "storage.k8s.io", "storagemigration.k8s.io",
}

// IsCustomResource reports whether a kind is not one of Kubernetes' own.
func IsCustomResource(kind schema.GroupKind) bool {
	return strings.Contains(kind.Group, ".") && !slices.Contains(builtInGroups, kind.Group)
}
