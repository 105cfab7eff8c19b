package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/process"
	"github.com/tether/tether/hack/internal/toolchain"
)

const (
	namespace = "fleet"
	latency   = 20 * time.Millisecond
	// crdProbation is how long an API server delays each create of a new kind by 2 seconds.
	crdProbation = 5 * time.Second
)

var fleetLabels = map[string]string{"fleet": "bench"}

func clusterName(i int) string { return fmt.Sprintf("sim-%05d", i) }

// A trial is one run, on a management cluster and a fleet of its own.
type trial struct {
	tools    *toolchain.Toolchain
	binary   string
	clusters int
	hangs    bool

	// These are set by run.
	client           *lab.Client
	addons           []addon
	healthy, hanging []*fleet.Cluster
}

// A measurement is what one trial showed.
type measurement struct {
	// elapsed runs from creating the sets until the last healthy cluster has every object.
	elapsed time.Duration
	// usage and the management requests cover tether's whole life, its start included.
	usage         process.Usage
	reads, writes int
}

func (t *trial) run(ctx context.Context, dir string) (measurement, error) {
	progress("Starting etcd and kube-apiserver")
	management, err := plane.Start(ctx, t.tools, dir)
	if err != nil {
		return measurement{}, err
	}
	defer management.Stop()
	simulated, err := fleet.New()
	if err != nil {
		return measurement{}, err
	}
	defer simulated.Close()
	if err := t.prepare(ctx, management, simulated); err != nil {
		return measurement{}, err
	}

	progress("Starting tether")
	manager, err := lab.NewTether(t.binary, management).Start(ctx)
	if err != nil {
		return measurement{}, err
	}
	defer manager.Kill()
	elapsed, err := t.deliver(ctx, manager)
	if err != nil {
		return measurement{}, err
	}

	progress("Checking every cluster and binding")
	if err := t.verify(ctx, manager); err != nil {
		return measurement{}, err
	}
	// Hanging writes make for a long drain, which Ctrl-C should not have to sit out.
	defer context.AfterFunc(ctx, manager.Kill)()
	progress("Stopping tether")
	if err := manager.Stop(); err != nil {
		return measurement{}, err
	}
	m := measurement{elapsed: elapsed, usage: manager.Usage()}
	m.reads, m.writes, err = countRequests(management)
	return m, err
}

// prepare creates everything but the sets.
func (t *trial) prepare(ctx context.Context, management *plane.Plane, simulated *fleet.Fleet) (err error) {
	if err := management.InstallClusterAPI(ctx); err != nil {
		return err
	}
	installed := time.Now()
	if t.client, err = lab.NewClient(management.Config(plane.Admin)); err != nil {
		return err
	}
	if err := t.client.CreateNamespace(ctx, namespace); err != nil {
		return err
	}
	if t.addons, err = newAddons(); err != nil {
		return err
	}
	for _, a := range t.addons {
		if err := t.client.SetSource(ctx, namespace, a.name, map[string]string{"manifest": a.manifest}); err != nil {
			return err
		}
	}
	if err := t.createClusters(ctx, simulated); err != nil {
		return err
	}
	// In a small run, that delay would be most of both times, and flatter the ratio.
	return poll.Until(ctx, 2*crdProbation, func(context.Context) error {
		if time.Since(installed) < crdProbation {
			return errors.New("the CRDs are still new")
		}
		return nil
	})
}

func (t *trial) createClusters(ctx context.Context, simulated *fleet.Fleet) error {
	var specs []lab.Cluster
	for i := range t.clusters {
		cluster, err := simulated.Add(ctx, clusterName(i))
		if err != nil {
			return err
		}
		cluster.SetLatency(latency)
		if t.hangs && i%hangEvery == 0 {
			cluster.HangWrites()
			t.hanging = append(t.hanging, cluster)
		} else {
			t.healthy = append(t.healthy, cluster)
		}
		specs = append(specs, lab.Cluster{Namespace: namespace, Name: cluster.Name(), Labels: fleetLabels, Kubeconfig: cluster.Kubeconfig()})
	}
	progress("Creating %d Clusters, of which %d hang on writes", t.clusters, len(t.hanging))
	return t.client.CreateClusters(ctx, specs)
}

// deliver is the timed part.
func (t *trial) deliver(ctx context.Context, manager *lab.Manager) (time.Duration, error) {
	progress("Creating %d handed-over sets", len(t.addons))
	start := time.Now()
	for _, a := range t.addons {
		set := lab.NewResourceSet(a.name, addonsv1.ClusterResourceSetStrategyReconcile, fleetLabels, a.name)
		set.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether"}
		if _, err := t.client.ResourceSets(namespace).Create(ctx, set); err != nil {
			return 0, err
		}
	}
	end, err := t.awaitDelivery(ctx, manager)
	if err != nil {
		return 0, err
	}
	progress("All %d healthy clusters had every object after %.2f s", len(t.healthy), end.Sub(start).Seconds())
	return end.Sub(start), nil
}

func countRequests(management *plane.Plane) (reads, writes int, err error) {
	requests, err := management.Requests()
	for _, request := range requests {
		switch {
		case request.User != plane.Tether:
		case request.IsWrite():
			writes++
		default:
			reads++
		}
	}
	return reads, writes, err
}

func progress(format string, args ...any) { fmt.Printf("  "+format+"\n", args...) }
