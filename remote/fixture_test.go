package remote

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// A fixture is a Pool, a fake management cluster with the Cluster prod, and one
// fake workload cluster that every kubeconfig leads to. It lives in a synctest
// bubble, where sleeping only moves a fake clock.
type fixture struct {
	t        *testing.T
	pool     *Pool
	workload *fakeCluster
	prod     *clusterv1.Cluster
	registry *prometheus.Registry
	log      ktesting.Buffer

	mu          sync.Mutex
	clusters    map[kube.Key]*clusterv1.Cluster
	secrets     map[kube.Key]*corev1.Secret
	version     int
	epoch       uint64
	secretReads []string
	secretErr   error
	// wakeUps is closed and replaced when the Pool calls its subscribers.
	wakeUps     chan struct{}
	nodeChanges []NodeChange
}

func withPool(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.run()
		test(t, f)
	})
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		t:        t,
		workload: newFakeCluster(),
		registry: prometheus.NewRegistry(),
		clusters: map[kube.Key]*clusterv1.Cluster{},
		secrets:  map[kube.Key]*corev1.Secret{},
		wakeUps:  make(chan struct{}),
	}
	server := &http.Server{Handler: f.workload}
	go func() { _ = server.Serve(f.workload) }()
	t.Cleanup(func() { _ = server.Close() })

	config := Config{AllowInsecure: true, Registry: f.registry, QueueMetrics: queue.NewMetrics(f.registry)}
	f.pool = newPool(config, management{cluster: f.cachedCluster, secretMetadata: f.cachedSecret, secretEpoch: f.secretEpoch, getSecret: f.getSecret})
	f.pool.dialSocket = f.workload.dial
	f.pool.Subscribe(f.woken)
	f.pool.Nodes().Subscribe(f.nodeChanged)
	f.prod = f.addCluster("prod")
	synctest.Wait()
	return f
}

func (f *fixture) run() {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	f.log = logger.GetSink().(ktesting.Underlier).GetBuffer()
	var running sync.WaitGroup
	running.Go(func() { f.pool.Run(klog.NewContext(f.t.Context(), logger)) })
	f.t.Cleanup(running.Wait)
}

func (f *fixture) woken(kube.Key, queue.Priority) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.wakeUps)
	f.wakeUps = make(chan struct{})
}

func (f *fixture) nextWakeUp() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wakeUps
}

func (f *fixture) nodeChanged(change NodeChange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nodeChanges = append(f.nodeChanges, change)
}

// takeNodeChanges returns the changes since it was last called.
func (f *fixture) takeNodeChanges() []NodeChange {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	changes := f.nodeChanges
	f.nodeChanges = nil
	return changes
}

func (f *fixture) cachedCluster(key kube.Key) *clusterv1.Cluster {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.clusters[key]
}

func (f *fixture) cachedSecret(key kube.Key) *metav1.PartialObjectMetadata {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.secrets[key] == nil {
		return nil
	}
	return &metav1.PartialObjectMetadata{ObjectMeta: f.secrets[key].ObjectMeta}
}

func (f *fixture) secretEpoch(string) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.epoch
}

func (f *fixture) getSecret(_ context.Context, key kube.Key) (*corev1.Secret, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secretReads = append(f.secretReads, key.Name)
	return f.secrets[key], f.secretErr
}

func (f *fixture) failSecretReads(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secretErr = err
}

func (f *fixture) secretsRead() []string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.secretReads
}

// addCluster replaces any Cluster of that name, and gives it the token "first".
func (f *fixture) addCluster(name string) *clusterv1.Cluster {
	f.mu.Lock()
	f.version++
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, UID: types.UID(strconv.Itoa(f.version))}}
	f.clusters[kube.KeyOf(cluster)] = cluster
	f.mu.Unlock()
	f.setToken(cluster, "first")
	return cluster
}

func (f *fixture) deleteCluster(cluster *clusterv1.Cluster) {
	f.mu.Lock()
	delete(f.clusters, kube.KeyOf(cluster))
	f.mu.Unlock()
	f.pool.clusterChanged(kube.Change[*clusterv1.Cluster]{Key: kube.KeyOf(cluster), Old: cluster})
}

func (f *fixture) setToken(cluster *clusterv1.Cluster, token string) {
	f.setSecret(cluster.Name+kubeconfigSuffix, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name}},
		// client-go sends credentials over plain HTTP too. The address is never dialled.
		Data: map[string][]byte{kubeconfigDataKey: []byte(kubeconfigWith("server: 'http://127.0.0.1:1'", "token: "+token))},
	})
}

// setSecret deletes the Secret if secret is nil.
func (f *fixture) setSecret(name string, secret *corev1.Secret) {
	key := kube.Key{Namespace: "fleet", Name: name}
	f.mu.Lock()
	f.version++
	if secret != nil {
		secret.ResourceVersion = strconv.Itoa(f.version)
	}
	f.secrets[key] = secret
	f.mu.Unlock()
	f.pool.secretChanged(kube.Change[*metav1.PartialObjectMetadata]{Key: key})
}

// acquireUntil asks as a worker does, at first and then at each wake-up, until it
// has a connection or giveUp is true of the cause.
func (f *fixture) acquireUntil(cluster *clusterv1.Cluster, giveUp func(cause error) bool) (*Connection, error) {
	f.t.Helper()
	deadline := time.After(time.Hour)
	for {
		wakeUp := f.nextWakeUp()
		connection, err := f.pool.Acquire(f.t.Context(), cluster)
		if errors.Is(err, ErrBusy) {
			synctest.Wait()
			continue
		}
		if err == nil || giveUp(errors.Unwrap(err)) {
			return connection, err
		}
		select {
		case <-wakeUp:
		case <-deadline:
			f.t.Fatalf("after an hour: %v", err)
		}
	}
}

func (f *fixture) connect(cluster *clusterv1.Cluster) *Connection {
	f.t.Helper()
	connection, _ := f.acquireUntil(cluster, func(error) bool { return false })
	return connection
}

// dialError requires that the dial fails.
func (f *fixture) dialError(cluster *clusterv1.Cluster) error {
	f.t.Helper()
	_, err := f.acquireUntil(cluster, func(cause error) bool { return cause != nil })
	if err == nil {
		f.t.Fatal("got a connection, want an error")
	}
	return err
}

// view asks twice: to start the watch, and when that has done all it can at once.
func (f *fixture) view(cluster *clusterv1.Cluster, user string) (*ClusterNodes, error) {
	_, _ = f.pool.Nodes().View(f.t.Context(), cluster, user)
	synctest.Wait()
	return f.pool.Nodes().View(f.t.Context(), cluster, user)
}

func (f *fixture) nodes(cluster *clusterv1.Cluster, user string) *ClusterNodes {
	f.t.Helper()
	nodes, err := f.view(cluster, user)
	if err != nil {
		f.t.Fatal(err)
	}
	return nodes
}

// gauge adds up the series of a gauge, which must exist.
func (f *fixture) gauge(name string) int {
	f.t.Helper()
	synctest.Wait()
	families, err := f.registry.Gather()
	if err != nil {
		f.t.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == name {
			sum := 0.0
			for _, series := range family.GetMetric() {
				sum += series.GetGauge().GetValue()
			}
			return int(sum)
		}
	}
	f.t.Fatalf("there is no metric %s", name)
	return 0
}

func (f *fixture) openConnections() int { return f.gauge("tether_workload_connections") }
