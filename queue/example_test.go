package queue_test

import (
	"context"
	"fmt"

	"github.com/tether/tether/queue"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	clusters := queue.New(queue.Config{Name: "clusters"}, func(_ context.Context, name string) (queue.Outcome, error) {
		fmt.Println("sync", name)
		if name == "settled" {
			stop()
		}
		return queue.Done(), nil
	})
	clusters.Add("settled", queue.Bulk)
	clusters.Add("joining", queue.Urgent)
	clusters.Run(ctx)
	// Output:
	// sync joining
	// sync settled
}
