package e2e

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/proxy"
	"github.com/tether/tether/hack/internal/toolchain"
)

// A releasedTether is tether as it was at a released commit.
type releasedTether struct {
	commit         toolchain.Commit
	source, binary string
}

func findRelease(t *testing.T, commit toolchain.Commit) releasedTether {
	t.Helper()
	source, err := tools.SourceAt(t.Context(), commit)
	if err != nil {
		t.Fatal(err)
	}
	binary, err := tools.TetherAt(t.Context(), commit)
	if err != nil {
		t.Fatal(err)
	}
	return releasedTether{commit: commit, source: source, binary: binary}
}

// newServerLike returns a management cluster for one test alone. It is like a
// shared one, but has the release's deploy/ in place of today's.
func (r releasedTether) newServerLike(t *testing.T, shared *server) *server {
	s := &server{
		name:         shared.name + "-" + r.commit.Short(),
		checkout:     r.source,
		startPlane:   shared.startPlane,
		startManager: shared.startManager,
	}
	t.Cleanup(s.shutDown)
	return s
}

// A recordedReplica is a "tether run" whose requests to the management cluster are recorded.
type recordedReplica struct {
	*lab.Manager

	mu       sync.Mutex
	requests []timedRequest
}

type timedRequest struct {
	proxy.Request
	arrived time.Time
}

// startRecorded runs a binary as the ServiceAccount of deploy/. Unlike start, it adds no --namespace.
func (w *world) startRecorded(binary string, args ...string) *recordedReplica {
	w.Helper()
	replica := &recordedReplica{}
	link, err := proxy.Start(w.Config(plane.Deployed))
	w.must(err)
	w.Cleanup(link.Close)
	link.SetRule(func(r proxy.Request) proxy.Fault {
		replica.mu.Lock()
		defer replica.mu.Unlock()
		replica.requests = append(replica.requests, timedRequest{Request: r, arrived: time.Now()})
		return proxy.Fault{}
	})
	w.tether.Binary = binary
	w.tether.RunKubeconfig = w.writeFile(link.Kubeconfig(w.Config(plane.Deployed).BearerToken))
	w.startExactly(args...)
	replica.Manager = w.manager
	return replica
}

func (r *recordedReplica) requestsWhere(keep func(proxy.Request) bool) []timedRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.requests), func(request timedRequest) bool { return !keep(request.Request) })
}

func (r *recordedReplica) writes() []timedRequest { return r.requestsWhere(proxy.Request.IsWrite) }

// leaseRequests returns the replica's attempts to take or renew its own Lease.
func (r *recordedReplica) leaseRequests() []timedRequest {
	return r.requestsWhere(func(request proxy.Request) bool {
		return strings.HasSuffix(path.Dir(request.Path), "/namespaces/"+plane.TetherNamespace+"/leases")
	})
}

// expectStandby checks that a replica competes for the leader's Lease, and neither leads nor writes.
func (w *world) expectStandby(standby, leader *recordedReplica) {
	w.Helper()
	// The second attempt shows that the first is over.
	w.eventually(func() error {
		if len(standby.leaseRequests()) < 2 {
			return errors.New("the standby has not tried twice to get a Lease")
		}
		return nil
	})
	if got, want := standby.leaseRequests()[0].Path, leader.leaseRequests()[0].Path; got != want {
		w.Fatalf("there are two leaders: one uses the Lease %s, and the other %s", path.Base(want), path.Base(got))
	}
	for replica, want := range map[*recordedReplica]float64{leader: 1, standby: 0} {
		got, err := replica.Metric(w.ctx, "tether_leader")
		w.must(err)
		if got != want {
			w.Fatalf("tether_leader is %g, want %g: see %s", got, want, replica.LogPath())
		}
	}
	if writes := standby.writes(); len(writes) > 0 {
		w.Fatalf("the standby wrote %v", writes)
	}
}

// checkTookTurns fails if the second replica wrote before the first had sent its last write.
func checkTookTurns(first, second *recordedReplica) error {
	before, after := first.writes(), second.writes()
	if len(before) == 0 || len(after) == 0 {
		return fmt.Errorf("the replicas sent %d and %d writes, and both should have worked", len(before), len(after))
	}
	if last := before[len(before)-1]; after[0].arrived.Before(last.arrived) {
		return fmt.Errorf("the new replica sent %v before the old one sent %v", after[0], last)
	}
	return nil
}

func (r timedRequest) String() string { return r.Method + " " + r.Path }
