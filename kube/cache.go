package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// A Cache holds one resource's objects, from one informer per namespace of its
// API. What it returns is shared: edit a [Copy].
type Cache[T Object] struct {
	// informers is keyed by namespace, where the empty name stands for all.
	informers map[string]*informer
	// trim returns what is kept of an object. It may edit the object itself.
	trim    func(T) T
	overlay overlay[T]
	indexes int
}

// CacheOptions narrows what a cache holds. Managed fields are always dropped.
type CacheOptions[T Object] struct {
	LabelSelector, FieldSelector string
	// Trim edits each object on its way in, and may see one twice. If objects are
	// patched from the cache, it must keep each list whole or not at all, and so
	// each map but the labels and annotations.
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

// NewCache returns a cache for reading only, with informers of its own. For a
// kind that other workers may read too, use [Shared].
func NewCache[T Object](api *API, resource Resource[T], options CacheOptions[T]) *Cache[T] {
	c := &Cache[T]{informers: map[string]*informer{}}
	c.trim = func(obj T) T {
		obj.SetManagedFields(nil)
		if options.Trim != nil {
			options.Trim(obj)
		}
		return obj
	}
	c.overlay = overlay[T]{watchedPosition: c.watchedPosition, watchedObject: c.watchedObject}

	namespaces := api.namespaces
	if resource.ClusterScoped {
		namespaces = []string{metav1.NamespaceAll}
	}
	client := NewClient(api, resource)
	for _, namespace := range namespaces {
		description := resource.GroupVersionResource().GroupResource().String()
		if namespace != metav1.NamespaceAll {
			description += " in namespace " + namespace
		}
		source := client.Source(namespace, options.LabelSelector, options.FieldSelector)
		informer := newInformer(description, source, resource.Empty, func(obj runtime.Object) runtime.Object { return c.trim(obj.(T)) })
		informer.newestWrite = func() string { return c.overlay.newestVersion(namespace) }
		if api.onListError != nil {
			utilruntime.Must(informer.SetWatchErrorHandlerWithContext(api.onListError))
		}
		c.informers[namespace] = informer
		api.informers = append(api.informers, informer)
	}
	return c
}

// emptyIndexer stands in for the informer of a namespace that is not covered.
var emptyIndexer = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)

// informerOf returns nil for a namespace that is not covered.
func (c *Cache[T]) informerOf(namespace string) *informer {
	if informer, ok := c.informers[metav1.NamespaceAll]; ok {
		return informer
	}
	return c.informers[namespace]
}

func (c *Cache[T]) indexer(namespace string) cache.Indexer {
	if informer := c.informerOf(namespace); informer != nil {
		return informer.GetIndexer()
	}
	return emptyIndexer
}

func (c *Cache[T]) watchedPosition(namespace string) position {
	if informer := c.informerOf(namespace); informer != nil {
		return informer.epochs.position()
	}
	return position{}
}

// Epoch returns a number that grows whenever a namespace's objects are replaced by a
// new list, before the handlers hear of them. It sends no request.
//
// Any list may follow a restore of etcd, after which an object can have an earlier
// resourceVersion, or the same one with other content. So whoever remembers something
// by resourceVersion must read the epoch first, and forget it when the epoch differs.
func (c *Cache[T]) Epoch(namespace string) uint64 {
	if informer := c.informerOf(namespace); informer != nil {
		return informer.epochs.ofStoredObjects()
	}
	return 0
}

func (c *Cache[T]) watchedObject(key Key) T {
	item, _, _ := c.indexer(key.Namespace).GetByKey(key.String())
	obj, _ := item.(T)
	return obj
}

// Get returns the object with the given key, or nil.
func (c *Cache[T]) Get(key Key) T {
	// Every read looks in the overlay first. An entry leaves the overlay only after
	// the informer has caught up, so in this order no write falls between the two.
	if obj, written := c.overlay.get(key); written {
		return obj
	}
	return c.watchedObject(key)
}

// InNamespace returns a namespace's objects, in no order.
func (c *Cache[T]) InNamespace(namespace string) []T {
	return c.lookup(namespace, cache.NamespaceIndex, namespace, func(T) bool { return true })
}

// Keys returns the key of every object, in no order.
func (c *Cache[T]) Keys() []Key {
	written := c.overlay.list(func(Key) bool { return true })
	var keys []Key
	for _, informer := range c.informers {
		for _, item := range informer.GetStore().List() {
			key := KeyOf(item.(T))
			if _, superseded := written[key]; !superseded {
				keys = append(keys, key)
			}
		}
	}
	for key, obj := range written {
		if !absent(obj) {
			keys = append(keys, key)
		}
	}
	return keys
}

// lookup reads an informer's index. matches does the index's job for the overlay.
func (c *Cache[T]) lookup(namespace, index, value string, matches func(T) bool) []T {
	written := c.overlay.list(func(key Key) bool { return key.Namespace == namespace })
	items, _ := c.indexer(namespace).ByIndex(index, value)
	found := make([]T, 0, len(items))
	for _, item := range items {
		obj := item.(T)
		if _, superseded := written[KeyOf(obj)]; !superseded {
			found = append(found, obj)
		}
	}
	for _, obj := range written {
		if !absent(obj) && matches(obj) {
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
	// Relisted marks a change that may have come from a list, so that states between
	// Old and New may have been missed. If it is false, New directly follows Old.
	// A list reports every object, even if its resourceVersion is the same: see [Cache.Epoch].
	Relisted bool
}

// OnChange calls handle for every event, after the cache reflects it.
func (c *Cache[T]) OnChange(handle func(Change[T])) {
	for _, informer := range c.informers {
		typed := cache.NewTypedSharedIndexInformer[T](informer.SharedIndexInformer)
		registration, err := typed.AddTypedEventHandler(cache.TypedResourceEventHandlerDetailedFuncs[T]{
			AddFunc: func(obj T, initial bool) {
				handle(Change[T]{Key: KeyOf(obj), New: obj, Initial: initial, Relisted: informer.mayComeFromList(obj)})
			},
			UpdateFunc: func(old, obj T) {
				handle(Change[T]{Key: KeyOf(obj), Old: old, New: obj, Relisted: informer.mayComeFromList(obj)})
			},
			DeleteFunc: func(deleted cache.DeletedObject[T]) {
				inferred := deleted.FinalStateUnknown != nil
				handle(Change[T]{Key: deleted.GetObjectName(), Old: deleted.OptionalObj, Inferred: inferred, Relisted: inferred})
			},
		})
		utilruntime.Must(err) // Only a stopped informer fails.
		informer.synced = append(informer.synced, registration.HasSyncedChecker())
	}
}
