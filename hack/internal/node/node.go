// Package node stands in for the parts of a management cluster that need containers: the kubelet
// with the Deployment controller, kube-proxy and cert-manager. With it the real clusterctl can
// install and upgrade a core provider on a plane.
//
// Each Pod is a process, started with its Deployment's own arguments and its ServiceAccount's token.
package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/tether/tether/hack/internal/certs"
	"github.com/tether/tether/hack/internal/netns"
	"github.com/tether/tether/hack/internal/plane"
)

const syncInterval = 500 * time.Millisecond

// An Image is the one program in a container image.
type Image struct {
	// Entrypoint is the program's path in the image, and Binary its path on this machine.
	Entrypoint, Binary string
	// LeaseNamespaceFlag is for a program that would read its namespace from the Pod's token mount.
	LeaseNamespaceFlag string
}

// ServiceRange is an argument for the API server. It gives Services addresses on loopback,
// where a Node can listen for them. Planes that run at once need different numbers.
func ServiceRange(number byte) string {
	return fmt.Sprintf("--service-cluster-ip-range=127.96.%d.0/24", number)
}

// A Node runs every Deployment of a plane.
type Node struct {
	plane      *plane.Plane
	images     map[string]Image
	kube       kubernetes.Interface
	metadata   metadata.Interface
	extensions apiextensions.ApiextensionsV1Interface
	stop       func()

	// Only the goroutine that syncs uses these.
	listeners map[types.UID]net.Listener
	issued    map[string]certs.Serving
	injected  map[string]string
	started   int

	mu   sync.Mutex
	pods map[types.UID][]*pod
	err  error
}

// Start installs the CRDs of cert-manager, and runs until Stop. The caller must be confined by netns, where it may use port 443.
func Start(ctx context.Context, p *plane.Plane, images map[string]Image) (*Node, error) {
	config := p.Config(plane.Admin)
	n := &Node{
		plane: p, images: images,
		kube: kubernetes.NewForConfigOrDie(config), metadata: metadata.NewForConfigOrDie(config), extensions: apiextensions.NewForConfigOrDie(config),
		listeners: map[types.UID]net.Listener{}, issued: map[string]certs.Serving{}, injected: map[string]string{}, pods: map[types.UID][]*pod{},
	}
	if err := errors.Join(netns.CheckIsolated(), p.InstallCRDs(ctx, certManagerCRD("Issuer"), certManagerCRD("Certificate"))); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { n.run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
	}
	return n, nil
}

func (n *Node) run(ctx context.Context) {
	for ctx.Err() == nil {
		for _, step := range []func(context.Context) error{n.issueCertificates, n.injectCAs, n.syncDeployments, n.syncServices} {
			// clusterctl creates and deletes objects in any order, so these mend themselves.
			if err := step(ctx); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && ctx.Err() == nil {
				n.mu.Lock()
				n.err = err
				n.mu.Unlock()
				return
			}
		}
		time.Sleep(syncInterval)
	}
}

// Err is set once the Node has given up, as on a Pod that cannot start.
func (n *Node) Err() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.err
}

// Stop ends every Pod.
func (n *Node) Stop() {
	n.stop()
	for _, listener := range n.listeners {
		listener.Close()
	}
	for _, pods := range n.pods {
		for _, p := range pods {
			p.Kill()
		}
	}
}
