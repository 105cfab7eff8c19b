package resourceset

import (
	"context"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/kube"
)

// A bindingStore has the bindings of both kinds: see [binding.FleetKey].
type bindingStore struct {
	*kube.Store[*addonsv1.ClusterResourceSetBinding]
	bySet kube.Index[*addonsv1.ClusterResourceSetBinding]
	// unconfirmed has the bindings whose last write failed, and may have been stored all the same.
	unconfirmed keyed[bool]

	mu sync.Mutex
	// tenants has, by the namespace of some sets, the other namespaces in which a binding has
	// ever named one of them. An index can be asked about only one namespace at a time.
	tenants map[string]sets.Set[string]
}

func newBindingStore(api *kube.API) *bindingStore {
	s := &bindingStore{Store: kube.Shared(api, kube.Bindings, nil), tenants: map[string]sets.Set[string]{}}
	s.bySet = s.Index("set", binding.SetNames)
	s.OnChange(func(change kube.Change[*addonsv1.ClusterResourceSetBinding]) { s.noteTenant(change.New) })
	return s
}

func (s *bindingStore) noteTenant(object *addonsv1.ClusterResourceSetBinding) {
	if object == nil || !binding.IsFleetKey(kube.KeyOf(object)) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range binding.SetNames(object) {
		home := desired.KeyIn(object.Namespace, name).Namespace
		if s.tenants[home] == nil {
			s.tenants[home] = sets.New[string]()
		}
		s.tenants[home].Insert(object.Namespace)
	}
}

// naming returns the bindings that have an entry for a set.
func (s *bindingStore) naming(set kube.Key) []*addonsv1.ClusterResourceSetBinding {
	s.mu.Lock()
	tenants := s.tenants[set.Namespace].UnsortedList()
	s.mu.Unlock()
	objects := s.bySet(set.Namespace, set.Name)
	for _, namespace := range tenants {
		if namespace != set.Namespace {
			objects = append(objects, s.bySet(namespace, set.String())...)
		}
	}
	return objects
}

// of returns what the cache has for a Cluster.
func (s *bindingStore) of(cluster kube.Key) *binding.Binding {
	return binding.Read(s.Get(cluster), s.Get(binding.FleetKey(cluster)))
}

// latestOf is of for a caller that is about to act: see [kube.Store.Latest].
func (s *bindingStore) latestOf(ctx context.Context, cluster kube.Key) (*binding.Binding, error) {
	var objects []*addonsv1.ClusterResourceSetBinding
	for _, key := range []kube.Key{cluster, binding.FleetKey(cluster)} {
		object, err := s.Latest(ctx, key)
		if err != nil {
			return nil, err
		}
		s.unconfirmed.delete(key)
		objects = append(objects, object)
	}
	return binding.Read(objects...), nil
}

// write stores the difference between two versions of a Cluster's bindings.
func (s *bindingStore) write(ctx context.Context, before, after *binding.Binding) (*binding.Binding, error) {
	if reflect.DeepEqual(before.Object(), after.Object()) && reflect.DeepEqual(before.FleetObject(), after.FleetObject()) {
		return after, nil
	}
	local, err := s.writeOne(ctx, before.Object(), after.Object())
	if err != nil {
		return nil, err
	}
	foreign, err := s.writeOne(ctx, before.FleetObject(), after.FleetObject())
	return binding.Read(local, foreign), err
}

func (s *bindingStore) writeOne(ctx context.Context, before, after *addonsv1.ClusterResourceSetBinding) (written *addonsv1.ClusterResourceSetBinding, err error) {
	s.noteTenant(after) // The write shows in the cache before its event comes.
	switch {
	case reflect.DeepEqual(before, after):
		return before, nil
	case after == nil:
		return nil, s.Delete(ctx, before, metav1.DeletePropagationBackground)
	case before == nil:
		written, err = s.Create(ctx, after)
	default:
		written, err = s.Patch(ctx, before, after)
	}
	if err != nil {
		s.unconfirmed.set(kube.KeyOf(after), true)
		return nil, err
	}
	return written, nil
}

// confirmFor reads the bindings whose last write may have added an entry for a set.
func (s *bindingStore) confirmFor(ctx context.Context, set kube.Key) error {
	for _, key := range s.unconfirmed.keys() {
		if key.Namespace != set.Namespace && !binding.IsFleetKey(key) {
			continue
		}
		if _, err := s.Latest(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// clusterKeys returns the Cluster of each binding.
func (s *bindingStore) clusterKeys() (keys []kube.Key) {
	for _, key := range s.Keys() {
		keys = append(keys, binding.ClusterKey(key))
	}
	return keys
}
