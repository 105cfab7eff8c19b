package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/poll"
)

// patience is far beyond what any step takes, even on a small and busy machine.
const patience = 2 * time.Minute

// A workloadCheck says why a workload cluster is not yet as it should be.
type workloadCheck func(context.Context, workload) error

func await(ctx context.Context, check func(context.Context) error) error {
	return poll.Until(ctx, patience, check)
}

func awaitEach(ctx context.Context, workloads []workload, checks ...workloadCheck) error {
	for _, w := range workloads {
		for _, check := range checks {
			if err := await(ctx, func(ctx context.Context) error { return check(ctx, w) }); err != nil {
				return fmt.Errorf("cluster %s: %w", w.Name(), err)
			}
		}
	}
	return nil
}

// expectNoWrites fails if any of the workload clusters gets a write while act runs.
func expectNoWrites(workloads []workload, act func() error) (err error) {
	before := make([]int, len(workloads))
	for i, w := range workloads {
		if before[i], err = w.countWrites(); err != nil {
			return err
		}
	}
	if err := act(); err != nil {
		return err
	}
	for i, w := range workloads {
		after, err := w.countWrites()
		if err != nil {
			return err
		}
		if after != before[i] {
			return fmt.Errorf("cluster %s got %d writes, want none", w.Name(), after-before[i])
		}
	}
	return nil
}

func checkOwner(object, owner metav1.Object) error {
	if !slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() }) {
		return fmt.Errorf("%s is not owned by %s", object.GetName(), owner.GetName())
	}
	return nil
}

// checkWriter requires that an object on a real server has fields from this field manager.
func checkWriter(object metav1.Object, manager string) error {
	if !slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == manager }) {
		return fmt.Errorf("%s has no fields from the field manager %q", object.GetName(), manager)
	}
	return nil
}
