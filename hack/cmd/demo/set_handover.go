package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

// The names under which each program's writes reach a workload cluster.
const (
	stockFieldManager  = "manager"
	tetherFieldManager = "tether"
)

func stockDelivers(ctx context.Context, s *stage) error {
	doing("Creating the set %q, whose one source is a ConfigMap of settings", setName)
	if err := s.writeSettings(ctx, map[string]string{"version": "1", droppedField: "true"}); err != nil {
		return err
	}
	set := lab.NewResourceSet(setName, addonsv1.ClusterResourceSetStrategyReconcile, fleetLabels, settingsSource)
	if _, err := s.client.ResourceSets(namespace).Create(ctx, set); err != nil {
		return err
	}
	if err := awaitEach(ctx, s.workloads(), hasVersion("1")); err != nil {
		return err
	}
	var settings corev1.ConfigMap
	if err := s.real.read(ctx, settingsLocation, &settings); err != nil {
		return err
	}
	if err := checkWriter(&settings, stockFieldManager); err != nil {
		return err
	}
	saw("All %d clusters have the settings, and the real server names stock as the writer", len(s.workloads()))
	return s.awaitSettled(ctx)
}

func takeSet(ctx context.Context, s *stage) error {
	err := expectNoWrites(s.workloads(), func() error {
		if err := s.runTether(ctx, "take", "clusterresourceset", setName, "-n", namespace); err != nil {
			return err
		}
		if err := s.awaitCondition(ctx, clusterv1.PausedCondition, metav1.ConditionTrue); err != nil {
			return err
		}
		saw("Stock has let go: it reports Paused=True")
		return awaitEach(ctx, s.workloads(), s.isIdentified)
	})
	if err != nil {
		return err
	}
	saw("tether has visited all %d clusters, and wrote to none", len(s.workloads()))
	return nil
}

// isIdentified holds once tether has ended a pass that reached the workload cluster.
func (s *stage) isIdentified(ctx context.Context, w workload) error {
	binding, err := s.client.Bindings(namespace).Get(ctx, w.Name())
	if err != nil {
		return err
	}
	if !metav1.HasAnnotation(binding.ObjectMeta, "tether/workload-uid") {
		return errors.New("its binding does not record the workload cluster's identity")
	}
	return nil
}

func releaseSet(ctx context.Context, s *stage) error {
	served := s.workloads()
	err := expectNoWrites(served, func() error {
		if err := s.runTether(ctx, "release", "clusterresourceset", setName, "-n", namespace); err != nil {
			return err
		}
		if err := s.awaitCondition(ctx, clusterv1.PausedCondition, metav1.ConditionFalse); err != nil {
			return err
		}
		saw("Stock is back at work: it reports Paused=False")
		// Stock lists the Clusters as a pass begins. So once it has served the
		// second newcomer, the pass that served the first has covered the fleet.
		for range 2 {
			if err := stockServesNewcomer(ctx, s); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	saw("Stock has been over the other %d clusters, and wrote to none", len(served))
	return nil
}

func stockServesNewcomer(ctx context.Context, s *stage) error {
	newcomer, err := s.simulate(ctx)
	if err != nil {
		return err
	}
	if err := s.register(ctx, newcomer); err != nil {
		return err
	}
	if err := awaitEach(ctx, []workload{newcomer}, s.isRecorded, hasGreeting); err != nil {
		return err
	}
	for _, request := range newcomer.Requests() {
		if strings.HasPrefix(request.UserAgent, "tether") {
			return fmt.Errorf("tether sent %s to %s after the release", request, newcomer.Name())
		}
	}
	saw("A new cluster, %s, gets the add-ons from stock and hears nothing from tether", newcomer.Name())
	return nil
}
