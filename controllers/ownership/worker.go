// Package ownership knows which owner references a Cluster API install should
// have, and audits and repairs them. The table in rules.go serves both the
// Worker, which tends what tether's kinds own, and a Survey of everything.
//
// A wrong reference gets live infrastructure deleted. So an owner is read live
// before each write, nothing ambiguous is written, and nothing is ever deleted.
package ownership

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

type metadata = metav1.PartialObjectMetadata

var faultsThatTheWorkerRepairs = []Fault{MissingOwner, OldVersion, UnservedVersion}

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Definitions *kube.DefinitionCache
	// Version is the one at which Cluster API's kinds are read: v1beta2, or else v1beta1.
	Version     string
	Concurrency int
	// SyncPeriod is how often everything is looked at again. It must be positive.
	SyncPeriod time.Duration
	// Metrics and Registry may be nil.
	Metrics  *queue.Metrics
	Registry prometheus.Registerer
}

// A Worker tends the references of every set, MachineDeployment and MachinePool,
// whoever manages it. It adds missing ones and moves versions. It leaves stale
// UIDs and flags, since changing those could change an object's lifetime.
type Worker struct {
	config   Config
	versions versions
	// queue has the ids of Clusters, ClusterResourceSets and bindings.
	queue   *queue.Queue[objectID]
	repairs *prometheus.CounterVec

	core    map[schema.GroupKind]*coreCache
	sources map[schema.GroupKind]*kube.Cache[*metadata]
	// named has the kinds that specs name, and labelled the objects of every
	// provider kind that carry the label of a topology's pool.
	named, labelled *kube.Providers[*metadata]
}

type coreCache struct {
	*kube.Cache[*object]
	byCluster, byLink kube.Index[*object]
}

// New registers a Worker's caches and handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{config: config, versions: config.Definitions.Find, core: map[schema.GroupKind]*coreCache{}}
	w.queue = queue.New(queue.Config{Name: "ownership", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.sync)
	w.repairs = promauto.With(config.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "tether_ownership_repairs_total", Help: "References that the ownership worker has mended, by fault.",
	}, []string{"fault"})
	for _, fault := range faultsThatTheWorkerRepairs {
		w.repairs.WithLabelValues(string(fault)) // An alert would miss the first step of a series that did not start at 0.
	}
	for kind, plural := range map[schema.GroupKind]string{
		clusterKind: kube.Clusters.Plural, deploymentKind: kube.MachineDeployments.Plural, machineSetKind: kube.MachineSets.Plural,
		poolKind: kube.MachinePools.Plural, resourceSetKind: kube.ResourceSets.Plural, bindingKind: kube.Bindings.Plural,
	} {
		w.core[kind] = &coreCache{Cache: kube.NewCache(config.API, kube.ResourceOf(kind.WithVersion(config.Version), plural, &object{}), kube.CacheOptions[*object]{})}
	}
	w.sources = map[schema.GroupKind]*kube.Cache[*metadata]{
		configMapKind: kube.NewCache(config.API, kube.ConfigMaps.Metadata(), kube.CacheOptions[*metadata]{Trim: trim}),
		secretKind: kube.NewCache(config.API, kube.Secrets.Metadata(), kube.CacheOptions[*metadata]{
			Trim: trim, FieldSelector: "type=" + string(addonsv1.ClusterResourceSetSecretType),
		}),
	}
	w.watch()
	return w
}

func trim(obj *metadata) {
	obj.ObjectMeta = objectFromMetadata(schema.GroupKind{}, &obj.ObjectMeta).ObjectMeta
}

// Run works until ctx ends. Call it once the API's caches are filled.
func (w *Worker) Run(ctx context.Context) {
	defer w.named.Stop()
	defer w.labelled.Stop()
	go w.queue.Resync(ctx, w.config.SyncPeriod, func() []objectID { return w.roots(clusterKind, resourceSetKind, bindingKind) })
	w.queue.Run(ctx)
}

func (w *Worker) roots(kinds ...schema.GroupKind) (ids []objectID) {
	for _, kind := range kinds {
		for _, key := range w.core[kind].Keys() {
			ids = append(ids, objectID{kind, key.Namespace, key.Name})
		}
	}
	return ids
}

func (w *Worker) get(i objectID) *object {
	return w.core[i.kind].Get(kube.Key{Namespace: i.namespace, Name: i.name})
}

