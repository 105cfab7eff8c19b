package remote

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
)

const (
	idleTimeout   = 30 * time.Second
	claimPatience = time.Second

	kubernetesService = "/api/v1/namespaces/default/services/kubernetes"
)

// ErrStarting means that a cluster answers but has no kubernetes Service yet.
// Until it has, an add-on's Service could take that Service's address.
var ErrStarting = errors.New("the default/kubernetes Service does not exist yet")

// A Connection leads to one workload cluster. Several users may hold it at
// once; each calls Release when done.
type Connection struct {
	// Client sends requests to any path, each with a 15-second limit.
	Client    rest.Interface
	Discovery *kube.Discovery
	// Identity is the UID of kube-system, which lasts as long as the cluster.
	Identity types.UID

	writer writer
	// api has no time limit of its own, and so can watch.
	api *kube.API
	// hangUp closes the sockets.
	hangUp context.CancelFunc
	// life ends when the connection is retired.
	life   context.Context
	retire context.CancelFunc
	// unclaimed ends when the connection gets its first user.
	unclaimed context.Context
	claim     context.CancelFunc
	// crowded reports whether too many connections are open to keep an idle one.
	crowded func() bool

	mu        sync.Mutex
	users     int
	idle      *time.Timer
	idleAfter time.Duration
	onClose   func()
}

// connect opens a connection once the cluster is ready to be written to.
func connect(ctx context.Context, config *rest.Config) (_ *Connection, err error) {
	open, hangUp := context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			hangUp()
		}
	}()
	httpClient, err := newHTTPClient(open, config)
	if err != nil {
		return nil, err
	}
	raw, err := kube.NewRawClient(config, httpClient)
	if err != nil {
		return nil, refuse("server is not of the form https://HOST[:PORT]")
	}
	client := timeLimited{raw}
	identity, err := greet(ctx, client)
	if err != nil {
		return nil, err
	}
	c := &Connection{
		Client: client, Discovery: kube.NewDiscovery(client), Identity: identity,
		writer: newWriter(raw, httpClient, config.UserAgent), api: kube.NewAPIOver(config, httpClient), hangUp: hangUp,
	}
	c.unclaimed, c.claim = context.WithTimeout(open, claimPatience)
	c.life, c.retire = context.WithCancel(context.Background())
	return c, nil
}

func greet(ctx context.Context, client rest.Interface) (types.UID, error) {
	err := client.Get().AbsPath(kubernetesService).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return "", ErrStarting
	} else if err != nil {
		return "", errors.New(Explain(err))
	}

	body, err := client.Get().AbsPath("/api/v1/namespaces", metav1.NamespaceSystem).DoRaw(ctx)
	if err != nil {
		return "", errors.New("reading the kube-system Namespace: " + Explain(err))
	}
	// The UID goes into an annotation, so a server may not choose its size.
	const maxUIDLength = 64
	var namespace corev1.Namespace
	if json.Unmarshal(body, &namespace) != nil || namespace.UID == "" || len(namespace.UID) > maxUIDLength {
		return "", errors.New("the kube-system Namespace has no valid UID")
	}
	return namespace.UID, nil
}

// closeWhenIdle starts the idle clock, and calls onClose when the connection has closed.
func (c *Connection) closeWhenIdle(after time.Duration, onClose func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onClose, c.idleAfter = onClose, after
	c.idle = time.AfterFunc(after, func() {
		if c.closeUnlessHeld() {
			return
		}
		// A watch cannot tell silence from a dead peer. HTTP/2 pings could, but
		// their timer keeps a connection's buffers for long after it has closed.
		if Broken(c.Client.Get().AbsPath(kubernetesService).Do(c.life).Error()) {
			c.Retire()
		}
	})
}

func (c *Connection) closeUnlessHeld() (closed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users > 0 {
		c.idle.Reset(c.idleAfter)
		return false
	}
	c.retire()
	c.closeIfUnused()
	return true
}

// hold adds a user, unless the connection is retired.
func (c *Connection) hold() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Retired() {
		return false
	}
	c.users++
	c.claim()
	return true
}

// Release ends one user's hold.
func (c *Connection) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users == 0 && c.crowded() {
		c.retire()
	}
	if c.Retired() {
		c.closeIfUnused()
	} else {
		c.idle.Reset(c.idleAfter)
	}
}

// Retire makes the next Acquire dial afresh. Call it on an error that is [Broken].
func (c *Connection) Retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire()
	c.closeIfUnused()
}

// Verify retires the connection unless the same cluster still answers on it.
func (c *Connection) Verify(ctx context.Context) {
	if identity, err := greet(ctx, c.Client); err != nil || identity != c.Identity {
		c.Retire()
	}
}

// Retired reports whether the connection has been replaced, as it is when the
// kubeconfig changes. A user should then send no more, and acquire a new one.
func (c *Connection) Retired() bool { return c.life.Err() != nil }

func (c *Connection) closeIfUnused() {
	if c.users > 0 || c.onClose == nil {
		return
	}
	c.idle.Stop()
	c.hangUp()
	c.onClose()
	c.onClose = nil
}
