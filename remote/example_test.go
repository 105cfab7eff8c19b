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
		} else if err != nil {
			return queue.Parked(), nil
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
