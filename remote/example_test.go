package remote_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// A worker asks for a connection, and is woken when the answer may have changed.
func Example() {
	server := httptest.NewServer(http.HandlerFunc(serveOneCluster))
	defer server.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	api, err := kube.NewAPI(&rest.Config{Host: server.URL})
	if err != nil {
		log.Panic(err)
	}
	clusters := kube.NewClusterCache(api)
	pool := remote.NewPool(api, clusters, remote.Config{AllowInsecure: true})
	worker := queue.New(queue.Config{Name: "greeter"}, func(ctx context.Context, key kube.Key) (queue.Outcome, error) {
		connection, err := pool.Acquire(ctx, clusters.Get(key))
		if errors.Is(err, remote.ErrBusy) {
			return queue.Busy(), nil
		}
		if err != nil {
			return queue.Parked(), nil // The pool wakes the key.
		}
		defer connection.Release()
		fmt.Println(key, "is", connection.Identity)
		stop()
		return queue.Done(), nil
	})
	pool.Subscribe(worker.Add)

	go api.Run(ctx)
	if err := api.WaitForCaches(ctx); err != nil {
		log.Panic(err)
	}
	go pool.Run(ctx)
	worker.Add(kube.Key{Namespace: "fleet", Name: "prod"}, queue.Urgent)
	worker.Run(ctx)
	// Output: fleet/prod is 5f0c2a
}

// A worker finds a Node in the cache that it shares with all other workers.
func ExampleNodeCache() {
	server := httptest.NewServer(http.HandlerFunc(serveOneCluster))
	defer server.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	api, err := kube.NewAPI(&rest.Config{Host: server.URL})
	if err != nil {
		log.Panic(err)
	}
	clusters := kube.NewClusterCache(api)
	pool := remote.NewPool(api, clusters, remote.Config{AllowInsecure: true})
	worker := queue.New(queue.Config{Name: "machine"}, func(ctx context.Context, key kube.Key) (queue.Outcome, error) {
		nodes, err := pool.Nodes().View(ctx, clusters.Get(key), "Machine/worker")
		if err != nil {
			return queue.Parked(), nil //nolint:nilerr // The Nodes are not known yet, and the cache will wake the key.
		}
		for _, node := range nodes.ByProviderID("aws:///i-0a1b") {
			fmt.Println("the instance is the Node", node.Name)
		}
		stop()
		return queue.Done(), nil
	})
	pool.Nodes().Subscribe(func(change remote.NodeChange) { worker.Add(change.Cluster, queue.Bulk) })

	go api.Run(ctx)
	if err := api.WaitForCaches(ctx); err != nil {
		log.Panic(err)
	}
	go pool.Run(ctx)
	worker.Add(kube.Key{Namespace: "fleet", Name: "prod"}, queue.Urgent)
	worker.Run(ctx)
	// Output: the instance is the Node worker-1
}