func (w *Worker) sync(ctx context.Context, key objectID) (queue.Outcome, error) {
	root := w.get(key)
	if root == nil {
		return queue.Done(), nil
	}
	children, others := w.gather(ctx, root)
	if slices.ContainsFunc(children, awaitsController) {
		return queue.After(headStart), nil
	}
	g := newGraph(w.versions, slices.Concat([]*object{root}, children, others)...)
	var firstErr error
	for _, child := range children {
		findings := slices.DeleteFunc(g.audit(child, nil), func(f Finding) bool {
			return !f.Repairable || f.Paused || child.DeletionTimestamp != nil && f.Fault == MissingOwner ||
				!slices.Contains(faultsThatTheWorkerRepairs, f.Fault)
		})
		firstErr = cmp.Or(firstErr, w.repair(ctx, findings))
		if !g.isPaused(child) {
			firstErr = cmp.Or(firstErr, w.upgradeSpecReferences(ctx, child))
		}
	}
	if guard.Raced(firstErr) {
		return queue.After(headStart), nil
	}
	return queue.Done(), firstErr
}

func (w *Worker) repair(ctx context.Context, findings []Finding) error {
	if len(findings) == 0 {
		return nil
	}
	if err := repair(ctx, w.config.API, w.versions, findings); err != nil {
		return fmt.Errorf("mending %s: %w", findings[0].child.id(), err)
	}
	for _, f := range findings {
		w.repairs.WithLabelValues(string(f.Fault)).Inc()
		klog.FromContext(ctx).Info("Mended an owner reference", "object", f.child.id().String(), "fault", f.Fault, "detail", f.Detail)
	}
	return nil
}

// gather returns the objects that a pass over root tends, and others that the rules need to see.
func (w *Worker) gather(ctx context.Context, root *object) (children, others []*object) {
	switch root.kind {
	case bindingKind:
		for _, reference := range root.references {
			others = append(others, w.get(reference.to))
		}
		return []*object{root}, append(others, w.get(clusterID(root)))
	case resourceSetKind:
		for _, reference := range root.references {
			if obj := w.sources[reference.to.kind].Get(kube.Key{Namespace: reference.to.namespace, Name: reference.to.name}); obj != nil {
				source := objectFromMetadata(reference.to.kind, &obj.ObjectMeta)
				source.secretType, children = addonsv1.ClusterResourceSetSecretType, append(children, source)
			}
			for _, set := range w.core[resourceSetKind].byLink(root.Namespace, linkKey(reference.to)) {
				if set != root && handover.KeepsSources(set) {
					others = append(others, set)
				}
			}
		}
		clusters := w.core[clusterKind].InNamespace(root.Namespace)
		if at := slices.IndexFunc(clusters, func(cluster *object) bool { return cluster.DeletionTimestamp == nil && root.selects(cluster) }); at >= 0 {
			others = append(others, clusters[at])
		}
		return children, others
	}

	for _, kind := range []schema.GroupKind{deploymentKind, machineSetKind, poolKind} {
		children = append(children, w.core[kind].byCluster(root.Namespace, root.Name)...)
	}
	provided := map[objectID]*object{}
	for _, parent := range children {
		for _, reference := range parent.references {
			// A kind that cannot be read is the MachineDeployment's or the pool's to report.
			if objects, err := w.named.Kind(ctx, reference.to.kind); err == nil {
				if obj := objects.Get(kube.Key{Namespace: reference.to.namespace, Name: reference.to.name}); obj != nil {
					provided[reference.to] = objectFromMetadata(reference.to.kind, &obj.ObjectMeta)
				}
			}
			if parent.kind == poolKind {
				others = append(others, w.core[poolKind].byLink(root.Namespace, linkKey(reference.to))...)
			}
		}
	}
	for _, kind := range w.config.Definitions.Contracted() {
		if !mayBePoolPart(kind) {
			continue
		}
		if objects, err := w.labelled.Kind(ctx, kind); err == nil {
			for _, obj := range objects.Lookup(root.Namespace, root.Name) {
				obj := objectFromMetadata(kind, &obj.ObjectMeta)
				provided[obj.id()] = cmp.Or(provided[obj.id()], obj)
			}
		}
	}
	return slices.AppendSeq(children, maps.Values(provided)), others
}
