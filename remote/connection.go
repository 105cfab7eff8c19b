package remote

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
)

// A Connection leads to one workload cluster that is ready for add-ons. Several
// users may hold it at once; each calls Release when done.
type Connection struct {
	// Client sends requests to any path, each with a 15-second limit. A reply with
	// Retry-After is returned at once as an error: see the package's section on failures.
	Client    rest.Interface
	Discovery *kube.Discovery
	// Identity is the UID of kube-system, which lasts as long as the cluster. It is
	// empty if it is unknown: kube-system has no UID, does not exist or may not be read.
	// An unknown identity says nothing about whether the cluster was rebuilt.
	Identity types.UID

	client *client
	// ctx ends when the Connection is retired, or its client is.
	ctx    context.Context
	cancel context.CancelFunc
}

func newConnection(client *client, identity types.UID) *Connection {
	ctx, cancel := context.WithCancel(client.untilRetired)
	return &Connection{
		Client:    client.rest,
		Discovery: kube.NewDiscovery(client.rest),
		Identity:  identity,
		client:    client,
		ctx:       ctx,
		cancel:    cancel,
	}
}

// Release ends one user's hold.
func (c *Connection) Release() { c.client.release() }

// Retire makes the next Acquire dial again. Call it on an error that is [Broken].
// The cluster's Node watch carries on, unless that dial gets no answer either.
func (c *Connection) Retire() {
	if !c.Retired() {
		c.client.retireUnlessNodeWatchHoldsIt()
		c.cancel()
	}
}

// Verify retires the connection unless the same cluster still answers on it. If the
// identity is unknown, any cluster that is ready and tells none counts as the same.
func (c *Connection) Verify(ctx context.Context) {
	identity, err := checkReady(ctx, c.Client)
	if err != nil || identity != c.Identity {
		c.Retire()
	}
}

// Retired reports whether the connection must no longer be used, as after a
// change of kubeconfig or a call of Retire. The caller should then send no more, and acquire a new one.
func (c *Connection) Retired() bool { return c.ctx.Err() != nil }
