package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/testhook"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	// maxIdleClients bounds the memory of idle connections after a worker has visited the whole fleet.
	maxIdleClients = 100
	// sweepPeriod is how often entries are looked for whose Cluster has gone.
	sweepPeriod = time.Minute
)

// Config sets up a Pool.
type Config struct {
	// Concurrency bounds the dials in flight. Ones that hang stop counting.
	Concurrency int
	// QPS and Burst limit the requests to each cluster, if QPS is positive.
	QPS   float32
	Burst int
	// AllowInsecure accepts kubeconfigs that do not verify the server's certificate.
	AllowInsecure bool
	UserAgent     string
	// Wrap is put around each transport. It may be nil.
	Wrap transport.WrapperFunc
	// Registry and QueueMetrics may be nil.
	Registry     prometheus.Registerer
	QueueMetrics *queue.Metrics
}

// A Pool keeps at most one connection per Cluster.
type Pool struct {
	config     Config
	management management
	dialSocket dialFunc
	metrics    metrics
	nodes      *NodeCache
	// dials and reloads are keyed by Cluster.
	dials, reloads *queue.Queue[kube.Key]
	subscribers    []func(kube.Key, queue.Priority)
	idleSlots      chan struct{}
	// ctx ends with Run's context.
	ctx  context.Context
	stop context.CancelFunc
	// logger is set by Run, before the first dial.
	logger klog.Logger

	mu      sync.Mutex
	entries map[kube.Key]*entry
}

// management is all that a Pool reads from the management cluster. Only getSecret
// sends a request. An object that does not exist is returned as nil.
type management struct {
	cluster        func(kube.Key) *clusterv1.Cluster
	secretMetadata func(kube.Key) *metav1.PartialObjectMetadata
	secretEpoch    func(namespace string) uint64
	getSecret      func(context.Context, kube.Key) (*corev1.Secret, error)
}

// NewPool returns a Pool that follows the given Clusters and their kubeconfigs.
// Call it before the API runs.
func NewPool(api *kube.API, clusters *kube.Cache[*clusterv1.Cluster], config Config) *Pool {
	secrets := caches.Secrets(api)
	p := newPool(config, management{
		cluster:        clusters.Get,
		secretMetadata: secrets.Get,
		secretEpoch:    secrets.Epoch,
		getSecret:      kube.NewClient(api, kube.Secrets).Get,
	})
	secrets.OnChange(p.secretChanged)
	clusters.OnChange(p.clusterChanged)
	return p
}

