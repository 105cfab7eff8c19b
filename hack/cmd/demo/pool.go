package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
)

const poolName = "pool"

func runPool(ctx context.Context, s *stage) error {
	doing("Creating a MachinePool of %d that is tether's from the start. Its provider ignores paused pools", replicas)
	for _, kind := range []provider.Kind{provider.MachinePool, provider.Config} {
		if _, err := s.client.CreateProvided(ctx, kind, namespace, poolName, provider.Spec{}); err != nil {
			return err
		}
	}
	pool := lab.NewPool(poolName, s.real.Name(), provider.MachinePool, provider.Config, replicas)
	pool.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether"}
	if _, err := s.client.Pools(namespace).Create(ctx, pool); err != nil {
		return err
	}
	if err := await(ctx, func(ctx context.Context) (err error) {
		if pool, err = s.client.Pools(namespace).Get(ctx, poolName); err != nil {
			return err
		}
		return lab.CheckRunning(pool)
	}); err != nil {
		return err
	}
	for _, ref := range pool.Status.NodeRefs {
		node, err := s.real.client.CoreV1().Nodes().Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if owner := node.Annotations[clusterv1.OwnerNameAnnotation]; owner != poolName {
			return fmt.Errorf("the Node %s names %q as its owner", node.Name, owner)
		}
	}
	saw("The pool is %s, and its %d Nodes on the real server name it as their owner", pool.Status.Phase, len(pool.Status.NodeRefs))
	return nil
}
