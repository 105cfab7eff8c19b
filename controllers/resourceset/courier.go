package resourceset

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/remote"
)

// newKindBackoff adds up to about 10 seconds. A highly available control plane
// waits 5 before it serves a new CRD.
var newKindBackoff = wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.4, Steps: 17}

// A courier makes one attempt at a shipment, over one connection.
type courier struct {
	connection *remote.Connection
	matching   []*edition
	// mayWrite is asked before each object.
	mayWrite func() bool
	// selecting is asked before anything is pruned.
	selecting func(context.Context) ([]*edition, error)

	// defined has the kinds whose CRDs were sent in this attempt.
	defined sets.Set[schema.GroupKind]
	// broken is the error that ended the attempt early.
	broken error
}

// run leaves the result in each errand.
func (c *courier) run(ctx context.Context, all errands) {
	inventories := map[*errand]*inventory{}
	for _, e := range all {
		if e.sends() && e.prune && c.broken == nil && c.mayWrite() {
			inv, err := readInventory(ctx, c.connection, e.set.Name)
			if err == nil {
				err = inv.widen(ctx, scopeOf(e.edition))
			}
			if c.noteIfBroken(err); err == nil {
				inventories[e] = inv
			} else {
				e.inventoryErr = err
			}
		}
	}
	if c.broken == nil {
		c.deliver(ctx, all.parcels(func(e *errand) bool { return e.sends() && (!e.prune || inventories[e] != nil) }))
	}
	for _, e := range all {
		if c.broken == nil && inventories[e] != nil && e.prunes() && len(e.parcels.unsent()) == 0 {
			e.inventoryErr = c.prune(ctx, inventories[e], e.edition)
			c.noteIfBroken(e.inventoryErr)
		}
		if c.broken == nil && e.inspects {
			e.inspection = c.inspect(ctx, e.edition)
		}
	}
}

func (c *courier) noteIfBroken(err error) {
	if remote.Broken(err) {
		c.broken = err
	}
}

// deliver leaves the result in each item. A failed object stops no other.
func (c *courier) deliver(ctx context.Context, due shipment) {
	c.defined = sets.New[schema.GroupKind]()
	items := due.unsent()
	// Running out of steps is no error: the items say what is still not served.
	_ = wait.ExponentialBackoffWithContext(ctx, newKindBackoff, func(ctx context.Context) (bool, error) {
		finished := c.sendAll(ctx, items)
		items = slices.DeleteFunc(items, func(it *item) bool {
			return !meta.IsNoMatchError(it.err) || !c.defined.Has(it.Kind.GroupKind()) || it.parcel.edition.retired.Load()
		})
		return !finished || len(items) == 0, nil
	})
}

func (c *courier) sendAll(ctx context.Context, items []*item) (finished bool) {
	unavailable := map[schema.GroupVersionKind]error{}
	for _, it := range items {
		if c.connection.Retired() || !c.mayWrite() {
			return false
		}
		if it.parcel.edition.retired.Load() || it.resting(time.Now()) {
			continue
		}
		it.parcel.touched = true
		err := c.send(ctx, it, unavailable)
		if remote.Broken(err) && c.connection.Retired() {
			return false // New credentials have come, so this is no failure.
		}
		it.conclude(err, time.Now())
		it.mixed = err != nil && it.parcel.edition.reconciles() && isConfidential(it.Object, c.matching)
		if it.sent && it.Defines != nil {
			c.defined.Insert(it.Defines.Kind)
		}
		if remote.Broken(err) {
			it.stalls++
			it.parcel.stalls++
			c.broken = err
			return false
		}
	}
	return true
}

// send remembers in unavailable the kinds not to ask about again in this round.
func (c *courier) send(ctx context.Context, it *item, unavailable map[schema.GroupVersionKind]error) error {
	if err := unavailable[it.Kind]; err != nil {
		return err
	}
	desired, options := it.Object, object.ApplyOptions{WrittenByStock: it.inherited, Recreate: it.parcel.edition.recreate}
	if it.parcel.edition.reconciles() {
		desired, options.KeepCreated = combine(it.Object, c.matching)
	}
	client, err := object.Find(ctx, c.connection, desired)
	if err != nil {
		unavailable[it.Kind] = err
		return err
	}
	if !it.parcel.edition.reconciles() {
		return client.Create(ctx)
	}
	err = client.Apply(ctx, options)
	it.inherited = it.inherited && err != nil
	return err
}
