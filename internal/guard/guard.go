// Package guard keeps a pass from acting on what the server has moved on from.
package guard

import (
	"context"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// ErrOvertaken means that a live read disagrees with the cache.
var ErrOvertaken = errors.New("the cache is behind the server")

// Raced reports whether a pass ended only because it was behind. It should start over, with no backoff.
func Raced(err error) bool { return kube.LostRace(err) || errors.Is(err, ErrOvertaken) }

// A Subject is the object that one pass is about. Each write replaces the
// pass's copy with its result, so that none undoes another.
type Subject[T kube.Object] struct {
	store     *kube.Store[T]
	object    *T
	confirmed bool
}

// NewSubject returns a Subject that keeps *object up to date.
func NewSubject[T kube.Object](store *kube.Store[T], object *T) *Subject[T] {
	return &Subject[T]{store: store, object: object}
}

// Edit patches what change alters. The patch is guarded, so it also confirms.
func (s *Subject[T]) Edit(ctx context.Context, change func(T)) error {
	return s.write(ctx, change, s.store.Patch)
}

// EditStatus is Edit for the status.
func (s *Subject[T]) EditStatus(ctx context.Context, change func(T)) error {
	return s.write(ctx, change, s.store.PatchStatus)
}

func (s *Subject[T]) write(ctx context.Context, change func(T), patch func(ctx context.Context, before, after T) (T, error)) error {
	edited := kube.Copy(*s.object)
	change(edited)
	written, err := patch(ctx, *s.object, edited)
	if err == nil {
		s.confirmed, *s.object = s.confirmed || written != *s.object, written
	}
	return err
}

// Confirm fails unless the server still has the spec, the annotations and the
// finalizers that the pass read. It asks once.
func (s *Subject[T]) Confirm(ctx context.Context) error {
	if s.confirmed {
		return nil
	}
	var none T
	read := *s.object
	live, err := s.store.Live(ctx, kube.KeyOf(read))
	if err != nil {
		return err
	}
	if live == none || live.GetUID() != read.GetUID() || live.GetGeneration() != read.GetGeneration() ||
		!maps.Equal(live.GetAnnotations(), read.GetAnnotations()) || !slices.Equal(live.GetFinalizers(), read.GetFinalizers()) {
		return ErrOvertaken
	}
	s.confirmed, *s.object = true, live
	return nil
}

// AddFinalizer does nothing to an object that is being deleted, which may gain none.
func AddFinalizer(obj metav1.Object, finalizer string) {
	if obj.GetDeletionTimestamp() == nil && !slices.Contains(obj.GetFinalizers(), finalizer) {
		obj.SetFinalizers(append(obj.GetFinalizers(), finalizer))
	}
}

// RemoveFinalizer edits obj in place.
func RemoveFinalizer(obj metav1.Object, finalizer string) {
	obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(f string) bool { return f == finalizer }))
}

// A ClusterOwner makes a cached Cluster an owner, for one pass.
type ClusterOwner struct {
	API       *kube.API
	Cluster   *clusterv1.Cluster
	confirmed bool
}

// Own edits child in memory. The garbage collector deletes what names an owner
// that is gone, so the Cluster's UID is read live before it is first written
// where there are Machines to lose.
func (o *ClusterOwner) Own(ctx context.Context, child metav1.Object, hasMachines bool) error {
	owner := ownerref.Of(o.Cluster, kube.Clusters.Kind)
	if before, _ := ownerref.Find(child, owner); before.UID != owner.UID && (before.UID != "" || hasMachines) && !o.confirmed {
		live, err := kube.NewClient(o.API, kube.Clusters.Metadata()).Get(ctx, kube.KeyOf(o.Cluster))
		if err != nil {
			return err
		} else if live == nil || live.UID != owner.UID {
			return ErrOvertaken
		}
		o.confirmed = true
	}
	_, err := ownerref.SetOwner(child, owner)
	return err
}
