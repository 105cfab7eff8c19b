package applier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// pruneDelay lets an object move from one source or set to another in two edits.
const pruneDelay = 3 * time.Second

// prune deletes what has left a set, and then narrows the inventory.
func (r *run) prune(ctx context.Context, set *SetResult, inv *inventory) error {
	candidates, err := allCandidates(ctx, inv, set.Plan)
	if err != nil {
		return err
	}
	remaining := scopeOf(set.Plan.SetState)
	if len(candidates) == 0 {
		return inv.write(ctx, remaining)
	}
	if earliest := r.applier.PublishedAt(set.Plan.ResolvedSet).Add(pruneDelay); time.Now().Before(earliest) {
		return postponedError{until: earliest}
	}

	// The plan may be half a minute old, and has only the edits that were published by then.
	latest := r.applier.Latest(ctx)
	if !isStillCurrent(set.Plan, latest.Now.Set(set.Plan.Name())) {
		return postponedError{until: time.Now().Add(time.Second)}
	}
	if err := latest.checkAreKnown(set.Plan.PruneWaitsFor); err != nil {
		return err
	}

	// The budget starts only now, or a slow list would be repeated for ever.
	began := time.Now()
	var firstErr error
	for _, c := range rotated(candidates, set.Prune.failures) {
		if firstErr != nil && time.Since(began) > failureBudget {
			break
		}
		if time.Since(began) > r.budget() || !r.mayWrite(ctx, set) {
			return cmp.Or[error](firstErr, postponedError{})
		}
		action, err := r.pruneOne(ctx, set.Plan.Name(), c, latest)
		if action == keepMember {
			remaining.add(c.object.Kind.GroupKind(), c.object.Namespace)
		}
		if err == nil || apierrors.IsNotFound(err) {
			continue
		}
		err = fmt.Errorf("%s: %w", problem.Excerpt(c.object.String()), err)
		if endsPass(err) {
			return err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if firstErr != nil {
		return firstErr
	}
	return inv.write(ctx, remaining)
}

// isStillCurrent reports whether a plan has the latest objects of its set. latest may be nil.
func isStillCurrent(planned *plan.SetPlan, latest *desired.SetState) bool {
	if latest == nil || latest.Revision != planned.Revision || !latest.Prunes() {
		return false
	}
	// A value can be part of an object's name.
	return !latest.Options.Rendering.Substitute || latest.Fingerprint == planned.Fingerprint
}

// rotated begins each retry with another candidate, so that one whose deletion fails
// slowly cannot starve the rest. Namespaces and CRDs stay last.
func rotated(candidates []pruneCandidate, retries int) []pruneCandidate {
	others := slices.IndexFunc(candidates, func(c pruneCandidate) bool { return c.object.Foundation() })
	if others < 0 {
		others = len(candidates)
	}
	first := retries % max(others, 1)
	return slices.Concat(candidates[first:others], candidates[:first], candidates[others:])
}

// pruneOne decides on a candidate, and carries that out.
func (r *run) pruneOne(ctx context.Context, set string, c pruneCandidate, latest Needs) (pruneAction, error) {
	decision, err := decideOnServer(ctx, r.applier.Connection, c, latest)
	if err != nil {
		return keepMember, err
	}
	log := klog.FromContext(ctx).WithValues("set", set, "object", c.object.String())
	client := object.At(r.applier.Connection, c.endpoint, c.object)
	switch decision.action {
	case transferMember:
		return transferMember, client.SetLabel(ctx, c.live.ResourceVersion, desired.PartOfLabel, decision.shipped.InventoryID)
	case deleteMember:
		log.Info("Pruning")
		unchanged := metav1.Preconditions{UID: &c.live.UID, ResourceVersion: &c.live.ResourceVersion}
		return deleteMember, client.Delete(ctx, unchanged, metav1.DeletePropagationBackground)
	}
	if decision.protectedContent != "" {
		log.Info("Not pruning, because an object that opts out would be deleted too", "optsOut", decision.protectedContent)
	}
	return keepMember, nil
}

// A pruneDecision is a pruneAction with its details.
type pruneDecision struct {
	action pruneAction
	// shipped is the desired object, for transferMember.
	shipped *desired.Object
	// protectedContent names the object for whose sake a Namespace or CRD is kept, if there is one.
	protectedContent string
}

// decideOnServer is decidePrune with the facts that only the workload cluster has.
func decideOnServer(ctx context.Context, connection *remote.Connection, c pruneCandidate, needs Needs) (pruneDecision, error) {
	crdName := func(kind schema.GroupKind) (string, bool) {
		endpoint, err := connection.Discovery.Locate(ctx, kind)
		return endpoint.Resource.GroupResource().String(), err == nil || meta.IsNoMatchError(err)
	}
	for _, state := range needs.states() {
		action, shipped := decidePrune(c, pruneFacts{state: state, crdName: crdName})
		if action == transferMember && state == needs.Now {
			return pruneDecision{action: action, shipped: shipped}, nil
		} else if action != deleteMember {
			return pruneDecision{action: keepMember}, nil
		}
		if isShipped, err := isShippedInAnotherGroup(ctx, connection, c, state); isShipped || err != nil {
			return pruneDecision{action: keepMember}, err
		}
	}
	protected, err := findProtectedContent(ctx, connection, c)
	switch {
	case err != nil:
		return pruneDecision{action: keepMember}, fmt.Errorf("cannot tell what would be deleted with it: %w", err)
	case protected != "":
		return pruneDecision{action: keepMember, protectedContent: protected}, nil
	}
	return pruneDecision{action: deleteMember}, nil
}

// findProtectedContent names an object that opts out of pruning, and that would be deleted
// with a Namespace or CRD. It may come from any set, also from one that no longer exists.
func findProtectedContent(ctx context.Context, connection *remote.Connection, c pruneCandidate) (string, error) {
	switch {
	case !c.object.Foundation():
		return "", nil
	case isNamespace(c.id(), c.object.Name):
		return object.FindInNamespace(ctx, connection, c.object.Name, optsOutOfPruning)
	}
	return object.FindDefinedBy(ctx, connection, c.object.Name, optsOutOfPruning)
}

// isShippedInAnotherGroup finds a stored object that two API groups serve, as an aggregated
// API server in front of CRDs does. Such a server may give it another UID, but passes on
// the resourceVersion.
func isShippedInAnotherGroup(ctx context.Context, connection *remote.Connection, c pruneCandidate, state *desired.State) (bool, error) {
	id := c.id()
	for o := range state.Objects() {
		if o.ID.Name != id.Name || o.ID.Kind.Kind != id.Kind.Kind || o.ID.Kind.Group == id.Kind.Group {
			continue
		}
		var live *metav1.PartialObjectMetadata
		client, err := object.Find(ctx, connection, o.Manifest)
		if err == nil {
			live, err = client.Metadata(ctx)
		}
		switch {
		case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		case err != nil:
			return false, err
		case live.UID == c.live.UID, live.ResourceVersion == c.live.ResourceVersion:
			return true, nil
		}
	}
	return false, nil
}

// allCandidates lists what has left a set, from its inventory and from its former ones. Webhooks
// come first, so that none is left without its server, and Namespaces and CRDs last.
func allCandidates(ctx context.Context, current *inventory, set *plan.SetPlan) (all []pruneCandidate, err error) {
	inventories := []*inventory{current}
	for _, namespace := range set.FormerInventoryNamespaces() {
		former, err := readInventory(ctx, current.connection, set.InventoryIn(namespace))
		switch {
		case apierrors.IsForbidden(err): // That may be why the inventory has moved.
		case err != nil:
			return nil, err
		default:
			inventories = append(inventories, former)
		}
	}
	for _, inv := range inventories {
		candidates, err := inv.candidates(ctx, set.Ships)
		if err != nil {
			return nil, err
		}
		all = append(all, candidates...)
	}
	slices.SortStableFunc(all, func(a, b pruneCandidate) int { return cmp.Compare(tierOf(b.object), tierOf(a.object)) })
	return all, nil
}

// candidates lists the members that a set no longer ships.
func (inv *inventory) candidates(ctx context.Context, ships func(desired.ObjectID) bool) (candidates []pruneCandidate, err error) {
	for _, name := range sets.List(inv.scope.kinds) {
		kind := schema.ParseGroupKind(name)
		err := object.List(ctx, inv.connection, kind, desired.PartOfLabel+"="+inv.ID, func(endpoint kube.Endpoint, member *metav1.PartialObjectMetadata) {
			if !ships(desired.LiveID(kind, member.Namespace, member.Name)) {
				named := &manifest.Object{Kind: kind.WithVersion(endpoint.Resource.Version), Namespace: member.Namespace, Name: member.Name}
				candidates = append(candidates, pruneCandidate{endpoint: endpoint, object: named, live: &member.ObjectMeta})
			}
		})
		if err != nil {
			return nil, fmt.Errorf("listing each %s: %w", problem.Excerpt(name), err)
		}
	}
	return candidates, nil
}
