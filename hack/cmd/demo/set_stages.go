package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

const stagedSet = "quota"

var stagedLocation = location{corev1.SchemeGroupVersion.WithResource("configmaps"), metav1.NamespaceDefault, "quota"}

// writeQuota gives the ConfigMap one key. The real server refuses a key with a space.
func (s *stage) writeQuota(ctx context.Context, key string) error {
	manifest := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: quota}, data: {%q: '${cluster.name}'}}", key)
	return s.client.SetSource(ctx, namespace, stagedSet, map[string]string{"manifest": manifest})
}

func hasQuota(key string) workloadCheck {
	return func(ctx context.Context, w workload) error {
		var quota corev1.ConfigMap
		if err := w.read(ctx, stagedLocation, &quota); err != nil {
			return err
		}
		if quota.Data[key] != w.Name() {
			return fmt.Errorf("its quota is %v, want its own name under %q", quota.Data, key)
		}
		return nil
	}
}

func stopInDev(ctx context.Context, s *stage) error {
	const good, bad = "max-pods", "max pods"
	doing("Labelling %s with env=dev, and adding a set with tether/rollout-stages: env=dev and each cluster's name as a value", s.real.Name())
	_, err := s.client.Clusters(namespace).Update(ctx, s.real.Name(), func(cluster *clusterv1.Cluster) { cluster.Labels["env"] = "dev" })
	if err != nil {
		return err
	}
	set := lab.NewResourceSet(stagedSet, addonsv1.ClusterResourceSetStrategyReconcile, fleetLabels, stagedSet)
	set.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether", "tether/rollout-stages": "env=dev", "tether/substitute": "true"}
	if err := s.writeQuota(ctx, good); err != nil {
		return err
	}
	if _, err := s.client.ResourceSets(namespace).Create(ctx, set); err != nil {
		return err
	}
	if _, err := s.awaitStagedSet(ctx, addonsv1.ClusterResourceSetResourcesAppliedCondition, metav1.ConditionTrue); err != nil {
		return err
	}

	doing("Editing the source so that a key has a space in it")
	if err := s.writeQuota(ctx, bad); err != nil {
		return err
	}
	message, err := s.awaitStagedSet(ctx, "RollingOut", metav1.ConditionFalse)
	if err != nil {
		return err
	}
	if err := awaitEach(ctx, asWorkloads(s.simulated), hasQuota(good)); err != nil {
		return err
	}
	saw("The rollout halts in dev, and the other %d clusters never get the edit", len(s.simulated))
	quote(message)

	newcomer, err := s.simulate(ctx)
	if err != nil {
		return err
	}
	doing("Adding the Cluster %s during the halt", newcomer.Name())
	if err := s.register(ctx, newcomer); err != nil {
		return err
	}
	if err := awaitEach(ctx, []workload{newcomer}, hasQuota(good)); err != nil {
		return err
	}
	saw("It gets the last good revision")

	doing("Reverting the edit")
	if err := s.writeQuota(ctx, good); err != nil {
		return err
	}
	if _, err := s.awaitStagedSet(ctx, addonsv1.ClusterResourceSetResourcesAppliedCondition, metav1.ConditionTrue); err != nil {
		return err
	}
	saw("All %d clusters are applied again", len(s.workloads()))
	return s.removeStagedSet(ctx)
}

func (s *stage) awaitStagedSet(ctx context.Context, conditionType string, status metav1.ConditionStatus) (message string, err error) {
	err = await(ctx, func(ctx context.Context) error {
		condition, err := s.client.CheckSetCondition(ctx, namespace, stagedSet, conditionType, status)
		if err == nil {
			message = condition.Message
		}
		return err
	})
	return message, err
}

// removeStagedSet leaves the fleet with the one set that the later scenes expect.
func (s *stage) removeStagedSet(ctx context.Context) error {
	sets := s.client.ResourceSets(namespace)
	if err := sets.Delete(ctx, stagedSet, metav1.DeleteOptions{}); err != nil {
		return err
	}
	err := await(ctx, func(ctx context.Context) error {
		if _, err := sets.Get(ctx, stagedSet); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the set is not gone yet"), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.awaitSettled(ctx)
}
