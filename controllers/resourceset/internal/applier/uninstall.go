package applier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/internal/manifest"
)

// A Removal is the uninstall of one set from one cluster. It goes by the inventories alone,
// since the set's sources may be gone.
type Removal struct {
	Set *desired.ResolvedSet
	// Inventories has the present one, and any former ones.
	Inventories []desired.Inventory
	// Order has the set's objects in the order of its sources, as far as those are known.
	Order []desired.ObjectID
	// HeldEdit is [plan.Plan.HeldEdit].
	HeldEdit string
	// IsWanted is asked before each deletion. It is false once the Cluster matches again.
	IsWanted func() bool
}

// A removalStep is the reverse of the order in which objects are applied and start. Each
// step waits until the objects of the one before are gone.
type removalStep int8

const (
	// removeInterceptors comes first, or a webhook without its server would block the rest.
	removeInterceptors removalStep = iota
	// removeCustomResources lets their finalizers run while their controller still does.
	removeCustomResources
	// removeAPIServices comes after the objects that they serve.
	removeAPIServices
	removeWorkloads
	removePrerequisites
	removeFoundations
	// removeInventoryNamespace takes the inventory along.
	removeInventoryNamespace
)

var apiServiceKind = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}

func (r Removal) stepOf(c pruneCandidate) removalStep {
	switch {
	case slices.ContainsFunc(r.Inventories, func(inv desired.Inventory) bool { return isNamespace(c.id(), inv.Namespace) }):
		return removeInventoryNamespace
	case c.object.Foundation():
		return removeFoundations
	case c.id().Kind == apiServiceKind:
		return removeAPIServices
	case c.object.Interceptor():
		return removeInterceptors
	case manifest.IsCustomResource(c.id().Kind):
		return removeCustomResources
	case c.object.IsPrerequisite():
		return removePrerequisites
	}
	return removeWorkloads
}

// sort goes by step, and within a step from the end of the sources to their start.
func (r Removal) sort(members []pruneCandidate) {
	position := map[desired.ObjectID]int{}
	for i, id := range r.Order {
		position[id] = i
	}
	slices.SortStableFunc(members, func(a, b pruneCandidate) int {
		return cmp.Or(cmp.Compare(r.stepOf(a), r.stepOf(b)), cmp.Compare(position[b.id()], position[a.id()]))
	})
}

// Uninstall removes what it can in one pass, under the rules of pruning, and enters the outcome in attempt.
func (a *Applier) Uninstall(ctx context.Context, removal Removal, attempt *Attempt) {
	r := a.newRun(&Result{})
	r.try(ctx, &SetResult{}, attempt, func(ctx context.Context) error { return r.uninstall(ctx, removal) })
	if throttle := r.result.Throttle; throttle.Err != nil {
		attempt.fail(throttle.Err, time.Now())
	}
}

func (r *run) uninstall(ctx context.Context, removal Removal) error {
	var inventories []*inventory
	var members []pruneCandidate
	for i, id := range removal.Inventories {
		inv, err := readInventory(ctx, r.applier.Connection, id)
		if i > 0 && apierrors.IsForbidden(err) {
			continue // That may be why the inventory has moved.
		} else if err != nil {
			return err
		}
		found, err := inv.candidates(ctx, func(desired.ObjectID) bool { return false })
		if err != nil {
			return err
		}
		inventories = append(inventories, inv)
		members = append(members, slices.DeleteFunc(found, func(c pruneCandidate) bool { return !isLabelledByTether(c.live) })...)
	}

	removal.sort(members)
	if err := r.removeMembers(ctx, removal, members); err != nil {
		return err
	}
	for _, inv := range inventories {
		if inv.uid == "" {
			continue
		}
		if !r.mayRemove(ctx, removal) {
			return postponedError{}
		}
		if err := inv.client(nil).Delete(ctx, metav1.Preconditions{UID: &inv.uid}, metav1.DeletePropagationBackground); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (r *run) removeMembers(ctx context.Context, removal Removal, members []pruneCandidate) error {
	if len(members) == 0 {
		return nil
	}
	needs := r.applier.Latest(ctx)
	if err := needs.checkAreKnown(removal.HeldEdit); err != nil {
		return err
	}
	began := time.Now() // Not before, or a slow list would be repeated for ever.
	var unfinished error
	for i, c := range members {
		if unfinished != nil && removal.stepOf(c) != removal.stepOf(members[i-1]) {
			return unfinished
		}
		if time.Since(began) > r.budget() || !r.mayRemove(ctx, removal) {
			return cmp.Or[error](unfinished, postponedError{})
		}
		err := r.removeOne(ctx, removal, c, needs)
		if err == nil || apierrors.IsNotFound(err) {
			continue
		}
		err = fmt.Errorf("%s: %w", problem.Excerpt(c.object.String()), err)
		if endsPass(err) {
			return err
		}
		if unfinished == nil || errors.Is(unfinished, object.ErrTerminating) && !errors.Is(err, object.ErrTerminating) {
			unfinished = err
		}
	}
	return unfinished
}

// removeOne returns [object.ErrTerminating] while a finalizer holds the object. Nothing waits for a Namespace or CRD.
func (r *run) removeOne(ctx context.Context, removal Removal, c pruneCandidate, needs Needs) error {
	client := object.At(r.applier.Connection, c.endpoint, c.object)
	if c.live.DeletionTimestamp == nil {
		action, err := r.pruneOne(ctx, removal.Set.Name(), c, needs)
		switch {
		case err != nil, action == transferMember:
			return err
		case action == keepMember:
			return client.SetLabel(ctx, c.live.ResourceVersion, desired.PartOfLabel, "")
		}
	}
	if c.object.Foundation() {
		return nil
	}
	live, err := client.Metadata(ctx)
	if err == nil && live.UID == c.live.UID {
		return object.ErrTerminating
	}
	return err
}

func (r *run) mayRemove(ctx context.Context, removal Removal) bool {
	return ctx.Err() == nil && !r.applier.Connection.Retired() && r.applier.MayWrite() && removal.IsWanted()
}
