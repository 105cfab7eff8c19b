package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

func TestAskingNeverWaits(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		answer := make(chan struct{})
		f.workload.override(getService, func(http.ResponseWriter, *http.Request) { <-answer })
		for range 100 {
			if _, err := f.pool.Acquire(t.Context(), f.prod); err == nil {
				t.Fatal("connected to a server that has not answered")
			}
		}

		e := f.pool.entryFor(f.prod)
		e.mu.Lock()
		_, err := f.pool.Acquire(t.Context(), f.prod)
		if !errors.Is(err, ErrBusy) {
			t.Errorf("with the entry locked, got %v", err)
		}
		// These two would deadlock if they took the lock.
		f.pool.Health(f.prod)
		_, err = f.pool.Nodes().View(t.Context(), f.prod, "pool")
		if errors.Is(err, ErrBusy) {
			t.Error("the Node cache is busy")
		}
		e.mu.Unlock()

		close(answer)
		first := f.connect(f.prod)
		second := f.connect(f.prod)
		requests := f.workload.count(getService) + f.workload.count(getNamespace)
		if first != second || requests != 2 {
			t.Errorf("users do not share one connection, which cost %d requests", requests)
		}
	})
}

func TestANewKubeconfigCancelsAHangingDial(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.override(getService, hang)
		_, _ = f.pool.Acquire(t.Context(), f.prod)
		time.Sleep(time.Second)
		f.workload.override(getService, nil)

		changed := time.Now()
		f.setToken(f.prod, "second")
		identity := f.connect(f.prod).Identity
		if identity != "second" || time.Since(changed) > 0 {
			t.Errorf("connected with the %s token after %s, want the second at once", identity, time.Since(changed))
		}
		if health := f.pool.Health(f.prod); health.LastError != nil {
			t.Errorf("the cancelled dial counts as a failure: %v", health.LastError)
		}
	})
}

func TestANewKubeconfigEndsTheBackoff(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.setSecret("prod-kubeconfig", nil)
		_, _ = f.acquireUntil(f.prod, func(error) bool { return f.pool.Health(f.prod).ConsecutiveFailures == 10 })
		changed := time.Now()
		f.setToken(f.prod, "second")
		f.connect(f.prod)
		if waited := time.Since(changed); waited > 0 {
			t.Errorf("the new kubeconfig waited %s", waited)
		}
	})
}

