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

// overlay holds objects that came straight from the server, until the watch
// has passed their version. It compares against the watch, not the cached
// object, so that an object deleted right after a write does not linger.
type overlay[T Object] struct {
	seen func(namespace string) (resourceVersion string)

	mu      sync.Mutex
	objects map[Key]T
}

func (o *overlay[T]) put(obj T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := KeyOf(obj)
	if held := o.objects[key]; absent(held) || NewerVersion(obj.GetResourceVersion(), held.GetResourceVersion()) {
		o.objects[key] = obj
	}
	o.current(key)
}

func (o *overlay[T]) get(key Key) T {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current(key)
}

func (o *overlay[T]) inNamespace(namespace string) map[string]T {
	o.mu.Lock()
	defer o.mu.Unlock()
	byName := map[string]T{}
	for key := range o.objects {
		if obj := o.current(key); key.Namespace == namespace && !absent(obj) {
			byName[key.Name] = obj
		}
	}
	return byName
}

// current drops the object for key if the watch has caught up, and returns what is left.
func (o *overlay[T]) current(key Key) T {
	if obj := o.objects[key]; !absent(obj) && !NewerVersion(obj.GetResourceVersion(), o.seen(key.Namespace)) {
		delete(o.objects, key)
	}
	return o.objects[key]
}
