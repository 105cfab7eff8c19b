package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/worker"
)

func newResumeCommand(p program) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resume [KIND [NAME...]]",
		Aliases: []string{"unpause"},
		Short:   "Continue tether's work on objects that 'tether pause' stopped",
		Long: `Continue tether's work on objects that 'tether pause' stopped.

This removes the annotation tether/paused. tether continues where it stopped, so
a rollout that was halted stays halted.`,
		Example: `  tether resume clusterresourceset calico -n fleet
  tether resume --all -A --dry-run`,
	}
	runOnSelection(cmd, p, resume)
	return cmd
}

func resume(ctx context.Context, b *batch) error {
	for _, object := range b.objects {
		if err := b.apply(ctx, object, decideResume); err != nil {
			return err
		}
	}
	return nil
}

func decideResume(obj worker.Metadata) decision {
	if handover.IsMoving(obj) {
		return refusePausedOrMoving(obj)
	}
	if !handover.IsPausedByTether(obj) {
		if handover.IsPausedOrMoving(obj) {
			return decision{result: unchanged, reason: reasonClusterAPIPause, message: describeClusterAPIPause(obj) + ", which 'tether resume' does not undo"}
		}
		return decision{result: unchanged, reason: reasonAlreadyDone, message: "it is not paused"}
	}

	// Say everything that keeps tether from simply continuing. The last gives the reason.
	d := decision{result: resumed, edit: handover.Resume}
	var notes []string
	if handover.IsPausedOrMoving(obj) {
		d.reason = reasonClusterAPIPause
		notes = append(notes, "it is still not reconciled, because "+describeClusterAPIPause(obj))
	}
	if releaseIsRequested(obj) {
		d.reason = reasonReleasePending
		notes = append(notes, "a release was requested earlier, so it now goes back to stock")
	}
	if manager := handover.DeclaredBy(obj, handover.TetherPausedAnnotation); manager != "" {
		d.reason = reasonDeclared
		notes = append(notes, fmt.Sprintf("%q declares the annotation %s and will put it back, so remove it from the manifest too", manager, handover.TetherPausedAnnotation))
	}
	d.message = strings.Join(notes, "; ")
	return d
}
