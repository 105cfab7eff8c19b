// Package ownerref edits an object's owner references in memory.
//
// A reference matches an owner by group, kind and name. The version is ignored
// so that references survive API upgrades, and the UID so that a restored
// owner takes the place of its former self. No function writes into the
// object's existing slice, which a cache may share.
package ownerref

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Owner identifies an owning object. Namespace is empty if it is cluster-scoped.
type Owner struct {
	Kind      schema.GroupVersionKind
	Namespace string
	Name      string
	UID       types.UID
}

// Of describes obj as an owner. The kind is passed in because typed clients
// leave an object's TypeMeta empty.
func Of(obj metav1.Object, kind schema.GroupVersionKind) Owner {
	return Owner{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID()}
}

// Matches reports whether ref has the owner's group, kind and name.
func (o Owner) Matches(ref metav1.OwnerReference) bool {
	gv, err := schema.ParseGroupVersion(ref.APIVersion)
	return err == nil && gv.Group == o.Kind.Group && ref.Kind == o.Kind.Kind && ref.Name == o.Name
}

// An Option adjusts a reference as it is set.
type Option func(*metav1.OwnerReference)

// BlockOwnerDeletion says whether foreground deletion of the owner waits for
// the child. It applies to plain and controller references alike.
func BlockOwnerDeletion(block bool) Option {
	return func(ref *metav1.OwnerReference) { ref.BlockOwnerDeletion = new(block) }
}

// SetOwner makes owner an owner of child and reports whether child changed.
// An existing reference keeps its flags, so a controller is never demoted.
func SetOwner(child metav1.Object, owner Owner, opts ...Option) (bool, error) {
	if owner.Namespace != "" && owner.Namespace != child.GetNamespace() {
		return false, &CrossNamespaceError{Owner: owner, ChildNamespace: child.GetNamespace()}
	}
	ref, _ := Find(child, owner)
	ref.APIVersion, ref.Kind = owner.Kind.ToAPIVersionAndKind()
	ref.Name, ref.UID = owner.Name, owner.UID
	for _, apply := range opts {
		apply(&ref)
	}

	old := child.GetOwnerReferences()
	at := slices.IndexFunc(old, owner.Matches)
	if at < 0 {
		at = len(old)
	}
	others := slices.DeleteFunc(slices.Clone(old), owner.Matches)
	return store(child, slices.Insert(others, at, ref)), nil
}

// SetController makes owner the controller of child and reports whether child
// changed. The reference blocks the owner's deletion unless an option says not.
func SetController(child metav1.Object, owner Owner, opts ...Option) (bool, error) {
	if current := metav1.GetControllerOf(child); current != nil && !owner.Matches(*current) {
		return false, &AlreadyControlledError{Controller: *current}
	}
	control := func(ref *metav1.OwnerReference) { ref.Controller = new(true) }
	return SetOwner(child, owner, append([]Option{control, BlockOwnerDeletion(true)}, opts...)...)
}

// RemoveOwner drops child's references to owner and reports whether it had any.
func RemoveOwner(child metav1.Object, owner Owner) bool {
	return store(child, slices.DeleteFunc(slices.Clone(child.GetOwnerReferences()), owner.Matches))
}

// RemoveController is RemoveOwner, but only if owner is child's controller.
func RemoveController(child metav1.Object, owner Owner) bool {
	current := metav1.GetControllerOfNoCopy(child)
	return current != nil && owner.Matches(*current) && RemoveOwner(child, owner)
}

// Has reports whether child refers to owner, even by an outdated UID.
func Has(child metav1.Object, owner Owner) bool {
	return slices.ContainsFunc(child.GetOwnerReferences(), owner.Matches)
}

// Find returns child's reference to owner. Of several, it prefers the controller.
func Find(child metav1.Object, owner Owner) (metav1.OwnerReference, bool) {
	if current := metav1.GetControllerOf(child); current != nil && owner.Matches(*current) {
		return *current, true
	}
	refs := child.GetOwnerReferences()
	if at := slices.IndexFunc(refs, owner.Matches); at >= 0 {
		return refs[at], true
	}
	return metav1.OwnerReference{}, false
}

// MoveVersion rewrites child's reference to owner at the owner's apiVersion and
// reports whether child changed.
//
// A reference with another UID stays as it is. An unserved version may be all
// that keeps the garbage collector from seeing that this UID is gone, and
// deleting the child.
func MoveVersion(child metav1.Object, owner Owner) bool {
	refs := slices.Clone(child.GetOwnerReferences())
	for i, ref := range refs {
		if owner.Matches(ref) && ref.UID == owner.UID {
			refs[i].APIVersion = owner.Kind.GroupVersion().String()
		}
	}
	return store(child, refs)
}

func store(child metav1.Object, refs []metav1.OwnerReference) bool {
	if slices.EqualFunc(child.GetOwnerReferences(), refs, same) {
		return false
	}
	child.SetOwnerReferences(refs)
	return true
}

func same(a, b metav1.OwnerReference) bool {
	sameFlag := func(a, b *bool) bool { return a == b || a != nil && b != nil && *a == *b }
	return a.APIVersion == b.APIVersion && a.Kind == b.Kind && a.Name == b.Name && a.UID == b.UID &&
		sameFlag(a.Controller, b.Controller) && sameFlag(a.BlockOwnerDeletion, b.BlockOwnerDeletion)
}