func TestWhatRetiresAConnection(t *testing.T) {
	for _, test := range []struct {
		name        string
		event       func(*fixture)
		wantRetired bool
	}{
		{name: "a new token", event: func(f *fixture) { f.setToken(f.prod, "second") }, wantRetired: true},
		{name: "a deleted Secret", event: func(f *fixture) { f.setSecret("prod-kubeconfig", nil) }, wantRetired: true},
		{
			name: "a Secret that lost its label",
			event: func(f *fixture) {
				secret, _ := f.getSecret(f.t.Context(), kubeconfigKey(kube.KeyOf(f.prod)))
				f.setSecret("prod-kubeconfig", &corev1.Secret{Data: secret.Data})
			},
			wantRetired: true,
		},
		{name: "a deleted Cluster", event: func(f *fixture) { f.deleteCluster(f.prod) }, wantRetired: true},
		{name: "a recreated Cluster", event: func(f *fixture) { f.connect(f.addCluster("prod")) }, wantRetired: true},
		{name: "a new version of the Secret with the same kubeconfig", event: func(f *fixture) { f.setToken(f.prod, "first") }},
		{
			name:  "the late deletion event of an earlier Cluster",
			event: func(f *fixture) { f.pool.clusterChanged(kube.Change[*clusterv1.Cluster]{Key: kube.KeyOf(f.prod)}) },
		},
		{name: "ten minutes of being held", event: func(*fixture) { time.Sleep(10 * time.Minute) }},
		{
			name: "a peer that has gone silent",
			event: func(f *fixture) {
				f.workload.override(getNamespace, hang)
				time.Sleep(time.Minute)
			},
			wantRetired: true,
		},
		{
			name: "another cluster at the same address",
			event: func(f *fixture) {
				f.workload.override(getNamespace, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"metadata":{"uid":"rebuilt"}}`) })
				time.Sleep(time.Minute)
			},
			wantRetired: true,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				connection := f.connect(f.prod)
				test.event(f)
				synctest.Wait()
				if connection.Retired() != test.wantRetired {
					t.Errorf("retired is %t", connection.Retired())
				}
			})
		})
	}
}

func TestOnlyKubeconfigsInUseAreFetchedAndEachVersionOnce(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.addCluster("unused")
		for range 3 {
			connection := f.connect(f.prod)
			f.setSecret("prod-ca", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{clusterv1.ClusterNameLabel: "prod"}}})
			connection.Retire()
			connection.Release()
		}
		if read := f.secretsRead(); !slices.Equal(read, []string{"prod-kubeconfig"}) {
			t.Errorf("three dials read %v, want the kubeconfig once", read)
		}

		f.setToken(f.prod, "second")
		if read := f.secretsRead(); len(read) != 1 {
			t.Errorf("read %v, want no read for a cluster that is not in use", read)
		}
		if identity := f.connect(f.prod).Identity; identity != "second" {
			t.Errorf("connected with the %s token", identity)
		}
	})
}

func TestAFailedReadOfTheSecretIsRetried(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.failSecretReads(context.DeadlineExceeded)
		if err := f.dialError(f.prod); !strings.Contains(err.Error(), "prod-kubeconfig") {
			t.Errorf("got %v, want it to name the Secret", err)
		}
		f.failSecretReads(nil)
		connection := f.connect(f.prod)

		f.failSecretReads(context.DeadlineExceeded)
		f.setToken(f.prod, "second")
		time.Sleep(time.Second)
		if connection.Retired() {
			t.Error("a failure of the management cluster retired the connection")
		}
		f.failSecretReads(nil)
		time.Sleep(2 * time.Second)
		if !connection.Retired() {
			t.Error("the change of kubeconfig was lost")
		}
	})
}

func TestAServiceThatAppearsIsFollowedOverTheSameConnection(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		const late = 100 * time.Second
		f.workload.override(getService, http.NotFound)
		started := time.Now()
		time.AfterFunc(late, func() { f.workload.override(getService, nil) })
		if err := f.dialError(f.prod); !errors.Is(err, ErrStarting) {
			t.Errorf("got %v, want ErrStarting", err)
		}

		f.connect(f.prod)
		if took := time.Since(started); took < late || took > late+time.Second {
			t.Errorf("connected after %s, want within a second of %s", took, late)
		}
		if sockets := f.workload.socketsOpened(); sockets != 1 {
			t.Errorf("%d sockets were opened, want 1", sockets)
		}
	})
}

func TestAnIdleConnectionClosesAndReopens(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		first := f.connect(f.prod)
		first.Release()
		time.Sleep(idleTimeout - time.Second)
		if f.openConnections() != 1 {
			t.Error("the connection closed early")
		}
		time.Sleep(time.Second)
		if f.openConnections() != 0 || f.connect(f.prod) == first {
			t.Error("the idle connection is still open")
		}
	})
}

func TestWatchesDoNotCountAgainstIdleConnections(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		const watched = maxIdleClients + 10
		for i := range watched {
			f.nodes(f.addCluster(fmt.Sprint("watched-", i)), "pool")
		}
		for i := range maxIdleClients + 10 {
			f.connect(f.addCluster(fmt.Sprint("idle-", i))).Release()
		}
		if idle := f.openConnections() - watched; idle != maxIdleClients {
			t.Errorf("%d idle connections are open, want %d", idle, maxIdleClients)
		}
	})
}

// This is the add-on worker's pattern: a queue whose syncs ask for a connection, and deliver over it.
func TestSlowHealthyDeliveriesDoNotOpenTheWholeFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clusters = 600
		f := newFixture(t)
		f.workload.override(otherRequest, func(http.ResponseWriter, *http.Request) { time.Sleep(300 * time.Millisecond) })
		var delivered atomic.Int32
		worker := queue.New(queue.Config{Concurrency: 10}, func(ctx context.Context, key kube.Key) (queue.Outcome, error) {
			connection, err := f.pool.Acquire(ctx, f.cachedCluster(key))
			if errors.Is(err, ErrBusy) {
				return queue.Busy(), nil
			}
			if err != nil {
				return queue.Parked(), nil
			}
			defer connection.Release()
			queue.Wait(ctx, func(ctx context.Context) {
				for range 10 {
					connection.Client.Get().AbsPath("/object").Do(ctx)
				}
			})
			delivered.Add(1)
			return queue.Done(), nil
		})
		f.pool.Subscribe(worker.Add)
		for i := range clusters {
			worker.Add(kube.KeyOf(f.addCluster(fmt.Sprint("cluster-", i))), queue.Bulk)
		}
		f.run()
		var running sync.WaitGroup
		running.Go(func() { worker.Run(t.Context()) })
		t.Cleanup(running.Wait)

		// 100 are in use, 100 wait for their turn, and 100 are idle.
		for delivered.Load() < clusters {
			time.Sleep(500 * time.Millisecond)
			if open := f.openConnections(); open > 300 {
				t.Fatalf("%d connections are open, want at most 300", open)
			}
		}
	})
}

func TestAFailedDialSaysWhyWithoutQuotingTheServer(t *testing.T) {
	const secret = "hunter2"
	for _, test := range []struct {
		name    string
		handler http.HandlerFunc
		want    string
	}{
		{name: "no Service", handler: http.NotFound, want: ErrStarting.Error()},
		{
			name:    "bad credentials",
			handler: func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret, http.StatusUnauthorized) },
			want:    "401 Unauthorized",
		},
		{
			name:    "a redirect",
			handler: func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/"+secret, http.StatusFound) },
			want:    "302 Found",
		},
		{
			name:    "no JSON",
			handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, secret) },
			want:    errBadNamespace.Error(),
		},
		{
			name:    "a huge reply",
			handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(secret, 2<<20)) },
			want:    "larger than 8 MiB",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(getService, test.handler)
				f.workload.override(getNamespace, test.handler)
				message := f.dialError(f.prod).Error()
				if !strings.Contains(message, test.want) || strings.Contains(message, secret) {
					t.Errorf("got %q, want %q", message, test.want)
				}
			})
		})
	}
}

func TestRetriesSlowDownToHalfAMinute(t *testing.T) {
	for failures, least := range map[int]time.Duration{0: 0, 1: 250 * time.Millisecond, 3: time.Second, 1000: 25 * time.Second} {
		if got := retryDelay(failures); got < least || got > least*6/5 {
			t.Errorf("after %d failures, got %s", failures, got)
		}
	}
}

func TestHealthIsRecordedAcrossRedials(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		if health := f.pool.Health(f.prod); health != (Health{}) {
			t.Errorf("before any dial, got %+v", health)
		}
		// The watch keeps the cluster in use, so that it is probed and dialled.
		f.nodes(f.prod, "pool")
		time.Sleep(idleTimeout)
		synctest.Wait()
		probed := time.Now()
		if health := f.pool.Health(f.prod); health != (Health{LastSuccess: probed}) {
			t.Errorf("after a probe at %s, got %+v", probed, health)
		}

		time.Sleep(time.Second)
		outage := time.Now()
		f.workload.setDown(true)
		time.Sleep(time.Minute)
		f.setToken(f.prod, "second")
		synctest.Wait()
		failing := f.pool.Health(f.prod)
		timesRight := failing.LastSuccess.Equal(probed) && failing.FailingSince.Equal(outage) && failing.LastFailure.Equal(time.Now())
		if !timesRight || failing.ConsecutiveFailures < 5 || !strings.Contains(fmt.Sprint(failing.LastError), "connection refused") {
			t.Errorf("a minute into an outage from %s, got %+v", outage, failing)
		}

		f.workload.setDown(false)
		f.connect(f.prod)
		want := Health{LastSuccess: time.Now(), LastFailure: failing.LastFailure, LastError: failing.LastError}
		if health := f.pool.Health(f.prod); health != want {
			t.Errorf("after the outage, got %+v, want %+v", health, want)
		}
		if health := f.pool.Health(f.addCluster("prod")); health != (Health{}) {
			t.Errorf("a new Cluster of the same name inherited %+v", health)
		}
	})
}

func TestWhichDialsCountAgainstHealth(t *testing.T) {
	for _, test := range []struct {
		name         string
		code         int
		wantFailures int
	}{
		{name: "no Service yet", code: http.StatusNotFound},
		{name: "no right to read the Service", code: http.StatusForbidden},
		{name: "bad credentials", code: http.StatusUnauthorized, wantFailures: 1},
		{name: "a load balancer with no backend", code: http.StatusBadGateway, wantFailures: 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(getService, answerCode(test.code))
				_ = f.dialError(f.prod)
				if health := f.pool.Health(f.prod); health.ConsecutiveFailures != test.wantFailures {
					t.Errorf("got %+v, want %d failures", health, test.wantFailures)
				}
			})
		})
	}
}

func TestNothingIsKeptOfDeletedClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		// Until Run, this is a replica that is not the leader.
		for i := range 1000 {
			cluster := f.addCluster(fmt.Sprint("cluster-", i))
			_, _ = f.pool.Acquire(t.Context(), cluster)
			_, _ = f.view(cluster, "pool")
			f.setToken(cluster, "second")
			f.deleteCluster(cluster)
		}
		if queued := f.gauge("tether_queue_depth"); queued > 200 {
			t.Errorf("the Pool's queues keep %d keys of 1000 deleted Clusters", queued)
		}
		expectNoEntries := func() {
			t.Helper()
			synctest.Wait()
			if entries, watches := len(f.pool.entries), len(f.pool.nodes.watches); entries+watches > 0 {
				t.Errorf("%d entries and %d watches are left", entries, watches)
			}
		}
		expectNoEntries()

		f.run()
		time.Sleep(time.Second)
		f.deleteCluster(f.prod)
		f.nodes(f.prod, "a worker that read the Cluster just before")
		time.Sleep(sweepPeriod)
		expectNoEntries()
		if open := f.openConnections(); open > 0 {
			t.Errorf("%d connections are left", open)
		}
	})
}

func TestSubscribersRunUnderNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var locks sync.Map // From each lock seen so far to its name.
		var calls atomic.Int32
		check := func() {
			calls.Add(1)
			// Another goroutine may hold a lock for an instant. One that stays held is the caller's.
			locks.Range(func(lock, name any) bool {
				if !becomesFree(lock.(tryLocker)) {
					t.Errorf("a subscriber was called under %s", name)
				}
				return true
			})
		}
		f.pool.Subscribe(func(kube.Key, queue.Priority) { check() })
		f.pool.Nodes().Subscribe(func(NodeChange) { check() })
		own := NewNodes(f.pool, func(kube.Key) { check() })
		e := f.pool.entryFor(f.prod)
		locks.Store(&f.pool.mu, "Pool.mu")
		locks.Store(&f.pool.nodes.mu, "NodeCache.mu")
		locks.Store(&own.mu, "Nodes.mu")
		locks.Store(&e.mu, "entry.mu")
		locks.Store(&e.loading, "entry.loading")
		f.run()

		var nodes *ClusterNodes
		view := func() {
			_, _ = own.View(t.Context(), f.prod, "pool")
			nodes = f.nodes(f.prod, "pool")
			locks.Store(&nodes.watch.mu, "nodeWatch.mu")
			locks.Store(&nodes.store.mu, "nodeStore.mu")
			locks.Store(&nodes.store.client.mu, "client.mu")
		}
		for _, step := range []struct {
			name string
			do   func()
		}{
			{name: "the first dial and list", do: view},
			{name: "a watch event", do: func() { f.workload.put(newNode("a", "id")) }},
			{name: "a write", do: func() { _ = nodes.Delete(t.Context(), nodes.Get("a")) }},
			{name: "a cut watch", do: func() { f.workload.setDown(false) }},
			{name: "a new kubeconfig", do: func() { f.setToken(f.prod, "second") }},
			{name: "an outage", do: func() { f.workload.setDown(true) }},
			{name: "a recreated Cluster", do: func() { _, _ = f.pool.Acquire(t.Context(), f.addCluster("prod")) }},
			{name: "a deleted Cluster", do: func() { f.deleteCluster(f.prod) }},
		} {
			calls.Store(0)
			step.do()
			time.Sleep(time.Second)
			if calls.Load() == 0 {
				t.Errorf("%s called no subscriber", step.name)
			}
		}
	})
}

type tryLocker interface {
	TryLock() bool
	Unlock()
}

func becomesFree(lock tryLocker) bool {
	for range 10 {
		if lock.TryLock() {
			lock.Unlock()
			return true
		}
		time.Sleep(time.Microsecond) // Returns only once every other goroutine has blocked.
	}
	return false
}

func TestAReplacedClusterDoesNotEndItsSuccessorsConnection(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		connection := f.connect(f.addCluster(f.prod.Name))
		defer connection.Release()
		_, acquireErr := f.pool.Acquire(t.Context(), f.prod)
		_, viewErr := f.pool.Nodes().View(t.Context(), f.prod, "stale")
		synctest.Wait()
		if acquireErr == nil || viewErr == nil || connection.Retired() {
			t.Errorf("the stale caller got %v and %v, and the connection is retired: %t", acquireErr, viewErr, connection.Retired())
		}
	})
}

func TestOnlyAMoreUrgentCallerQueuesAWantedDialAgain(t *testing.T) {
	e := &entry{}
	for i, step := range []struct {
		priority  queue.Priority
		wantQueue bool
	}{
		{priority: queue.Bulk, wantQueue: true},
		{priority: queue.Bulk},
		{priority: queue.Urgent, wantQueue: true},
		{priority: queue.Resumed},
	} {
		if _, got := e.wantDial(step.priority); got != step.wantQueue {
			t.Errorf("step %d: the dial is queued: %t, want %t", i, got, step.wantQueue)
		}
	}
}
