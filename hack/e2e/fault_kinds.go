package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/proxy"
)

func allTroubles(writes int) []trouble {
	troubles := []trouble{restartAPIServer(), killLeader(), freezeLeader(), expireWatches(), takeClustersAway(), rotateCredentials(), hangOnce(), everything()}
	for _, code := range injectedCodes {
		troubles = append(troubles, inject(code))
	}
	for _, resource := range watchedResources {
		troubles = append(troubles, delayWatch(resource))
	}
	for offset := range lossPeriod {
		troubles = append(troubles, loseReplies(offset))
	}
	for write := 1; write <= writes; write++ {
		troubles = append(troubles, killAfter(write))
	}
	return troubles
}

var (
	injectedCodes    = []int{http.StatusConflict, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusGatewayTimeout}
	watchedResources = []string{
		"clusters", "clusterresourcesets", "clusterresourcesetbindings", "configmaps", "secrets",
		"machinedeployments", "machinesets", "machines", "machinepools", "labmachinepools", "nodes",
	}
)

// kill ends the tether that is at work before it has the reply to a write that took effect.
func (l *lifecycle) kill() proxy.Fault {
	return proxy.Fault{After: func() {
		if writer := l.writer.Load(); writer != nil {
			writer.Kill()
		}
	}}
}

func killAfter(nth int) trouble {
	return trouble{name: fmt.Sprint("kill after write ", nth), request: func(l *lifecycle, _ proxy.Request, write int) proxy.Fault {
		if write == nth {
			return l.kill()
		}
		return proxy.Fault{}
	}}
}

// lossPeriod is how many lifecycles it takes to lose the reply to a write of every number.
const lossPeriod = 7

func loseReplies(offset int) trouble {
	return trouble{name: fmt.Sprint("lose replies, at offset ", offset), request: func(_ *lifecycle, _ proxy.Request, write int) proxy.Fault {
		return proxy.Fault{LoseReply: write > 0 && write%lossPeriod == offset}
	}}
}

// inject spares reviews, or tether would rarely get through its start.
func inject(code int) trouble {
	return trouble{name: fmt.Sprint("inject ", code), request: func(l *lifecycle, r proxy.Request, write int) proxy.Fault {
		if (write > 0 || code != http.StatusConflict && r.Method == http.MethodGet) && l.roll(10) == 0 {
			return proxy.Fault{Code: code}
		}
		return proxy.Fault{}
	}}
}

// hangOnce answers one write to each server only after tether has given up on it.
func hangOnce() trouble {
	var management, workload atomic.Bool
	return trouble{name: "time out", request: func(l *lifecycle, r proxy.Request, write int) proxy.Fault {
		if write > 0 && *l.stage.Load() == editStage && (r.Concerns("machinesets") && !management.Swap(true) || r.Concerns("nodes") && !workload.Swap(true)) {
			return proxy.Fault{After: func() { time.Sleep(31 * time.Second) }}
		}
		return proxy.Fault{}
	}}
}

func delayWatch(resource string) trouble {
	watched := func(l *lifecycle, r proxy.Request, _ int) proxy.Fault {
		if r.Watch && r.Concerns(resource) {
			l.struck.Add(1)
		}
		return proxy.Fault{}
	}
	return trouble{name: "delay the watch of " + resource, request: watched, always: func(l *lifecycle) {
		var releases []func()
		l.eachLink(func(link *proxy.Proxy) { releases = append(releases, link.HoldWatch(resource)) })
		l.last(2 * time.Second)
		for _, release := range releases {
			release()
		}
		l.last(200 * time.Millisecond)
	}}
}

// expireWatches leaves time between, since client-go waits ever longer to list again.
func expireWatches() trouble {
	return trouble{name: "end watches with 410", during: func(l *lifecycle) {
		l.eachLink(func(link *proxy.Proxy) { l.struck.Add(int32(link.Expired())) })
		l.last(time.Second)
		l.eachLink((*proxy.Proxy).ExpireWatches)
	}}
}

func restartAPIServer() trouble {
	return trouble{name: "restart the management API server", alone: true, during: func(l *lifecycle) {
		l.restarted.Store(true)
		l.must(l.RestartAPIServer(l.ctx))
		l.struck.Add(1)
	}}
}

// midRollout strikes at the first write of a MachineSet after the edit.
func midRollout(name string, strike func(*lifecycle) proxy.Fault) trouble {
	var done atomic.Bool
	return trouble{name: name, elects: true, request: func(l *lifecycle, r proxy.Request, write int) proxy.Fault {
		if write > 0 && *l.stage.Load() == editStage && r.Concerns("machinesets") && !done.Swap(true) {
			return strike(l)
		}
		return proxy.Fault{}
	}}
}

func killLeader() trouble { return midRollout("kill the leader", (*lifecycle).kill) }

// freezeLeader thaws it when the other replica is in the middle of the same rollout.
func freezeLeader() trouble {
	return midRollout("pause the leader past its Lease", func(l *lifecycle) proxy.Fault {
		return proxy.Fault{After: func() {
			frozen := l.writer.Load()
			_ = frozen.Signal(syscall.SIGSTOP)
			go func() {
				for l.writer.Load() == frozen && !frozen.Exited() {
					time.Sleep(10 * time.Millisecond)
				}
				_ = frozen.Signal(syscall.SIGCONT)
			}()
		}}
	})
}

func takeClustersAway() trouble {
	var away atomic.Bool
	return trouble{
		name: "take workload clusters away",
		request: func(_ *lifecycle, r proxy.Request, _ int) proxy.Fault {
			if away.Load() && r.Token == workload.Config(plane.Tether).BearerToken {
				return proxy.Fault{Code: http.StatusServiceUnavailable}
			}
			return proxy.Fault{}
		},
		during: func(l *lifecycle) {
			away.Store(true)
			l.toWorkload.ExpireWatches()
			l.simulated.StartOutage()
			l.last(4 * time.Second)
			away.Store(false)
			l.simulated.EndOutage()
		},
	}
}

func rotateCredentials() trouble {
	// The first user's token is in use, and the two swap places at each rotation.
	users := []plane.User{plane.Tether, plane.Admin}
	return trouble{name: "rotate credentials", during: func(l *lifecycle) {
		l.revoked.Store(new(workload.Config(users[0]).BearerToken))
		slices.Reverse(users)
		l.simulated.SetTokens("token-of-" + *l.stage.Load())
		l.last(time.Second)
		l.must(l.client.SetKubeconfig(l.ctx, l.namespace, realName, l.toWorkload.Kubeconfig(workload.Config(users[0]).BearerToken)))
		l.must(l.client.SetKubeconfig(l.ctx, l.namespace, l.simulated.Name(), l.toSimulated.Kubeconfig("token-of-"+*l.stage.Load())))
	}}
}

func everything() trouble {
	return trouble{
		name: "a little of everything", during: rotateCredentials().during,
		always: func(l *lifecycle) { delayWatch(watchedResources[l.roll(len(watchedResources))]).always(l) },
		request: func(l *lifecycle, _ proxy.Request, write int) proxy.Fault {
			switch roll := l.roll(50); {
			case write == 0:
			case roll < len(injectedCodes):
				return proxy.Fault{Code: injectedCodes[roll]}
			case roll < 7:
				return proxy.Fault{LoseReply: true}
			case roll < 8:
				return l.kill()
			}
			return proxy.Fault{}
		},
	}
}
