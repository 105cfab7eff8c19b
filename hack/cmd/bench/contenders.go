package main

import (
	"context"
	"slices"

	"github.com/tether/tether/hack/internal/process"
)

// A contender is what does the work in a trial.
type contender struct {
	name string
	// start is nil for the floor, which has no process of its own.
	start func(context.Context, *rig) error
	// withStock has the whole stock manager run, and handedOver gives tether the objects.
	withStock, handedOver bool
}

var (
	tether = contender{name: "tether", start: func(ctx context.Context, r *rig) error { return r.startTether(ctx, "--manage=all") }}
	floor  = contender{name: "floor"}
	peer   = contender{name: "peer", start: startPeer()}
	// unlimited is the peer with no limit on its requests or on its reconciles.
	unlimited = contender{name: "peer-unlimited", start: startPeer("--kube-api-qps=-1", "--clustercache-client-qps=-1", "--feature-gates=ReconcilerRateLimiting=false")}
	stock     = contender{name: "stock", start: startStock, withStock: true}
	both      = contender{name: "stock+tether", withStock: true, handedOver: true, start: func(ctx context.Context, r *rig) error {
		if err := startStock(ctx, r); err != nil {
			return err
		}
		return r.startTether(ctx)
	}}
)

func contenderNames() []string {
	return []string{tether.name, floor.name, peer.name, unlimited.name, stock.name, both.name}
}

// chosen drops the contenders that the flag leaves out.
func (b *bench) chosen(among ...contender) []contender {
	return slices.DeleteFunc(among, func(c contender) bool { return !slices.Contains(b.contenders, c.name) })
}

func startPeer(args ...string) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		child, err := r.plane.StartPeer(ctx, args...)
		r.processes = []*process.Process{child}
		return err
	}
}

func startStock(ctx context.Context, r *rig) error {
	manager, err := r.plane.StartStock(ctx)
	if err == nil {
		r.processes = []*process.Process{manager.Process}
	}
	return err
}
