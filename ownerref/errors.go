package ownerref

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AlreadyControlledError means that the child has a different controller.
type AlreadyControlledError struct {
	Controller metav1.OwnerReference
}

func (e *AlreadyControlledError) Error() string {
	return fmt.Sprintf("already controlled by %s %s", e.Controller.Kind, e.Controller.Name)
}

// CrossNamespaceError means that the child is outside its owner's namespace.
// The garbage collector would take such an owner for absent.
type CrossNamespaceError struct {
	Owner Owner
	// ChildNamespace is empty for a cluster-scoped child.
	ChildNamespace string
}

func (e *CrossNamespaceError) Error() string {
	return fmt.Sprintf("%s %s/%s cannot own an object outside its namespace",
		e.Owner.Kind.Kind, e.Owner.Namespace, e.Owner.Name)
}
