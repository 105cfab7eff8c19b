package main

import (
	"context"

	"github.com/tether/tether/hack/internal/plane"
)

var moveSteps = []step{
	createStep,
	deliverStep,
	{name: "install tether on a second management cluster", run: (*suite).addTetherSite},
	{name: "move from stock to tether", run: moveTo(1)},
	{name: "scale up under tether", run: scaleTo(2)},
	checkStep,
	{name: "move from tether to stock", run: moveTo(0)},
	{name: "scale down under stock", run: scaleTo(1)},
	checkStep,
}

func (s *suite) addTetherSite(ctx context.Context) error {
	first := s.site
	defer func() { s.site = first }()
	if err := s.addSite(ctx, initWith((*suite).tetherProvider)); err != nil {
		return err
	}
	// Only one infrastructure provider can run, since it serves the workload cluster on fixed ports.
	for _, each := range s.sites {
		if _, err := each.management.Kubectl(ctx, "", "delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations",
			"--selector=cluster.x-k8s.io/provider=infrastructure-docker"); err != nil {
			return err
		}
	}
	return nil
}

// moveTo has the infrastructure provider follow the Cluster. It builds the workload cluster anew from the moved objects.
func moveTo(siteIndex int) func(*suite, context.Context) error {
	return func(s *suite, ctx context.Context) error {
		before, err := s.awaitSettled(ctx)
		if err != nil {
			return err
		}
		target := s.sites[siteIndex]
		return s.keepingAddOnRecords(ctx, func() error {
			if err := s.clusterctl(ctx, "", "move", "--namespace="+namespace, "--to-kubeconfig="+target.management.KubeconfigFile(plane.Admin)); err != nil {
				return err
			}
			s.infrastructure.Kill()
			s.site = target
			if err := s.infrastructure.Start(ctx); err != nil {
				return err
			}
			workload, err := s.connectToWorkload(ctx)
			if err != nil {
				return err
			}
			if err := s.await(ctx, workload.finishBootstrap); err != nil {
				return err
			}
			return s.expectMachines(ctx, before)
		})
	}
}
