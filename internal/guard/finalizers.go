package guard

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddFinalizer edits obj in place. It leaves a terminating object as it is, since
// the server would refuse a new finalizer.
func AddFinalizer(obj metav1.Object, finalizer string) {
	if obj.GetDeletionTimestamp() == nil && !slices.Contains(obj.GetFinalizers(), finalizer) {
		obj.SetFinalizers(append(obj.GetFinalizers(), finalizer))
	}
}

// RemoveFinalizer edits obj in place.
func RemoveFinalizer(obj metav1.Object, finalizer string) {
	obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(f string) bool { return f == finalizer }))
}
