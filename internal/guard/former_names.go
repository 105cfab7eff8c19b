package guard

import (
	"context"

	"github.com/tether/tether/kube"
)

// This file goes once every worker uses internal/lifecycle. Add no use of it.

var (
	ErrOvertaken = ErrStaleCache
	Raced        = IsLostRace
)

type Subject[T kube.Object] struct {
	inner  *Object[T]
	object *T
}

func NewSubject[T kube.Object](store *kube.Store[T], object *T) *Subject[T] {
	return &Subject[T]{inner: NewObject(store, *object), object: object}
}

func (s *Subject[T]) after(err error) error { *s.object = s.inner.Get(); return err }

func (s *Subject[T]) Edit(ctx context.Context, change func(T)) error {
	return s.after(s.inner.Edit(ctx, change))
}

func (s *Subject[T]) EditStatus(ctx context.Context, change func(T)) error {
	return s.after(s.inner.EditStatus(ctx, change))
}

func (s *Subject[T]) Confirm(ctx context.Context) error { return s.after(s.inner.Confirm(ctx)) }
