package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/process"
	"github.com/tether/tether/hack/internal/toolchain"
)

const (
	checkSeconds, checkMiB = 15, 200
	// brokenEvery leaves the set of one Cluster in so many without its owner.
	brokenEvery = 10
)

// timeCheck measures "tether check" on a fleet with known faults.
func timeCheck(ctx context.Context, tools *toolchain.Toolchain, dir, binary string, clusters int) error {
	fmt.Printf("\ntether check on %d Clusters with %d objects\n", clusters, clusters*objectsPerCluster)
	management, err := plane.Start(ctx, tools, dir)
	if err != nil {
		return err
	}
	defer management.Stop()
	if err := management.InstallClusterAPI(ctx); err != nil {
		return err
	}
	client, err := lab.NewClient(management.Config(plane.Admin))
	if err != nil {
		return err
	}
	if err := client.CreateNamespace(ctx, namespace); err != nil {
		return err
	}
	progress("Creating the objects")
	if err := lab.InBulk(ctx, clusters, func(ctx context.Context, i int) error {
		return createOwnedCluster(ctx, client, clusterName(i), i%brokenEvery == 0)
	}); err != nil {
		return err
	}

	start := time.Now()
	check, err := process.Start(filepath.Join(dir, "check.json"), binary, "check", "-A", "-o", "json", "--kubeconfig", management.KubeconfigFile(plane.Tether))
	if err != nil {
		return err
	}
	defer check.Kill()
	if err := check.AwaitEnd(ctx, deliveryTimeout); err != nil {
		return err
	}
	seconds, mib := time.Since(start).Seconds(), float64(check.Usage().PeakRSS)/(1<<20)
	if err := verifyFindings(check, clusters); err != nil {
		return err
	}
	fmt.Printf("\nIt took %.1f s and %.0f MiB. The targets are %d s and %d MiB.\n", seconds, mib, checkSeconds, checkMiB)
	if seconds >= checkSeconds || mib >= checkMiB {
		return fmt.Errorf("%.1f s and %.0f MiB miss the target", seconds, mib)
	}
	return nil
}

func verifyFindings(check *process.Process, clusters int) error {
	type finding struct{ Kind, Name, Fault string }
	var output struct {
		Objects  int
		Findings []finding
	}
	text, err := check.Log()
	if err != nil {
		return err
	}
	var want []finding
	for i := 0; i < clusters; i += brokenEvery {
		want = append(want, finding{"MachineSet", clusterName(i), "MissingOwner"})
	}
	if json.Unmarshal([]byte(text), &output) != nil || output.Objects != clusters*objectsPerCluster || !slices.Equal(output.Findings, want) {
		return fmt.Errorf("tether check should find the %d broken sets and no more, but wrote:\n%.2000s", len(want), text)
	}
	return nil
}
