package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tether/tether/hack/internal/plane"
)

// An install is one way to divide Cluster API's core controllers between tether and another manager.
type install struct {
	name string
	// startCore starts the manager that serves the webhooks and runs whatever tether does not.
	startCore func(context.Context, *plane.Plane) (*plane.StockManager, error)
	// tetherArgs are for "tether run". Without them, tether does not run.
	tetherArgs []string
	// handOver puts the hand-over annotation on the ClusterResourceSet and in the Cluster's topology.
	handOver bool
	// tetherWrites are the writes that this install leaves to tether.
	tetherWrites []write
}

var installs = []install{
	{
		name:         "beside-stock",
		startCore:    startStock,
		tetherArgs:   []string{"--manage=handed-over"},
		handOver:     true,
		tetherWrites: slices.Concat(machineDeploymentWrites, resourceSetWrites),
	},
	{
		name:         "manage-all",
		startCore:    startRemainder,
		tetherArgs:   []string{"--manage=all"},
		tetherWrites: slices.Concat(machineDeploymentWrites, resourceSetWrites),
	},
	{
		// This one shows whether a failure is tether's fault, and gives stock's figures.
		name:      "stock-only",
		startCore: startStock,
	},
}

// leaderElection has long timeouts so that no manager loses its Lease on a busy machine.
var leaderElection = []string{"--leader-elect", "--leader-elect-lease-duration=2m", "--leader-elect-renew-deadline=100s"}

func startStock(ctx context.Context, management *plane.Plane) (*plane.StockManager, error) {
	return management.StartStock(ctx, leaderElection...)
}

func startRemainder(ctx context.Context, management *plane.Plane) (*plane.StockManager, error) {
	return management.StartRemainder(ctx)
}

func (i install) runsTether() bool { return len(i.tetherArgs) > 0 }

func defaultInstalls() []string {
	var names []string
	for _, install := range installs {
		if install.runsTether() {
			names = append(names, install.name)
		}
	}
	return names
}

func installNames() string {
	var names []string
	for _, install := range installs {
		names = append(names, install.name)
	}
	return strings.Join(names, ", ")
}

func findInstalls(names []string) ([]install, error) {
	if len(names) == 0 {
		return nil, errors.New("--install is empty; choose from " + installNames())
	}
	var found []install
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		index := slices.IndexFunc(installs, func(i install) bool { return i.name == name })
		if index < 0 {
			return nil, fmt.Errorf("there is no install %q; choose from %s", name, installNames())
		}
		found = append(found, installs[index])
	}
	return found, nil
}
