package kube

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// NewerVersion reports whether resourceVersion a is later than b. Both must
// come from the same resource. One that is malformed is never later or earlier.
func NewerVersion(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// An overlay holds the results of writes until the informer has caught up with them.
type overlay[T Object] struct {
	// watchedVersion and watchedObject read the informer. They are called under mu.
	watchedVersion func(namespace string) (resourceVersion string)
	watchedObject  func(Key) T

	mu      sync.Mutex
	entries map[Key]overlayEntry[T]
}

type overlayEntry[T Object] struct {
	// object is nil if it was deleted. version is then the last that it had.
	object  T
	version string
}

// put records an object that the server has returned.
func (o *overlay[T]) put(obj T) {
	o.record(KeyOf(obj), overlayEntry[T]{object: obj, version: obj.GetResourceVersion()})
}

// putDeleted records that the server has removed obj, which is its last version.
func (o *overlay[T]) putDeleted(obj T) {
	o.record(KeyOf(obj), overlayEntry[T]{version: obj.GetResourceVersion()})
}

func (o *overlay[T]) record(key Key, entry overlayEntry[T]) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// Replies to different workers arrive in any order.
	previous, exists := o.entries[key]
	deletesPrevious := absent(entry.object) && entry.version == previous.version
	if exists && !NewerVersion(entry.version, previous.version) && !deletesPrevious {
		return
	}
	if o.entries == nil {
		o.entries = map[Key]overlayEntry[T]{}
	}
	o.entries[key] = entry
	o.expire(key, entry)
}

// get reports whether the overlay is ahead of the informer for key. If so, obj is
// the newer object, or nil if it was deleted.
func (o *overlay[T]) get(key Key) (obj T, ahead bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	entry, exists := o.entries[key]
	if !exists || o.expire(key, entry) {
		return obj, false
	}
	return entry.object, true
}

// list is get for all of the keys that match.
func (o *overlay[T]) list(matches func(Key) bool) map[Key]T {
	o.mu.Lock()
	defer o.mu.Unlock()
	ahead := map[Key]T{}
	for key, entry := range o.entries {
		if matches(key) && !o.expire(key, entry) {
			ahead[key] = entry.object
		}
	}
	return ahead
}

// expire drops an entry that the informer has caught up with, and reports whether it did.
func (o *overlay[T]) expire(key Key, entry overlayEntry[T]) bool {
	// This compares with the watch and not with the cached object, so that an object
	// which someone else deletes right after our write does not stay here for ever.
	if NewerVersion(entry.version, o.watchedVersion(key.Namespace)) {
		return false
	}
	// The server does not tell the resourceVersion of a deletion. The informer has
	// seen it once it no longer holds the deleted version.
	if absent(entry.object) {
		watched := o.watchedObject(key)
		if !absent(watched) && !NewerVersion(watched.GetResourceVersion(), entry.version) {
			return false
		}
	}
	delete(o.entries, key)
	return true
}
