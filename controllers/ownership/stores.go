package ownership

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/kube"
)

// An objectStore presents one of the shared, typed stores as a store of objects, so
// that the worker treats all kinds alike.
type objectStore struct {
	get         func(kube.Key) *object
	keys        func() []kube.Key
	inNamespace func(namespace string) []*object
	index       func(name string, valuesOf func(*object) []string) kube.Index[*object]
	onChange    func(func(kube.Change[*object]))
	edit        func(ctx context.Context, key kube.Key, change func(metav1.Object)) error

	// These are set for the kinds that have them, by registerHandlers.
	byCluster, byReference kube.Index[*object]
}

func newObjectStore[T kube.Object](store *kube.Store[T], convert func(T) *object) *objectStore {
	var none T
	one := func(typed T) *object {
		if typed == none {
			return nil
		}
		return convert(typed)
	}
	many := func(typed []T) (objects []*object) {
		for _, each := range typed {
			objects = append(objects, convert(each))
		}
		return objects
	}
	return &objectStore{
		get:         func(key kube.Key) *object { return one(store.Get(key)) },
		keys:        store.Keys,
		inNamespace: func(namespace string) []*object { return many(store.InNamespace(namespace)) },
		index: func(name string, valuesOf func(*object) []string) kube.Index[*object] {
			index := store.Index(name, func(typed T) []string { return valuesOf(convert(typed)) })
			return func(namespace, value string) []*object { return many(index(namespace, value)) }
		},
		onChange: func(handle func(kube.Change[*object])) {
			store.OnChange(func(change kube.Change[T]) {
				handle(kube.Change[*object]{Key: change.Key, Old: one(change.Old), New: one(change.New), Initial: change.Initial})
			})
		},
		edit: func(ctx context.Context, key kube.Key, change func(metav1.Object)) error {
			return editInStore(ctx, store, key, change)
		},
	}
}

// editInStore writes through a shared store, so that every worker sees the result at once.
func editInStore[T kube.Object](ctx context.Context, store *kube.Store[T], key kube.Key, change func(metav1.Object)) error {
	var none T
	cached := store.Get(key)
	if cached == none {
		return errDeleted
	}
	_, err := store.Edit(ctx, cached, func(obj T) { change(obj) })
	return err
}

func newObjectStores(api *kube.API, version string) map[schema.GroupKind]*objectStore {
	var all map[schema.GroupKind]*objectStore
	if version == clusterv1.GroupVersion.Version {
		all = v1beta2Stores(api)
	} else {
		all = olderStores(api, version)
	}
	all[configMapKind] = newObjectStore(caches.ConfigMaps(api), func(metadata *metav1.PartialObjectMetadata) *object {
		return objectFromMetadata(configMapKind, &metadata.ObjectMeta)
	})
	all[secretKind] = newObjectStore(caches.Secrets(api), func(metadata *metav1.PartialObjectMetadata) *object {
		secret := objectFromMetadata(secretKind, &metadata.ObjectMeta)
		// Metadata does not show the type, so confirmSourceType checks it before a write.
		secret.secretType = addonsv1.ClusterResourceSetSecretType
		return secret
	})
	return all
}

// olderStores is for a server without v1beta2. No other worker can run there, so
// nothing is shared, and objects are decoded directly.
func olderStores(api *kube.API, version string) map[schema.GroupKind]*objectStore {
	stores := map[schema.GroupKind]*objectStore{}
	for kind, plural := range map[schema.GroupKind]string{
		clusterKind: kube.Clusters.Plural, deploymentKind: kube.MachineDeployments.Plural, machineSetKind: kube.MachineSets.Plural,
		poolKind: kube.MachinePools.Plural, resourceSetKind: kube.ResourceSets.Plural, bindingKind: kube.Bindings.Plural,
	} {
		store := kube.Shared(api, kube.ResourceOf(kind.WithVersion(version), plural, &object{}), nil)
		stores[kind] = newObjectStore(store, func(obj *object) *object { return obj })
	}
	return stores
}

func v1beta2Stores(api *kube.API) map[schema.GroupKind]*objectStore {
	return map[schema.GroupKind]*objectStore{
		clusterKind:     newObjectStore(kube.Shared(api, kube.Clusters, keepCluster), fromCluster),
		deploymentKind:  newObjectStore(caches.MachineDeployments(api, keepMachineDeployment), fromMachineDeployment),
		machineSetKind:  newObjectStore(caches.MachineSets(api, keepMachineSet), fromMachineSet),
		poolKind:        newObjectStore(kube.Shared(api, kube.MachinePools, keepMachinePool), fromMachinePool),
		resourceSetKind: newObjectStore(kube.Shared(api, kube.ResourceSets, keepResourceSet), fromResourceSet),
		bindingKind:     newObjectStore(kube.Shared(api, kube.Bindings, keepBinding), fromBinding),
	}
}

