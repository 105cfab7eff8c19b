package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/process"
)

const (
	namespace = "fleet"
	latency   = 20 * time.Millisecond
	// crdProbation is how long an API server delays each create of a new kind by 2 seconds.
	crdProbation = 5 * time.Second
)

var fleetLabels = map[string]string{"fleet": "bench"}

func clusterName(i int) string { return fmt.Sprintf("sim-%05d", i) }

// A rig is one contender, with a management cluster and a fleet of its own.
type rig struct {
	*bench
	contender contender
	plane     *plane.Plane
	installed time.Time
	client    *lab.Client
	fleet     *fleet.Fleet
	clusters  []*fleet.Cluster
	// size is the fleet's, before any cluster joined.
	size int

	processes []*process.Process
	// manager is nil unless tether runs.
	manager *lab.Manager
}

// trials runs work for each of the contenders that were chosen.
func (b *bench) trials(ctx context.Context, title string, clusters int, work func(*rig, context.Context) error, contenders ...contender) error {
	for _, c := range b.chosen(contenders...) {
		fmt.Printf("\n%s, %d clusters: %s\n", title, clusters, c.name)
		if err := (&rig{bench: b, contender: c, size: clusters}).run(ctx, work); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}

func (r *rig) run(ctx context.Context, work func(*rig, context.Context) error) (err error) {
	r.rigs++
	if r.plane, err = plane.Start(ctx, r.tools, filepath.Join(r.dir, fmt.Sprint(r.rigs, "-", r.contender.name))); err != nil {
		return err
	}
	defer r.plane.Stop()
	if err := r.plane.InstallClusterAPI(ctx); err != nil {
		return err
	}
	r.installed = time.Now()
	if r.client, err = lab.NewClient(r.plane.Config(plane.Admin)); err != nil {
		return err
	}
	if r.fleet, err = fleet.New(); err != nil {
		return err
	}
	defer r.fleet.Close()
	if err := r.client.CreateNamespace(ctx, namespace); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.killTether()
	if err := work(r, ctx); err != nil {
		return err
	}
	// The logs of a large run take gigabytes.
	return os.RemoveAll(r.plane.Dir())
}

// addClusters adds to the fleet and to the management cluster.
func (r *rig) addClusters(ctx context.Context, count int) ([]*fleet.Cluster, error) {
	var specs []lab.Cluster
	first := len(r.clusters)
	for range count {
		cluster, err := r.fleet.Add(ctx, clusterName(len(r.clusters)))
		if err != nil {
			return nil, err
		}
		cluster.SetLatency(latency)
		r.clusters = append(r.clusters, cluster)
		specs = append(specs, lab.Cluster{
			Namespace: namespace, Name: cluster.Name(), Labels: fleetLabels, Kubeconfig: cluster.Kubeconfig(), NoProviders: !r.contender.withStock,
		})
	}
	return slices.Clip(r.clusters[first:]), r.client.CreateClusters(ctx, specs)
}

// start returns when the contender is idle. Stock has connected to every cluster by then, off the clock.
func (r *rig) start(ctx context.Context) error {
	if r.contender.start != nil {
		if err := r.contender.start(ctx, r); err != nil {
			return err
		}
	}
	if r.contender.withStock || r.manager == nil && r.contender.start != nil {
		if _, err := r.awaitClusters(ctx, workTimeout, "connected", r.clusters, func(cluster *fleet.Cluster) (time.Time, bool) {
			return time.Time{}, cluster.RequestCount() > 0
		}); err != nil {
			return err
		}
	}
	if err := r.awaitQuiet(ctx); err != nil {
		return err
	}
	return poll.Until(ctx, 2*crdProbation, func(context.Context) error {
		if time.Since(r.installed) < crdProbation {
			return errors.New("the CRDs are still new")
		}
		return nil
	})
}

func (r *rig) startTether(ctx context.Context, args ...string) (err error) {
	if r.manager, err = lab.NewTether(r.binary, r.plane).Start(ctx, args...); err == nil {
		r.processes = append(r.processes, r.manager.Process)
	}
	return err
}

func (r *rig) killTether() {
	if r.manager != nil {
		r.manager.Kill()
		r.processes = slices.DeleteFunc(r.processes, (*process.Process).Exited)
	}
}

// place puts a new object in the fleet's namespace, and in tether's hands if it is to be.
func (r *rig) place(obj metav1.Object) {
	obj.SetNamespace(namespace)
	if r.contender.handedOver {
		obj.SetAnnotations(map[string]string{clusterv1.PausedAnnotation: "tether"})
	}
}
