package values

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/kube"
)

// A Cache fetches an object once per version, and knows which Clusters use it.
type Cache struct {
	read func(ctx context.Context, namespace string, ref addonsv1.ResourceRef) *Object

	mu      sync.Mutex
	entries map[entryKey]*entry
	usedBy  map[kube.Key][]addonsv1.ResourceRef
}

type entryKey struct {
	namespace string
	ref       addonsv1.ResourceRef
}

type entry struct {
	// clusters is guarded by the Cache's lock.
	clusters sets.Set[string]

	// fetching has the Clusters that share an object wait for one request.
	fetching sync.Mutex
	object   *Object
}

// NewCache returns an empty Cache. Call Changed for every change to a ConfigMap or Secret.
func NewCache(read func(ctx context.Context, namespace string, ref addonsv1.ResourceRef) *Object) *Cache {
	return &Cache{read: read, entries: map[entryKey]*entry{}, usedBy: map[kube.Key][]addonsv1.ResourceRef{}}
}

// Get returns an object in a Cluster's namespace, and counts the Cluster as one that uses it.
func (c *Cache) Get(ctx context.Context, cluster kube.Key, ref addonsv1.ResourceRef) *Object {
	e := c.use(cluster, ref) // Before the request, so that a change during it is not missed.
	e.fetching.Lock()
	defer e.fetching.Unlock()
	if e.object == nil || e.object.ReadErr != nil {
		e.object = c.read(ctx, cluster.Namespace, ref)
	}
	return e.object
}

func (c *Cache) use(cluster kube.Key, ref addonsv1.ResourceRef) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := entryKey{cluster.Namespace, ref}
	if c.entries[key] == nil {
		c.entries[key] = &entry{clusters: sets.New[string]()}
	}
	c.entries[key].clusters.Insert(cluster.Name)
	if !slices.Contains(c.usedBy[cluster], ref) {
		c.usedBy[cluster] = append(c.usedBy[cluster], ref)
	}
	return c.entries[key]
}

// Retain says which objects a Cluster still uses, and frees those that none does.
func (c *Cache) Retain(cluster kube.Key, refs []addonsv1.ResourceRef) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ref := range c.usedBy[cluster] {
		key := entryKey{cluster.Namespace, ref}
		if e := c.entries[key]; e != nil && !slices.Contains(refs, ref) && e.clusters.Delete(cluster.Name).Len() == 0 {
			delete(c.entries, key)
		}
	}
	delete(c.usedBy, cluster)
	if len(refs) > 0 {
		c.usedBy[cluster] = slices.Clone(refs)
	}
}

// Changed forgets an object, and returns the names of the Clusters that used it.
func (c *Cache) Changed(namespace string, ref addonsv1.ResourceRef) (clusters []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := entryKey{namespace, ref}
	if e := c.entries[key]; e != nil {
		clusters = e.clusters.UnsortedList()
		delete(c.entries, key)
	}
	return clusters
}
