package kube

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// A Store is a Cache that is also written through, and reflects each write as
// soon as it returns.
type Store[T Object] struct {
	*Cache[T]
	client *Client[T]

	// doubted holds the keys whose last write left no object to remember: a
	// deletion, or a failure, which may be a conflict or a lost reply.
	doubted sync.Map
}

// NewStore returns a Store of a resource's objects.
func NewStore[T Object](api *API, resource Resource[T], options CacheOptions[T]) *Store[T] {
	s := &Store[T]{Cache: NewCache(api, resource, options), client: NewClient(api, resource)}
	s.OnChange(func(change Change[T]) {
		s.ahead.get(change.Key) // Frees the copy that the watch has now delivered.
		if absent(change.New) && absent(s.Get(change.Key)) {
			s.doubted.Delete(change.Key)
		}
	})
	return s
}

// Latest is Get for a caller that is about to act. It asks the server if the
// last write to key deleted it or failed, since the cache may not show the result.
func (s *Store[T]) Latest(ctx context.Context, key Key) (T, error) {
	if _, doubted := s.doubted.Load(key); doubted {
		return s.Live(ctx, key)
	}
	return s.Get(key), nil
}

// Live reads an object from the server. It returns nil if there is none.
func (s *Store[T]) Live(ctx context.Context, key Key) (T, error) {
	obj, err := s.client.Get(ctx, key)
	switch {
	case err != nil:
	case !absent(obj):
		s.remember(obj)
	case absent(s.Get(key)):
		s.doubted.Delete(key)
	}
	return obj, err
}

// Refresh lists a namespace on the server, so that the store shows every
// creation and update that anyone finished before the call, of the objects that
// have the given labels.
func (s *Store[T]) Refresh(ctx context.Context, namespace string, having labels.Set) error {
	objects, err := s.client.List(ctx, namespace, metav1.ListOptions{LabelSelector: having.String()})
	for _, obj := range objects {
		s.trim(obj)
		s.ahead.put(obj)
	}
	return err
}

// Create is [Client.Create].
func (s *Store[T]) Create(ctx context.Context, obj T) (T, error) {
	return s.write(obj, func() (T, error) { return s.client.Create(ctx, obj) })
}

// Patch is [Client.Patch].
func (s *Store[T]) Patch(ctx context.Context, before, after T) (T, error) {
	return s.write(before, func() (T, error) { return s.client.Patch(ctx, before, after) })
}

// PatchStatus is [Client.PatchStatus].
func (s *Store[T]) PatchStatus(ctx context.Context, before, after T) (T, error) {
	return s.write(before, func() (T, error) { return s.client.PatchStatus(ctx, before, after) })
}

// Apply is [Client.Apply], as the given field manager.
func (s *Store[T]) Apply(ctx context.Context, obj T, manager string) (T, error) {
	return s.write(obj, func() (T, error) { return s.client.Apply(ctx, obj, metav1.ApplyOptions{FieldManager: manager}) })
}

// Delete is [Client.Delete].
func (s *Store[T]) Delete(ctx context.Context, obj T, propagation metav1.DeletionPropagation) error {
	// Before the request, so that the watch event cannot pass and leave the doubt behind.
	s.doubted.Store(KeyOf(obj), true)
	return s.client.Delete(ctx, obj, propagation)
}

func (s *Store[T]) write(obj T, send func() (T, error)) (T, error) {
	result, err := send()
	switch {
	case err != nil:
		s.doubted.Store(KeyOf(obj), true)
	case result != obj: // An empty patch returns the shared object itself.
		s.remember(result)
	}
	return result, err
}

func (s *Store[T]) remember(obj T) {
	s.trim(obj)
	s.ahead.put(obj)
	s.doubted.Delete(KeyOf(obj))
}
