// Package remote connects to workload clusters through their kubeconfig Secrets.
//
// Asking for a connection never waits. Dialling happens in the background,
// only for clusters that someone asks about, and a connection that goes unused
// for 30 seconds is closed: at once, while more than 100 are open.
package remote

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	firstRedial = 250 * time.Millisecond
	maxRedial   = 25 * time.Second
	// maxKeptOpen bounds the memory of idle connections after a fleet-wide delivery.
	maxKeptOpen = 100
)

// ErrBusy means that another caller held the cluster's entry at that instant.
// Answer it with [queue.Busy].
var ErrBusy = errors.New("the connection is busy")

// NotConnectedError means that a dial is under way or scheduled. Subscribers
// hear when it ends, so answer it with [queue.Parked].
type NotConnectedError struct {
	// Cause is why the last dial failed, or nil if none has. It is safe to show.
	Cause error
}

func (e *NotConnectedError) Error() string {
	if e.Cause == nil {
		return "not connected yet"
	}
	return "not connected: " + e.Cause.Error()
}

func (e *NotConnectedError) Unwrap() error { return e.Cause }

// Config sets up a Pool.
type Config struct {
	// Concurrency bounds the dials in flight. One that is slow stops counting.
	Concurrency int
	// QPS and Burst limit the requests to each cluster, if QPS is positive.
	QPS   float32
	Burst int
	// AllowInsecure accepts kubeconfigs that do not verify the server's certificate.
	AllowInsecure bool
	UserAgent     string
	// Wrap, which is put around each transport, Registry and QueueMetrics may be nil.
	Wrap         transport.WrapperFunc
	Registry     prometheus.Registerer
	QueueMetrics *queue.Metrics
}

// A Pool keeps at most one connection per Cluster.
type Pool struct {
	config                 Config
	secret                 func(kube.Key) *corev1.Secret
	dials                  *queue.Queue[kube.Key]
	subscribers            []func(kube.Key, queue.Priority)
	open                   atomic.Int64
	contended, failedDials prometheus.Counter

	mu      sync.Mutex
	entries map[kube.Key]*entry
}

// entry is the state of one Cluster. Its lock is never held over a request.
type entry struct {
	sync.Mutex
	cluster    types.UID
	connection *Connection
	dialling   bool
	failures   int
	lastErr    error
	// epoch counts resets, so that a dial that began before one is discarded.
	epoch int
}

func (e *entry) reset() {
	if e.connection != nil {
		e.connection.Retire()
	}
	e.connection, e.dialling, e.failures, e.lastErr = nil, false, 0, nil
	e.epoch++
}

// forget lets go of a closed connection's buffers.
func (e *entry) forget(closed *Connection) {
	e.Lock()
	defer e.Unlock()
	if e.connection == closed {
		e.connection = nil
	}
}

// NewPool returns a Pool that follows the given Clusters and their kubeconfigs.
func NewPool(api *kube.API, clusters *kube.Cache[*clusterv1.Cluster], config Config) *Pool {
	secrets := newKubeconfigCache(api)
	p := newPool(config, secrets.Get)
	secrets.OnChange(p.secretChanged)
	clusters.OnChange(func(change kube.Change[*clusterv1.Cluster]) {
		if change.New == nil {
			p.drop(change.Key)
		}
	})
	return p
}

func newPool(config Config, secret func(kube.Key) *corev1.Secret) *Pool {
	p := &Pool{config: config, secret: secret, entries: map[kube.Key]*entry{}}
	p.dials = queue.New(queue.Config{
		Name: "dial", Concurrency: config.Concurrency, Window: config.Concurrency, Metrics: config.QueueMetrics,
	}, p.dial)
	metrics := promauto.With(config.Registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "tether_workload_connections", Help: "Open connections to workload clusters.",
	}, func() float64 { return float64(p.open.Load()) })
	p.failedDials = metrics.NewCounter(prometheus.CounterOpts{
		Name: "tether_workload_dial_failures_total", Help: "Attempts to connect to a workload cluster that failed.",
	})
	p.contended = metrics.NewCounter(prometheus.CounterOpts{
		Name: "tether_workload_lock_contention_total", Help: "Requests for a connection that found its lock held.",
	})
	return p
}

// Subscribe has wake called whenever Acquire may answer differently for a
// Cluster: a dial has ended, or the kubeconfig has changed. Call it before Run.
func (p *Pool) Subscribe(wake func(cluster kube.Key, priority queue.Priority)) {
	p.subscribers = append(p.subscribers, wake)
}

