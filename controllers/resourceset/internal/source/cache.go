package source

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/kube"
)

// A Cache fetches and parses a source once per version, for all sets and clusters.
// Of other ConfigMaps and Secrets it sees only the metadata.
type Cache struct {
	reader *Reader
	// watches has one entry for each kind of source.
	watches map[string]watch

	mu      sync.Mutex
	entries map[entryKey]*entry
}

type watch struct {
	metadata *kube.Store[*metav1.PartialObjectMetadata]
	bySet    kube.Index[*metav1.PartialObjectMetadata]
}

type entryKey struct {
	namespace string
	ref       addonsv1.ResourceRef
}

// An entry is locked during requests, so that sets that share a source take turns.
type entry struct {
	sync.Mutex
	// source is nil until it is fetched. metadata is also nil if the object does not exist.
	source   *Source
	metadata *metav1.ObjectMeta
	// epoch is the watch's, from before the fetch.
	epoch uint64
}

// NewCache registers the watches. Call it before the API runs.
func NewCache(api *kube.API) *Cache {
	newWatch := func(metadata *kube.Store[*metav1.PartialObjectMetadata]) watch {
		return watch{metadata: metadata, bySet: metadata.Index("set", owningSets)}
	}
	return &Cache{
		reader:  NewReader(api),
		watches: map[string]watch{ConfigMapKind: newWatch(caches.ConfigMaps(api)), SecretKind: newWatch(caches.Secrets(api))},
		entries: map[entryKey]*entry{},
	}
}

// OnChange has handle called when any ConfigMap or Secret changes after start-up.
// owners names the sets that own it now.
func (c *Cache) OnChange(handle func(namespace string, ref addonsv1.ResourceRef, owners []string)) {
	for kind, watch := range c.watches {
		watch.metadata.OnChange(func(change kube.Change[*metav1.PartialObjectMetadata]) {
			if change.Initial {
				return
			}
			var owners []string
			if change.New != nil {
				owners = owningSets(change.New)
			}
			handle(change.Key.Namespace, addonsv1.ResourceRef{Kind: kind, Name: change.Key.Name}, owners)
		})
	}
}

// Get returns a source. It returns one even with an error, which is then its problem.
func (c *Cache) Get(ctx context.Context, namespace string, ref addonsv1.ResourceRef) (*Source, error) {
	return c.GetAndEdit(ctx, namespace, ref, func(*Source, *metav1.ObjectMeta) (bool, error) { return false, nil })
}

// An Edit may replace the owner references and labels in metadata, and reports whether it did.
type Edit func(source *Source, metadata *metav1.ObjectMeta) (changed bool, err error)

// GetAndEdit is Get, and patches what edit changes if the source exists.
func (c *Cache) GetAndEdit(ctx context.Context, namespace string, ref addonsv1.ResourceRef, edit Edit) (*Source, error) {
	watch := c.watches[ref.Kind]
	e := c.entryFor(entryKey{namespace, ref})
	e.Lock()
	defer e.Unlock()

	epoch := watch.metadata.Epoch(namespace)
	if !e.isCurrent(watch.metadata.Get(kube.Key{Namespace: namespace, Name: ref.Name}), epoch) {
		source, metadata, err := c.reader.read(ctx, namespace, ref)
		if err != nil {
			return source, err
		}
		e.source, e.metadata, e.epoch = source, metadata, epoch
	}
	source := e.source
	if e.metadata == nil {
		return source, nil
	}

	edited := *e.metadata
	changed, err := edit(source, &edited)
	if !changed || err != nil {
		return source, err
	}
	// The patch is guarded by the resourceVersion, so the new version has the body that was parsed.
	e.metadata, err = c.reader.patch(ctx, ref.Kind, e.metadata, &edited)
	if err != nil {
		e.source = nil
		return source, err
	}
	watch.metadata.Observe(&metav1.PartialObjectMetadata{ObjectMeta: *e.metadata})
	return source, nil
}

// isCurrent reports whether an entry has the version that the watch has. Versions can be
// compared only within an epoch, because after a restore of etcd they are given out again.
func (e *entry) isCurrent(watched *metav1.PartialObjectMetadata, epoch uint64) bool {
	switch {
	case e.source == nil, e.epoch != epoch:
		return false
	case watched == nil || e.metadata == nil:
		return watched == nil && e.metadata == nil
	}
	return watched.ResourceVersion == e.metadata.ResourceVersion
}

func (c *Cache) entryFor(key entryKey) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] == nil {
		c.entries[key] = &entry{}
	}
	return c.entries[key]
}

// LiveOwners asks the server for a source's owner references.
func (c *Cache) LiveOwners(ctx context.Context, namespace string, ref addonsv1.ResourceRef) (owners []metav1.OwnerReference, exists bool, err error) {
	live, err := c.watches[ref.Kind].metadata.Live(ctx, kube.Key{Namespace: namespace, Name: ref.Name})
	if live == nil {
		return nil, false, err
	}
	return live.OwnerReferences, true, nil
}

// OwnedBy lists the ConfigMaps and Secrets that have an owner reference to a set.
func (c *Cache) OwnedBy(set kube.Key) (refs []addonsv1.ResourceRef) {
	for kind, watch := range c.watches {
		for _, obj := range watch.bySet(set.Namespace, set.Name) {
			refs = append(refs, addonsv1.ResourceRef{Kind: kind, Name: obj.Name})
		}
	}
	return refs
}

// Evict frees a source that no set lists any more.
func (c *Cache) Evict(namespace string, ref addonsv1.ResourceRef) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, entryKey{namespace, ref})
}
