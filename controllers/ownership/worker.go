// Package ownership knows which owner references a Cluster API install should have,
// and audits and repairs them.
//
// Objects are loaded into a graph, each is audited against the table in rules.go, and
// the findings are repaired. The [Worker] does that continuously, for one Cluster or
// one ClusterResourceSet at a time. A [Survey] does it once, for everything, and is
// behind the commands check, repair and tree.
//
// A wrong reference gets live infrastructure deleted. So an owner is read from the
// server before each write, nothing ambiguous is written, and nothing is ever deleted.
package ownership

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers"
	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// Config is what a Worker needs.
type Config struct {
	API         *kube.API
	Definitions *kube.DefinitionCache
	// Version is the one at which Cluster API's kinds are read: v1beta2, or else v1beta1.
	Version     string
	Concurrency int
	// SyncPeriod is how often everything is looked at again. It must be positive.
	SyncPeriod time.Duration
	// OtherWorkers is nil if none run beside this one.
	OtherWorkers *OtherWorkers
	// Metrics and Registry may be nil.
	Metrics  *queue.Metrics
	Registry prometheus.Registerer
}

// OtherWorkers describes the workers that run in the same process. A missing
// reference that one of them is about to add is left to it for a minute.
type OtherWorkers struct {
	// Kinds are those of MachineDeployment, MachinePool and ClusterResourceSet that they run.
	Kinds []schema.GroupKind
	Mode  controllers.Mode
}

// A Worker keeps the owner references of every ClusterResourceSet, MachineDeployment
// and MachinePool whole, whoever manages it. It adds missing references and updates
// their apiVersions. It leaves stale UIDs and wrong flags to "tether repair", since
// changing those could change an object's lifetime.
type Worker struct {
	config   Config
	versions versions
	// queue has the IDs of roots: Clusters, ClusterResourceSets and bindings. An ID
	// with only a kind stands for a kind whose CRD or watch has changed.
	queue   *queue.Queue[objectID]
	repairs *prometheus.CounterVec
	// deferredSince has, for each root with findings that are left to other workers, the time since when.
	deferredSince sync.Map

	// stores has Cluster API's own kinds, ConfigMaps and Secrets.
	stores    map[schema.GroupKind]*objectStore
	providers *kube.Providers[*caches.ProviderObject]
}

// New registers a Worker's caches and handlers. Call it before the API runs.
func New(config Config) *Worker {
	w := &Worker{config: config, versions: config.Definitions.Find, stores: newObjectStores(config.API, config.Version)}
	w.queue = queue.New(queue.Config{Name: "ownership", Concurrency: config.Concurrency, Metrics: config.Metrics}, w.reconcile)
	w.queue.PruneBeforeRun(func(id objectID) bool { return id.name == "" || w.get(id) != nil })
	w.repairs = promauto.With(config.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "tether_ownership_repairs_total", Help: "Owner references that the ownership worker has repaired, by fault.",
	}, []string{"fault"})
	for _, fault := range faultsThatTheWorkerRepairs {
		w.repairs.WithLabelValues(string(fault)) // An alert would miss the first step of a series that did not start at 0.
	}
	w.registerHandlers()
	return w
}

// Run works until ctx ends. Call it once the API's caches are filled.
func (w *Worker) Run(ctx context.Context) {
	go w.queue.Resync(ctx, w.config.SyncPeriod, w.allRoots)
	w.queue.Run(ctx)
}

func (w *Worker) allRoots() (roots []objectID) {
	for _, kind := range []schema.GroupKind{clusterKind, resourceSetKind, bindingKind} {
		for _, key := range w.stores[kind].keys() {
			roots = append(roots, objectID{kind, key.Namespace, key.Name})
		}
	}
	return roots
}

// get returns nil if the object does not exist, or is of a provider's kind.
func (w *Worker) get(id objectID) *object {
	if store := w.stores[id.kind]; store != nil {
		return store.get(id.key())
	}
	return nil
}
