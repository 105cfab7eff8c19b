package kube

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

const (
	// awaitingList stands in an informer's store in place of its resourceVersion. client-go
	// replaces the version together with the objects, which is the only exact sign that
	// it gives of a list having arrived.
	awaitingList = "awaiting-list"
	// drainTimeout is far more than an informer needs to store the events that it has received.
	drainTimeout = 5 * time.Second
)

// A position is how far an informer's store has got.
type position struct {
	// epoch numbers the informer's attempts to list. The list of an epoch has
	// every write that ended in an earlier one.
	epoch uint64
	// version is the store's resourceVersion, or awaitingList while its objects are
	// from an earlier epoch.
	version string
}

// epochs tracks which list an informer's store was filled from. After etcd is restored
// from a backup, the server gives out the same resourceVersions a second time, so only
// versions from the same epoch can be compared.
type epochs struct {
	store cache.Store

	mu sync.Mutex
	// current is the epoch that began last. While the store is awaiting its list,
	// stored is the epoch of the objects that it still holds.
	current, stored uint64
}

// begin starts an epoch. No event may be on its way to the store: see drain.
func (e *epochs) begin() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.store.LastStoreSyncResourceVersion() != awaitingList {
		e.stored = e.current
		e.store.Bookmark(awaitingList)
	}
	e.current++
}

// drain waits until the store has caught up with the last version that was received.
func (e *epochs) drain(ctx context.Context, received string) {
	// After a timeout, writes may leave the overlay early, which is better than never listing.
	_ = wait.PollUntilContextTimeout(ctx, time.Millisecond, drainTimeout, true, func(context.Context) (bool, error) {
		return e.store.LastStoreSyncResourceVersion() == received, nil
	})
}

func (e *epochs) position() position {
	e.mu.Lock()
	defer e.mu.Unlock()
	return position{epoch: e.current, version: e.store.LastStoreSyncResourceVersion()}
}

// ofStoredObjects returns the epoch of the list that the store was last filled from.
func (e *epochs) ofStoredObjects() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.store.LastStoreSyncResourceVersion() == awaitingList {
		return e.stored
	}
	return e.current
}
