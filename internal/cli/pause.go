package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manager"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

func newPauseCommand(p program) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause [KIND [NAME...]]",
		Short: "Stop tether's work on objects without giving them back to stock",
		Long: `Stop tether's work on objects without giving them back to stock.

This sets the annotation tether/paused to "true", and waits until the running
tether confirms that its work in flight has ended. If no confirmation comes in
time, the result is "pending" and the annotation stays. 'tether resume' removes it.

Do not pause a handed-over object with cluster.x-k8s.io/paused. That overwrites
the hand-over, and removing it gives the object to stock.`,
		Example: `  tether pause clusterresourceset calico -n fleet
  tether pause --cluster prod-1 -n fleet`,
	}
	timeout := cmd.Flags().Duration("timeout", defaultConfirmationTimeout, "how long to wait for the running tether to confirm the pause")
	runOnSelection(cmd, p, func(ctx context.Context, b *batch) error { return pause(ctx, b, *timeout) })
	return cmd
}

func pause(ctx context.Context, b *batch, timeout time.Duration) error {
	// A script must not take a mistyped namespace or selector for a paused fleet.
	if len(b.objects) == 0 {
		return errors.New("nothing was paused, because no object is selected")
	}
	stockLease := findStockLease(ctx, b)
	for _, object := range b.objects {
		err := b.apply(ctx, object, func(obj worker.Metadata) decision { return decidePause(obj, stockLease, b.dryRun) })
		if err != nil {
			return err
		}
	}
	if b.dryRun {
		return nil
	}
	return b.await(ctx, confirmation{
		timeout:   timeout,
		hint:      fmt.Sprintf("Waiting up to %s for tether to finish its work in flight and confirm the pause.", timeout),
		check:     checkPause,
		ifDeleted: objectDeleted,
	})
}

// findStockLease returns the name of the Lease that a running stock manager holds, or "".
//
// A Lease that cannot be read does not block the pause, which may be urgent. That is
// safe: tether never confirms the pause of an object that stock manages.
func findStockLease(ctx context.Context, b *batch) string {
	lease, err := manager.FindLiveStockLease(ctx, b.api)
	if lease != nil {
		return kube.KeyOf(lease).String()
	}
	notHandedOver := func(object worker.Object) bool { return !handover.IsHandedOver(object.Metadata()) }
	if err != nil && slices.ContainsFunc(b.objects, notHandedOver) {
		fmt.Fprintf(b.stderr, "Cannot tell whether a stock manager runs, which would ignore the pause of objects that are not handed over: %s\n", printable(err.Error()))
	}
	return ""
}

// decidePause takes the name of stock's Lease if it is live, and otherwise "".
func decidePause(obj worker.Metadata, stockLease string, dryRun bool) decision {
	alreadyRequested := handover.IsPausedByTether(obj) && !releaseIsRequested(obj)
	switch {
	case handover.IsPausedOrMoving(obj):
		return refusePausedOrMoving(obj)
	case !handover.IsHandedOver(obj) && stockLease != "":
		// Without a stock manager, tether may be running the object under --manage=all.
		return refuse(reasonManagedByStock, fmt.Sprintf(
			"it is not handed over, and the stock manager that holds the Lease %s would ignore %s; run 'tether take' first", stockLease, handover.TetherPausedAnnotation))
	case alreadyRequested && pauseIsConfirmed(obj):
		return decision{result: unchanged, reason: reasonAlreadyDone, message: "it is already paused"}
	case alreadyRequested:
		return pausePending(obj)
	case dryRun && !handover.IsHandedOver(obj):
		return decision{result: paused, edit: handover.Pause, message: "it is not handed over, so this takes effect only if tether runs with --manage=all"}
	case dryRun:
		return decision{result: paused, edit: handover.Pause}
	}
	request := pausePending(obj)
	request.edit = handover.Pause
	return request
}

// checkPause judges an object whose pause was requested.
func checkPause(obj worker.Metadata) decision {
	// The mode does not matter here. Only a tether that manages the object confirms.
	stillRequested := handover.StateOf(handover.All, obj) == handover.PausedByTether
	switch {
	case !stillRequested:
		return refuse(reasonChangedMeanwhile, "someone has resumed, released or otherwise paused it meanwhile; check its annotations")
	case pauseIsConfirmed(obj):
		return decision{result: paused}
	}
	return pausePending(obj)
}

func pauseIsConfirmed(obj worker.Metadata) bool {
	return meta.IsStatusConditionTrue(obj.GetConditions(), handover.PausedByTetherCondition)
}

func pausePending(obj worker.Metadata) decision {
	message := "the pause is stored, but no tether has confirmed it, so work may still be in flight; check that tether is running, and repeat the command to wait again"
	if !handover.IsHandedOver(obj) {
		message = "it is not handed over, so unless tether runs with --manage=all, stock manages it and ignores the pause; run 'tether take' to make the pause take effect, or 'tether resume' to remove it"
	}
	return decision{result: pending, reason: reasonNotConfirmed, message: message}
}
