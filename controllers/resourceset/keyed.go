package resourceset

import (
	"maps"
	"slices"
	"sync"

	"github.com/tether/tether/kube"
)

// A keyed is a map by object key that is safe for concurrent use. The zero keyed is empty.
type keyed[V comparable] struct {
	mu     sync.Mutex
	values map[kube.Key]V
}

// get returns the zero V for a key that is absent.
func (k *keyed[V]) get(key kube.Key) V {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.values[key]
}

func (k *keyed[V]) set(key kube.Key, value V) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.values == nil {
		k.values = map[kube.Key]V{}
	}
	k.values[key] = value
}

func (k *keyed[V]) delete(key kube.Key) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.values, key)
}

// deleteIf deletes a key unless its value has been replaced.
func (k *keyed[V]) deleteIf(key kube.Key, value V) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.values[key] == value {
		delete(k.values, key)
	}
}

func (k *keyed[V]) keys() []kube.Key {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Keys(k.values))
}
