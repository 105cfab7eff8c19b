package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/process"
)

// brokenEvery leaves the set of one Cluster in so many without its owner.
const brokenEvery = 10

// check measures "tether check" on a fleet with known faults.
func (b *bench) check(ctx context.Context) error {
	return b.trials(ctx, fmt.Sprint("tether check on ", b.sizes.Addons*objectsPerCluster, " objects"), b.sizes.Addons, (*rig).timeCheck, tether)
}

func (r *rig) timeCheck(ctx context.Context) error {
	progress("Creating the objects")
	if err := lab.InBulk(ctx, r.size, func(ctx context.Context, i int) error {
		return createOwnedCluster(ctx, r.client, clusterName(i), i%brokenEvery == 0)
	}); err != nil {
		return err
	}
	watch, err := r.stopwatch()
	if err != nil {
		return err
	}
	check, err := process.Start(filepath.Join(r.plane.Dir(), "check.json"), r.binary, "check", "-A", "-o", "json", "--kubeconfig", r.plane.KubeconfigFile(plane.Tether))
	if err != nil {
		return err
	}
	defer check.Kill()
	if watch.ended, err = check.AwaitEnd(ctx, workTimeout); err != nil {
		return err
	}
	return errors.Join(watch.record(audit, time.Now()), verifyFindings(check, r.size))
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