// Run dials until ctx ends. Connections that are held stay usable afterwards.
func (p *Pool) Run(ctx context.Context) { p.dials.Run(ctx) }

// Acquire returns the Cluster's connection, [ErrBusy] or a [NotConnectedError].
func (p *Pool) Acquire(ctx context.Context, cluster *clusterv1.Cluster) (*Connection, error) {
	key := kube.KeyOf(cluster)
	p.mu.Lock()
	e := p.entries[key]
	if e == nil {
		e = &entry{cluster: cluster.UID}
		p.entries[key] = e
	}
	p.mu.Unlock()

	if !e.TryLock() {
		p.contended.Inc()
		return nil, ErrBusy
	}
	defer e.Unlock()
	if e.cluster != cluster.UID {
		e.reset()
		e.cluster = cluster.UID
	}
	if e.connection != nil && e.connection.hold() {
		return e.connection, nil
	}
	if !e.dialling {
		e.connection, e.dialling = nil, true
		p.dials.AddAfter(key, queue.PriorityOf(ctx), redialDelay(e.failures))
	}
	return nil, &NotConnectedError{Cause: e.lastErr}
}

func redialDelay(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return wait.Jitter(min(firstRedial<<min(failures-1, 10), maxRedial), 0.2)
}

// lock returns the locked entry for key, or nil if nobody has asked for it.
func (p *Pool) lock(key kube.Key) *entry {
	p.mu.Lock()
	e := p.entries[key]
	p.mu.Unlock()
	if e != nil {
		e.Lock()
	}
	return e
}

func (p *Pool) dial(ctx context.Context, key kube.Key) (queue.Outcome, error) {
	e := p.lock(key)
	if e == nil {
		return queue.Done(), nil
	}
	wanted, epoch := e.dialling, e.epoch
	e.Unlock()
	if !wanted {
		return queue.Done(), nil
	}

	var connection *Connection
	config, err := p.config.clientConfig(key, p.secret(kubeconfigOf(key)))
	if err == nil {
		queue.Wait(ctx, func(ctx context.Context) { connection, err = connect(ctx, config) })
	}
	priority := queue.PriorityOf(ctx)
	if err == nil {
		p.open.Add(1)
		connection.crowded = func() bool { return p.open.Load() > maxKeptOpen }
		connection.closeWhenIdle(idleTimeout, func() {
			p.open.Add(-1)
			go e.forget(connection) // The caller may hold the entry's lock.
		})
		priority = max(priority, queue.Resumed)
	} else {
		p.failedDials.Inc()
		klog.FromContext(ctx).V(2).Info("Cannot connect", "cause", err)
	}
	e.finishDial(epoch, connection, err)
	p.wake(key, priority)
	if err == nil {
		// Dials that ran ahead of their users would open the whole fleet at once.
		queue.Wait(ctx, func(context.Context) { <-connection.unclaimed.Done() })
	}
	return queue.Done(), nil
}

func (e *entry) finishDial(epoch int, connection *Connection, err error) {
	e.Lock()
	defer e.Unlock()
	switch {
	case e.epoch != epoch:
		if connection != nil {
			connection.Retire()
		}
	case err != nil:
		e.dialling, e.failures, e.lastErr = false, e.failures+1, err
	default:
		e.connection, e.dialling, e.failures, e.lastErr = connection, false, 0, nil
	}
}

func (p *Pool) secretChanged(change kube.Change[*corev1.Secret]) {
	name, isKubeconfig := strings.CutSuffix(change.Key.Name, kubeconfigSuffix)
	updated := change.Old != nil && change.New != nil
	if !isKubeconfig || updated && bytes.Equal(kubeconfigIn(change.Old), kubeconfigIn(change.New)) {
		return
	}
	key := kube.Key{Namespace: change.Key.Namespace, Name: name}
	if e := p.lock(key); e != nil {
		e.reset()
		e.Unlock()
		p.wake(key, queue.Urgent)
	}
}

func (p *Pool) drop(key kube.Key) {
	e := p.lock(key)
	if e == nil {
		return
	}
	e.reset()
	p.mu.Lock()
	delete(p.entries, key)
	p.mu.Unlock()
	e.Unlock()
	// This event may come late, after a new Cluster of the same name has asked.
	p.wake(key, queue.Urgent)
}

func (p *Pool) wake(key kube.Key, priority queue.Priority) {
	for _, wake := range p.subscribers {
		wake(key, priority)
	}
}
