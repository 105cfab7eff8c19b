package e2e

import (
	"context"
	"flag"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/proxy"
)

// A trouble is one way to disturb a lifecycle. Each part may be nil.
type trouble struct {
	name string
	// request judges each of tether's requests. write counts from 1, and is 0 for a read.
	request func(l *lifecycle, r proxy.Request, write int) proxy.Fault
	// during is called when a stage has begun, and always over and over.
	during, always func(*lifecycle)
	// elects runs two replicas. alone keeps other tests off the planes.
	elects, alone bool
}

// A lifecycle has a proxy between each tether and each API server, and
// starts a tether again whenever it ends, as a kubelet would.
type lifecycle struct {
	*world
	trouble   trouble
	simulated *fleet.Cluster
	// These are shared with stock, which they do not disturb.
	toWorkload, toSimulated *proxy.Proxy
	// revoked is a token that the workload cluster no longer takes from tether.
	revoked atomic.Pointer[string]

	stage atomic.Pointer[string]
	// writer is the tether that last wrote to the management cluster.
	writer                      atomic.Pointer[lab.Manager]
	writes, struck, lostEntries atomic.Int32
	deleting                    atomic.Bool
	stopReplicas                func()

	poolNodes   []corev1.ObjectReference
	nodesBefore []string

	mu           sync.Mutex
	random       *rand.Rand
	toManagement []*proxy.Proxy
}

func newLifecycle(t *testing.T, trouble trouble) *lifecycle {
	name := fnv.New64a()
	name.Write([]byte(trouble.name))
	l := &lifecycle{world: newWorld(t, withRemainder).withWorkers(), trouble: trouble, random: rand.New(rand.NewPCG(*seed, name.Sum64()))}
	l.stage.Store(new(string))
	l.simulated = l.addCluster("simulated")
	direct, err := clientcmd.RESTConfigFromKubeConfig(l.simulated.Kubeconfig())
	l.must(err)
	l.toSimulated = l.newLink(direct, l.judge)
	l.must(l.client.SetKubeconfig(l.ctx, l.namespace, l.simulated.Name(), l.toSimulated.Kubeconfig(direct.BearerToken)))
	l.toWorkload = l.newLink(l.workload().Config(plane.Tether), func(r proxy.Request) proxy.Fault {
		if revoked := l.revoked.Load(); revoked != nil && *revoked == r.Token {
			l.struck.Add(1)
			return proxy.Fault{Code: http.StatusUnauthorized}
		}
		return l.judge(r)
	})
	l.must(l.client.SetKubeconfig(l.ctx, l.namespace, realName, l.toWorkload.Kubeconfig(l.workload().Config(plane.Tether).BearerToken)))
	l.startReplicas()
	return l
}

func (l *lifecycle) newLink(to *rest.Config, rule proxy.Rule) *proxy.Proxy {
	link, err := proxy.Start(to)
	l.must(err)
	l.Cleanup(link.Close)
	link.SetRule(func(r proxy.Request) proxy.Fault {
		if !strings.HasPrefix(r.UserAgent, "tether/") {
			return proxy.Fault{}
		}
		return rule(r)
	})
	return link
}

func (l *lifecycle) judge(r proxy.Request) proxy.Fault {
	write := 0
	if r.IsWrite() {
		write = int(l.writes.Add(1))
	}
	if l.trouble.request == nil {
		return proxy.Fault{}
	}
	fault := l.trouble.request(l, r, write)
	if fault.Code != 0 || fault.LoseReply || fault.Before != nil || fault.After != nil {
		l.struck.Add(1)
	}
	return fault
}

func (l *lifecycle) startReplicas() {
	w := l.world
	ctx, stop := context.WithCancel(w.ctx)
	var running sync.WaitGroup
	l.stopReplicas = func() { stop(); running.Wait() }
	l.Cleanup(l.stopReplicas)

	args, replicas := []string{"--namespace", w.namespace, "-v=2"}, 1
	if w.server == withRemainder {
		args = append(args, "--manage=all")
	}
	if l.trouble.elects {
		args, replicas = append(args, quickElection...), 2
	}
	for range replicas {
		var current atomic.Pointer[lab.Manager]
		link := l.newLink(w.Config(plane.Tether), func(r proxy.Request) proxy.Fault {
			if r.IsWrite() {
				l.writer.Store(current.Load())
			}
			return l.judge(r)
		})
		l.mu.Lock()
		l.toManagement = append(l.toManagement, link)
		l.mu.Unlock()
		tether := w.tether
		tether.RunKubeconfig = w.writeFile(link.Kubeconfig(w.Config(plane.Deployed).BearerToken))
		running.Go(func() {
			for ctx.Err() == nil {
				manager, err := tether.Launch(args...)
				if err != nil {
					w.Error(err)
					return
				}
				current.Store(manager)
				l.writer.CompareAndSwap(nil, manager)
				_, _ = manager.Wait(ctx) // However it ended, the next takes its place.
				w.dismiss(manager)
				l.writer.CompareAndSwap(manager, nil)
			}
		})
	}
	if l.trouble.always != nil {
		running.Go(func() {
			for ctx.Err() == nil {
				l.trouble.always(l)
			}
		})
	}
}

// roll returns a seeded number from 0 to below n.
func (l *lifecycle) roll(n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.random.IntN(n)
}

// last lets a disturbance go on for between a quarter of a span and all of it.
func (l *lifecycle) last(span time.Duration) {
	time.Sleep(span/4 + time.Duration(l.roll(int(span*3/4))))
}

func (l *lifecycle) eachLink(do func(*proxy.Proxy)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, link := range l.toManagement {
		do(link)
	}
	do(l.toWorkload)
}

var (
	sweep = flag.Bool("sweep", false, "run every fault, and the leak test at full size")
	seed  = flag.Uint64("seed", 1, "seed of the faults' random choices")
)
