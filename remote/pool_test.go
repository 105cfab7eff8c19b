package remote

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const patience = time.Minute

var prod = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "prod", UID: "1"}}

// echoToken is a workload cluster whose identity is the token that it was asked with.
func echoToken(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"metadata":{"uid":%q}}`, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

// A rig is a running Pool, and the one server that it can reach.
type rig struct {
	*Pool
	t      *testing.T
	server *httptest.Server
	stored atomic.Pointer[corev1.Secret]
	woken  chan struct{}
}

func newRig(t *testing.T, handler http.HandlerFunc) *rig {
	r := &rig{t: t, server: httptest.NewTLSServer(handler), woken: make(chan struct{}, 1)}
	t.Cleanup(r.server.Close)
	r.Pool = newPool(Config{}, func(kube.Key) *corev1.Secret { return r.stored.Load() })
	r.Subscribe(func(kube.Key, queue.Priority) {
		select {
		case r.woken <- struct{}{}:
		default:
		}
	})
	r.setToken("first")
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return r
}

func (r *rig) setToken(token string) {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.server.Certificate().Raw})
	cluster := fmt.Sprintf("server: %q, certificate-authority-data: %s", r.server.URL, base64.StdEncoding.EncodeToString(authority))
	secret := &corev1.Secret{Data: map[string][]byte{"value": []byte(kubeconfigWith(cluster, "token: "+token))}}
	r.secretChanged(kube.Change[*corev1.Secret]{Key: kube.Key{Namespace: "fleet", Name: "prod-kubeconfig"}, Old: r.stored.Swap(secret), New: secret})
}

// dialled asks as a worker does, until a dial has ended.
func (r *rig) dialled(cluster *clusterv1.Cluster) (*Connection, error) {
	r.t.Helper()
	for {
		connection, err := r.Acquire(r.t.Context(), cluster)
		if errors.Is(err, ErrBusy) {
			continue
		} else if err == nil || errors.Unwrap(err) != nil {
			return connection, err
		}
		select {
		case <-r.woken:
		case <-time.After(patience):
			r.t.Fatal("the subscriber was not woken")
		}
	}
}

func (r *rig) connected(cluster *clusterv1.Cluster) *Connection {
	r.t.Helper()
	connection, err := r.dialled(cluster)
	if err != nil {
		r.t.Fatal(err)
	}
	return connection
}

func TestAskingNeverWaits(t *testing.T) {
	answer := make(chan struct{})
	var requests atomic.Int32
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		requests.Add(1)
		<-answer
		echoToken(w, request)
	})
	for range 100 {
		if _, err := r.Acquire(t.Context(), prod); err == nil {
			t.Fatal("connected to a server that has not answered")
		}
	}
	held := r.lock(kube.KeyOf(prod))
	if _, err := r.Acquire(t.Context(), prod); !errors.Is(err, ErrBusy) {
		t.Errorf("with the entry locked, got %v", err)
	}
	held.Unlock()

	close(answer)
	if first, second := r.connected(prod), r.connected(prod); first != second || requests.Load() != 2 {
		t.Errorf("users do not share one connection, which cost %d requests", requests.Load())
	}
}

func TestADialWithOutdatedCredentialsIsDiscarded(t *testing.T) {
	arrived, answer := make(chan struct{}, 4), make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		arrived <- struct{}{}
		<-answer
		echoToken(w, request)
	})
	_, _ = r.Acquire(t.Context(), prod)
	<-arrived
	r.setToken("second")
	close(answer)
	if got := r.connected(prod).Identity; got != "second" {
		t.Errorf("connected with the %s token", got)
	}
}

func TestWhatRetiresAConnection(t *testing.T) {
	recreated := prod.DeepCopy()
	recreated.UID = "2"
	for name, test := range map[string]struct {
		event   func(*rig)
		retired bool
	}{
		"a new token":            {func(r *rig) { r.setToken("second") }, true},
		"a deleted Cluster":      {func(r *rig) { r.drop(kube.KeyOf(prod)) }, true},
		"a recreated Cluster":    {func(r *rig) { r.connected(recreated) }, true},
		"the same Secret, again": {func(r *rig) { r.setToken("first") }, false},
	} {
		r := newRig(t, echoToken)
		connection := r.connected(prod)
		if test.event(r); connection.Retired() != test.retired {
			t.Errorf("%s: retired is %t", name, connection.Retired())
		}
	}
}

func TestAnIdleConnectionClosesAndReopens(t *testing.T) {
	r := newRig(t, echoToken)
	first := r.connected(prod)
	first.idleAfter = time.Millisecond
	first.Release()
	if err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return first.Retired(), nil
	}); err != nil {
		t.Fatal(err)
	}
	if r.connected(prod) == first {
		t.Error("got the closed connection again")
	}
}

func TestAHeldConnectionIsRetiredOnlyWhenItsPeerIsGone(t *testing.T) {
	var asked atomic.Int32
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { asked.Add(1); echoToken(w, r) })
	held, another := r.connected(prod), r.connected(prod)
	held.idleAfter = time.Millisecond
	another.Release()
	await := func(holds func() bool) {
		t.Helper()
		if err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, patience, true, func(context.Context) (bool, error) { return holds(), nil }); err != nil {
			t.Fatal(err)
		}
	}
	if await(func() bool { return asked.Load() > 10 }); held.Retired() {
		t.Error("it was retired while its peer answered")
	}
	r.server.Close()
	await(held.Retired)
}

func TestAFailedDialSaysWhyWithoutQuotingTheServer(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		ErrStarting.Error(): http.NotFound,
		"401 Unauthorized":  func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hunter2", http.StatusUnauthorized) },
		"302 Found":         func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/hunter2", http.StatusFound) },
		"no valid UID":      func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hunter2") },
		"larger than 8 MiB": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("hunter2", 2<<20)) },
	} {
		if _, err := newRig(t, handler).dialled(prod); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRedialsSlowDownToHalfAMinute(t *testing.T) {
	for failures, least := range map[int]time.Duration{0: 0, 1: 250 * time.Millisecond, 3: time.Second, 1000: 25 * time.Second} {
		if got := redialDelay(failures); got < least || got > least*6/5 {
			t.Errorf("after %d failures, got %s", failures, got)
		}
	}
}
