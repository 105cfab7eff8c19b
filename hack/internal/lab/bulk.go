package lab

import (
	"context"
	"fmt"
	"sync"
)

const bulkConcurrency = 16

// CreateClusters is CreateCluster for a fleet. It stops at the first error.
func (c *Client) CreateClusters(ctx context.Context, specs []Cluster) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var creating sync.WaitGroup
	slots := make(chan struct{}, bulkConcurrency)
	for _, spec := range specs {
		if ctx.Err() != nil {
			break
		}
		slots <- struct{}{}
		creating.Go(func() {
			defer func() { <-slots }()
			if _, err := c.CreateCluster(ctx, spec); err != nil {
				fail(fmt.Errorf("creating Cluster %s: %w", spec.Name, err))
			}
		})
	}
	creating.Wait()
	return context.Cause(ctx)
}
