package kube

import (
	"fmt"
	"slices"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// An Index returns the objects of a namespace that have a value, in no order.
type Index[T Object] func(namespace, value string) []T

// Index files every object under the values that valuesOf gives for it. Workers
// that share a cache may use the same name for different indexes.
func (c *Cache[T]) Index(name string, valuesOf func(T) []string) Index[T] {
	c.indexes++
	name = fmt.Sprintf("%s-%d", name, c.indexes)
	withNamespace := func(obj T) ([]string, error) {
		var keys []string
		for _, value := range valuesOf(obj) {
			keys = append(keys, obj.GetNamespace()+"/"+value)
		}
		return keys, nil
	}
	for _, informer := range c.informers {
		typed := cache.NewTypedSharedIndexInformer[T](informer.SharedIndexInformer)
		utilruntime.Must(typed.AddTypedIndexers(cache.TypedIndexers[T]{name: withNamespace}))
	}
	return func(namespace, value string) []T {
		return c.lookup(namespace, name, namespace+"/"+value, func(obj T) bool {
			return slices.Contains(valuesOf(obj), value)
		})
	}
}
