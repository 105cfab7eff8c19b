package kube

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// NewerVersion reports whether resourceVersion a is later than b. Both must
// come from the same resource, and the same [Cache.Epoch].
// One that is malformed is never later or earlier.
func NewerVersion(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// An overlay holds the results of writes until the informer has caught up with them.
type overlay[T Object] struct {
	// watchedPosition and watchedObject read the informer. They are called under mu.
	watchedPosition func(namespace string) position
	watchedObject   func(Key) T

	mu      sync.Mutex
	entries map[Key]overlayEntry[T]
}

type overlayEntry[T Object] struct {
	// object is nil if it was deleted. version is then the last that it had.
	object  T
	version string
	// epoch is the informer's when the entry was recorded.
	epoch uint64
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
	entry.epoch = o.watchedPosition(key.Namespace).epoch
	// Replies to different workers arrive in any order.
	previous, exists := o.entries[key]
	sameEpoch := exists && previous.epoch == entry.epoch
	deletesPrevious := absent(entry.object) && entry.version == previous.version
	if sameEpoch && !NewerVersion(entry.version, previous.version) && !deletesPrevious {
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

// newestVersion returns the latest resourceVersion that is ahead of the informer in a
// namespace, or in all if it is empty. It returns "" if none is.
func (o *overlay[T]) newestVersion(namespace string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	newest := ""
	for key, entry := range o.entries {
		inScope := namespace == metav1.NamespaceAll || key.Namespace == namespace
		if inScope && !o.expire(key, entry) && !NewerVersion(newest, entry.version) {
			newest = entry.version
		}
	}
	return newest
}

// expire drops an entry that the informer has caught up with, and reports whether it did.
func (o *overlay[T]) expire(key Key, entry overlayEntry[T]) bool {
	if !o.caughtUp(key, entry) {
		return false
	}
	delete(o.entries, key)
	return true
}

func (o *overlay[T]) caughtUp(key Key, entry overlayEntry[T]) bool {
	watch := o.watchedPosition(key.Namespace)
	switch {
	case watch.version == awaitingList:
		// The informer's objects may be from before a restore, however high their versions.
		return false
	case entry.epoch < watch.epoch:
		// The list began after the write. If it lacks the write, a restore has discarded that.
		return true
	case NewerVersion(entry.version, watch.version):
		// This compares with the watch and not with the cached object, so that an object
		// which someone else deletes right after our write does not stay here for ever.
		return false
	case absent(entry.object):
		// The server does not tell the resourceVersion of a deletion. The informer has
		// seen it once it no longer holds the deleted version.
		watched := o.watchedObject(key)
		return absent(watched) || NewerVersion(watched.GetResourceVersion(), entry.version)
	}
	return true
}