// For each kind, one function keeps the fields that the other converts.

func keepCluster(kept, whole *clusterv1.Cluster) {
	kube.KeepMetadata(kept, whole)
	kept.Spec.Paused = whole.Spec.Paused
}

// fromCluster leaves out the InfraCluster and the control plane, which the worker does not repair.
func fromCluster(cluster *clusterv1.Cluster) *object {
	obj := objectFromMetadata(clusterKind, &cluster.ObjectMeta)
	obj.paused = ptr.Deref(cluster.Spec.Paused, false)
	return obj
}

func keepMachineDeployment(kept, whole *caches.MachineDeployment) {
	kube.KeepMetadata(kept, whole)
	kept.Spec.ClusterName = whole.Spec.ClusterName
	kept.Spec.Selector = whole.Spec.Selector
	keepTemplate(&kept.Spec.Template, &whole.Spec.Template)
}

func fromMachineDeployment(md *caches.MachineDeployment) *object {
	obj := fromTemplate(deploymentKind, &md.ObjectMeta, md.Spec.ClusterName, &md.Spec.Template)
	obj.selector = &md.Spec.Selector
	return obj
}

func keepMachineSet(kept, whole *caches.MachineSet) {
	kube.KeepMetadata(kept, whole)
	kept.Spec.ClusterName = whole.Spec.ClusterName
	kept.Spec.Selector = whole.Spec.Selector
	keepTemplate(&kept.Spec.Template, &whole.Spec.Template)
}

func fromMachineSet(set *caches.MachineSet) *object {
	obj := fromTemplate(machineSetKind, &set.ObjectMeta, set.Spec.ClusterName, &set.Spec.Template)
	obj.selector = &set.Spec.Selector
	return obj
}

func keepMachinePool(kept, whole *clusterv1.MachinePool) {
	kube.KeepMetadata(kept, whole)
	kept.Spec.ClusterName = whole.Spec.ClusterName
	keepTemplate(&kept.Spec.Template, &whole.Spec.Template)
}

func fromMachinePool(pool *clusterv1.MachinePool) *object {
	return fromTemplate(poolKind, &pool.ObjectMeta, pool.Spec.ClusterName, &pool.Spec.Template)
}

func keepTemplate(kept, whole *clusterv1.MachineTemplateSpec) {
	kept.Spec.InfrastructureRef = whole.Spec.InfrastructureRef
	kept.Spec.Bootstrap.ConfigRef = whole.Spec.Bootstrap.ConfigRef
}

func fromTemplate(kind schema.GroupKind, metadata *metav1.ObjectMeta, clusterName string, template *clusterv1.MachineTemplateSpec) *object {
	obj := objectFromMetadata(kind, metadata)
	obj.clusterName = clusterName
	add := func(role referenceRole, ref clusterv1.ContractVersionedObjectReference) {
		obj.addReference(role, anyVersionRef{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name})
	}
	add(infrastructure, template.Spec.InfrastructureRef)
	add(bootstrap, template.Spec.Bootstrap.ConfigRef)
	return obj
}

func keepResourceSet(kept, whole *addonsv1.ClusterResourceSet) {
	kube.KeepMetadata(kept, whole)
	kept.Spec = whole.Spec
}

func fromResourceSet(set *addonsv1.ClusterResourceSet) *object {
	obj := objectFromMetadata(resourceSetKind, &set.ObjectMeta)
	obj.selector = &set.Spec.ClusterSelector
	for _, resource := range set.Spec.Resources {
		obj.addReference(source, anyVersionRef{Kind: resource.Kind, Name: resource.Name})
	}
	return obj
}

func keepBinding(kept, whole *addonsv1.ClusterResourceSetBinding) {
	kube.KeepMetadata(kept, whole)
	kept.Spec = whole.Spec
}

func fromBinding(binding *addonsv1.ClusterResourceSetBinding) *object {
	obj := objectFromMetadata(bindingKind, &binding.ObjectMeta)
	if binding.Spec.ClusterName != "" {
		obj.clusterName = binding.Spec.ClusterName
	}
	for _, entry := range binding.Spec.Bindings {
		obj.addBoundSet(entry.ClusterResourceSetName)
	}
	return obj
}
