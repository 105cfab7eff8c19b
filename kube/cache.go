package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// A Cache holds one resource's objects, from one informer per namespace of its
// API. What it returns is shared: edit a [Copy].
type Cache[T Object] struct {
	api       *API
	informers map[string]cache.TypedSharedIndexInformer[T]
	trim      func(T)
	ahead     overlay[T]
}

// CacheOptions narrows what a cache holds. Managed fields are always dropped.
type CacheOptions[T Object] struct {
	LabelSelector, FieldSelector string
	// Trim edits each object on its way in, and may see one twice. If objects
	// are patched from the cache, it must keep each map and list whole or not at all.
	Trim func(T)
}

// NewMetadataCache returns a cache that never receives an object's body, and
// keeps of its metadata only its identity, version and owners.
func NewMetadataCache[T Object](api *API, resource Resource[T]) *Cache[*metav1.PartialObjectMetadata] {
	// Annotations go too: kubectl copies a Secret's whole body into one.
	return NewCache(api, resource.Metadata(), CacheOptions[*metav1.PartialObjectMetadata]{Trim: func(obj *metav1.PartialObjectMetadata) {
		*obj = metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID,
			ResourceVersion: obj.ResourceVersion, OwnerReferences: obj.OwnerReferences,
		}}
	}})
}

// NewCache returns a cache for reading only.
func NewCache[T Object](api *API, resource Resource[T], options CacheOptions[T]) *Cache[T] {
	client := NewClient(api, resource)
	namespaces := api.namespaces
	if resource.ClusterScoped {
		namespaces = []string{metav1.NamespaceAll}
	}

	c := &Cache[T]{api: api, informers: map[string]cache.TypedSharedIndexInformer[T]{}}
	c.trim = func(obj T) {
		obj.SetManagedFields(nil)
		if options.Trim != nil {
			options.Trim(obj)
		}
	}
	c.ahead = overlay[T]{objects: map[Key]T{}, seen: func(namespace string) string {
		return c.indexer(namespace).LastStoreSyncResourceVersion()
	}}
	for _, namespace := range namespaces {
		informer := cache.NewSharedIndexInformerWithOptions(client.Source(namespace, options.LabelSelector, options.FieldSelector), resource.Empty, cache.SharedIndexInformerOptions{
			ObjectDescription: resource.GroupVersionResource().GroupResource().String(),
			Indexers:          cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		})
		utilruntime.Must(informer.SetTransform(func(obj any) (any, error) {
			c.trim(obj.(T))
			return obj, nil
		}))
		if api.onListError != nil {
			utilruntime.Must(informer.SetWatchErrorHandlerWithContext(api.onListError))
		}
		c.informers[namespace] = cache.NewTypedSharedIndexInformer[T](informer)
		api.informers = append(api.informers, informer)
		api.synced = append(api.synced, informer.HasSyncedChecker())
	}
	return c
}

// nothing stands in for the informer of a namespace that is not covered.
var nothing = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)

func (c *Cache[T]) indexer(namespace string) cache.Indexer {
	for _, scope := range [...]string{metav1.NamespaceAll, namespace} {
		if informer, ok := c.informers[scope]; ok {
			return informer.GetIndexer()
		}
	}
	return nothing
}

// Get returns the object with the given key, or nil.
func (c *Cache[T]) Get(key Key) T {
	obj := c.ahead.get(key)
	if absent(obj) {
		item, _, _ := c.indexer(key.Namespace).GetByKey(key.String())
		obj, _ = item.(T)
	}
	return obj
}

// InNamespace returns a namespace's objects, in no order.
func (c *Cache[T]) InNamespace(namespace string) []T {
	return c.lookup(namespace, cache.NamespaceIndex, namespace, func(T) bool { return true })
}

// Keys returns the key of every object that the informers hold.
func (c *Cache[T]) Keys() []Key {
	var keys []Key
	for _, informer := range c.informers {
		for _, item := range informer.GetStore().List() {
			keys = append(keys, KeyOf(item.(T)))
		}
	}
	return keys
}

func (c *Cache[T]) lookup(namespace, index, value string, matches func(T) bool) []T {
	// The overlay is read first: an object leaves it only after reaching the informer.
	newer := c.ahead.inNamespace(namespace)
	items, _ := c.indexer(namespace).ByIndex(index, value)
	found := make([]T, 0, len(items))
	for _, item := range items {
		if obj := item.(T); absent(newer[obj.GetName()]) {
			found = append(found, obj)
		}
	}
	for _, obj := range newer {
		if matches(obj) {
			found = append(found, obj)
		}
	}
	return found
}

// A Change is one event from a cache.
type Change[T Object] struct {
	Key Key
	// Old is nil for an addition. For a deletion it is the last known state, if any.
	Old T
	// New is nil for a deletion.
	New T
	// Initial marks an object that existed when the cache started.
	Initial bool
	// Inferred marks a deletion that was not seen, but deduced from a new list.
	Inferred bool
}

// OnChange calls handle for every event, after the cache reflects it.
func (c *Cache[T]) OnChange(handle func(Change[T])) {
	for _, informer := range c.informers {
		registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerDetailedFuncs[T]{
			AddFunc: func(obj T, initial bool) {
				handle(Change[T]{Key: KeyOf(obj), New: obj, Initial: initial})
			},
			UpdateFunc: func(old, obj T) {
				handle(Change[T]{Key: KeyOf(obj), Old: old, New: obj})
			},
			DeleteFunc: func(gone cache.DeletedObject[T]) {
				handle(Change[T]{Key: gone.GetObjectName(), Old: gone.OptionalObj, Inferred: gone.FinalStateUnknown != nil})
			},
		})
		utilruntime.Must(err) // Only a stopped informer fails.
		c.api.synced = append(c.api.synced, registration.HasSyncedChecker())
	}
}
