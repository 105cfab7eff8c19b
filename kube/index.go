package kube

import (
	"slices"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// An Index returns the objects of a namespace that have a value, in no order.
type Index[T Object] func(namespace, value string) []T

// Index files every object under the values that valuesOf gives for it.
// The name must be unique in the cache.
func (c *Cache[T]) Index(name string, valuesOf func(T) []string) Index[T] {
	scoped := func(obj T) ([]string, error) {
		var keys []string
		for _, value := range valuesOf(obj) {
			keys = append(keys, obj.GetNamespace()+"/"+value)
		}
		return keys, nil
	}
	for _, informer := range c.informers {
		utilruntime.Must(informer.AddTypedIndexers(cache.TypedIndexers[T]{name: scoped}))
	}
	return func(namespace, value string) []T {
		return c.lookup(namespace, name, namespace+"/"+value, func(obj T) bool {
			return slices.Contains(valuesOf(obj), value)
		})
	}
}
