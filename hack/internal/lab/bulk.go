package lab

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

const bulkConcurrency = 16

// InBulk calls do for 0 to count-1, several at a time. It stops at the first error.
func InBulk(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(bulkConcurrency)
	for i := 0; i < count && running.Err() == nil; i++ {
		group.Go(func() error { return do(running, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// CreateClusters is CreateCluster for a fleet.
func (c *Client) CreateClusters(ctx context.Context, specs []Cluster) error {
	return InBulk(ctx, len(specs), func(ctx context.Context, i int) error {
		if _, err := c.CreateCluster(ctx, specs[i]); err != nil {
			return fmt.Errorf("creating Cluster %s: %w", specs[i].Name, err)
		}
		return nil
	})
}