func newPool(config Config, management management) *Pool {
	p := &Pool{
		config:     config,
		management: management,
		dialSocket: dialTCP,
		metrics:    newMetrics(config.Registry),
		idleSlots:  make(chan struct{}, maxIdleClients),
		entries:    map[kube.Key]*entry{},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.nodes = newNodeCache(p)
	p.dials = p.newQueue("dial", p.dial)
	p.reloads = p.newQueue("kubeconfig", p.reload)
	return p
}

func (p *Pool) newQueue(name string, sync queue.Sync[kube.Key]) *queue.Queue[kube.Key] {
	q := queue.New(queue.Config{
		Name:        name,
		Concurrency: p.config.Concurrency,
		Window:      p.config.Concurrency,
		Metrics:     p.config.QueueMetrics,
	}, sync)
	q.PruneBeforeRun(func(cluster kube.Key) bool { return p.existingEntry(cluster) != nil })
	return q
}

// Subscribe has wake called whenever Acquire may answer differently for a
// Cluster: a dial has ended, or the kubeconfig has changed. Call it before Run.
// wake must not block.
func (p *Pool) Subscribe(wake func(cluster kube.Key, priority queue.Priority)) {
	p.subscribers = append(p.subscribers, wake)
}

// Nodes returns the Node cache that all workers share.
func (p *Pool) Nodes() *NodeCache { return p.nodes }

// Run dials until ctx ends, and then ends the Node watches. Connections that are
// held stay usable afterwards.
func (p *Pool) Run(ctx context.Context) {
	p.logger = klog.FromContext(ctx)
	context.AfterFunc(ctx, p.stop)
	var running sync.WaitGroup
	running.Go(func() { p.dials.Run(ctx) })
	running.Go(func() { p.reloads.Run(ctx) })
	running.Go(func() { wait.Until(p.sweep, sweepPeriod, ctx.Done()) })
	running.Wait()
}

// Acquire returns the Cluster's connection, [ErrBusy] or a [NotConnectedError].
// It never waits. A dial that it queues has the priority of the sync that ctx belongs to.
func (p *Pool) Acquire(ctx context.Context, cluster *clusterv1.Cluster) (*Connection, error) {
	if p.isReplaced(cluster) {
		return nil, &NotConnectedError{}
	}
	e := p.entryFor(cluster)
	if !e.mu.TryLock() {
		p.metrics.contended.Inc()
		return nil, ErrBusy
	}
	testhook.ConnectionLocked(ctx)
	connection := e.connection
	if connection != nil && !connection.Retired() && e.holdClient() {
		e.mu.Unlock()
		return connection, nil
	}
	cause := e.dial.retry.lastErr
	delay, mustQueue := e.wantDial(queue.PriorityOf(ctx))
	e.mu.Unlock()

	if mustQueue {
		p.dials.AddAfter(e.key, queue.PriorityOf(ctx), delay)
	}
	return nil, &NotConnectedError{Cause: cause}
}

// acquireClient is Acquire for the Node watch, which does not need the cluster to
// be ready for add-ons, and may wait for the lock. If there is no client, it
// returns a channel that is closed when the next dial has ended.
func (p *Pool) acquireClient(e *entry, priority queue.Priority) (*client, <-chan struct{}) {
	e.mu.Lock()
	if e.holdClient() {
		defer e.mu.Unlock()
		return e.client, nil
	}
	dialEnded := e.dialEnded
	delay, mustQueue := e.wantDial(priority)
	e.mu.Unlock()

	if mustQueue {
		p.dials.AddAfter(e.key, priority, delay)
	}
	return nil, dialEnded
}

// existingEntry returns nil if nobody has asked about the Cluster.
func (p *Pool) existingEntry(key kube.Key) *entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.entries[key]
}

// isReplaced reports whether a caller has read a Cluster that has since been deleted and
// created again. Serving it would end its successor's connection. The caller gets the
// successor's event, and asks again.
func (p *Pool) isReplaced(cluster *clusterv1.Cluster) bool {
	current := p.management.cluster(kube.KeyOf(cluster))
	return current != nil && current.UID != cluster.UID
}

// entryFor creates the entry if there is none for a Cluster with this UID.
func (p *Pool) entryFor(cluster *clusterv1.Cluster) *entry {
	key := kube.KeyOf(cluster)
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.entries[key]
	if old != nil && old.uid == cluster.UID {
		return old
	}
	if old != nil {
		// Closing takes the old entry's lock, which the caller may not wait for.
		go p.drop(old)
	}
	e := newEntry(key, cluster.UID, p.metrics.openClients)
	p.entries[key] = e
	return e
}

func (p *Pool) clusterChanged(change kube.Change[*clusterv1.Cluster]) {
	if e := p.existingEntry(change.Key); e != nil {
		p.dropIfClusterGone(e)
	}
}

// sweep catches an entry that was made just after its Cluster's deletion event,
// by a worker that had read the Cluster just before.
func (p *Pool) sweep() {
	p.mu.Lock()
	entries := slices.Collect(maps.Values(p.entries))
	p.mu.Unlock()
	for _, e := range entries {
		p.dropIfClusterGone(e)
	}
}

func (p *Pool) dropIfClusterGone(e *entry) {
	cluster := p.management.cluster(e.key)
	if cluster == nil || cluster.UID != e.uid {
		p.drop(e)
	}
}

func (p *Pool) drop(e *entry) {
	p.mu.Lock()
	if p.entries[e.key] == e {
		delete(p.entries, e.key)
	}
	p.mu.Unlock()

	e.close()
	// A worker may be parked until this entry's dial ends, which it now never will.
	p.notify(e.key, queue.Urgent)
}

// notify must be called with no lock held.
func (p *Pool) notify(cluster kube.Key, priority queue.Priority) {
	for _, wake := range p.subscribers {
		wake(cluster, priority)
	}
}
