package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/worker"
)

type releaseOptions struct {
	force, offline bool
	timeout        time.Duration
}

func newReleaseCommand(p program) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release [KIND [NAME...]]",
		Short: "Hand objects back to stock Cluster API",
		Long: `Hand objects back to stock Cluster API.

This asks the running tether to finish its work on each object and then remove
the hand-over annotation, so that the two managers never overlap. If no tether
is running, use --offline.

To stop work on an object without giving it to stock, use 'tether pause'.`,
		Example: `  tether release clusterresourceset calico -n fleet
  tether release --all -A --offline`,
	}
	o := &releaseOptions{}
	cmd.Flags().BoolVar(&o.force, "force", false, "release an object even if it is paused with 'tether pause', or if stock would mishandle it")
	cmd.Flags().BoolVar(&o.offline, "offline", false, "remove the annotation directly; only safe while no tether is running")
	cmd.Flags().DurationVar(&o.timeout, "timeout", defaultConfirmationTimeout, "how long to wait for the running tether to hand the objects back")
	runOnSelection(cmd, p, o.release)
	return cmd
}

func (o *releaseOptions) release(ctx context.Context, b *batch) error {
	for _, object := range b.objects {
		facts := releaseFacts{force: o.force, immediate: o.offline || b.dryRun}
		if !o.force && handover.IsHandedOver(object.Metadata()) {
			obstacles, err := object.ReleaseObstacles(ctx)
			if err != nil {
				return err
			}
			facts.obstacles = slices.Concat(obstacles, annotationObstacles(object.Metadata(), object.MachineTemplate()))
		}
		// With no tether running, the command clears the status, and does so first. If it is
		// interrupted, the object is then still handed over, and a second run finishes it.
		releasesNow := o.offline && !b.dryRun && decideRelease(object.Metadata(), facts).result == released
		if releasesNow {
			if err := object.ClearStatus(ctx); err != nil {
				return err
			}
		}
		err := b.apply(ctx, object, func(obj worker.Metadata) decision { return decideRelease(obj, facts) })
		if err != nil {
			return err
		}
	}
	if b.dryRun {
		return nil
	}

	err := b.await(ctx, confirmation{
		timeout:   o.timeout,
		hint:      fmt.Sprintf("Waiting up to %s for tether to hand the objects back. If no tether is running, use --offline.", o.timeout),
		check:     checkRelease,
		ifDeleted: decision{result: released},
	})
	if err != nil {
		return err
	}
	return cleanUpAfterRelease(ctx, b)
}

// annotationObstacles finds the places from which the hand-over annotation would
// come back or spread after a release. template may be nil.
func annotationObstacles(obj metav1.Object, template *clusterv1.MachineTemplateSpec) []string {
	var obstacles []string
	if template != nil && template.Annotations[clusterv1.PausedAnnotation] == handover.Value {
		obstacles = append(obstacles, "spec.template has the hand-over annotation too, and stock would pause the Machines with it")
	}
	if manager := handover.DeclaredBy(obj, clusterv1.PausedAnnotation); manager != "" {
		obstacles = append(obstacles, fmt.Sprintf("%q declares the hand-over annotation and would put it back, so remove it from the manifest instead", manager))
	}
	return obstacles
}

type releaseFacts struct {
	force bool
	// immediate is set if the command removes the hand-over itself, and does not ask tether to.
	immediate bool
	// obstacles lists what would go wrong under stock.
	obstacles []string
}

var releasePending = decision{
	result:  pending,
	reason:  reasonNotConfirmed,
	message: "tether has not handed it back yet, and will when its work in flight has ended; if no tether is running, repeat with --offline",
}

func decideRelease(obj worker.Metadata, facts releaseFacts) decision {
	const anyway = " (--force releases it anyway)"
	switch {
	case handover.IsPausedOrMoving(obj):
		return refusePausedOrMoving(obj)
	case !handover.IsHandedOver(obj):
		return decision{result: unchanged, reason: reasonAlreadyDone, message: "it is not handed over"}
	case handover.IsPausedByTether(obj) && !facts.force:
		// The other obstacles are listed too, since --force would override them all.
		isPaused := "it is paused by the annotation " + handover.TetherPausedAnnotation + ", which stock ignores, so stock would continue the paused work; run 'tether resume' first"
		return refuse(reasonPausedByTether, strings.Join(append([]string{isPaused}, facts.obstacles...), "; ")+anyway)
	case len(facts.obstacles) > 0 && !facts.force:
		return refuse(reasonStockObstacles, strings.Join(facts.obstacles, "; ")+anyway)
	case facts.immediate:
		return decision{result: released, edit: handover.Release}
	}
	request := releasePending
	request.edit = func(obj metav1.Object) { handover.RequestRelease(obj, facts.force) }
	return request
}

// checkRelease judges an object whose release was requested.
func checkRelease(obj worker.Metadata) decision {
	switch handover.StateOf(handover.OnlyHandedOver, obj) {
	case handover.ManagedByStock:
		return decision{result: released}
	case handover.Releasing:
		return releasePending
	default:
		return refuse(reasonChangedMeanwhile, "someone has paused it or taken it again meanwhile; check with them before you repeat the release")
	}
}

// cleanUpAfterRelease removes what stock would leave stale on related objects, such as
// bindings. A running tether does the same, but after --offline there is none.
func cleanUpAfterRelease(ctx context.Context, b *batch) error {
	namespaces := sets.New[string]()
	for _, out := range b.outcomes {
		// Unchanged objects count too, so that a second run finishes an interrupted one.
		if out.decision.result == released || out.decision.result == unchanged {
			namespaces.Insert(out.object.Metadata().GetNamespace())
		}
	}
	for _, kind := range b.kinds {
		for _, namespace := range sets.List(namespaces) {
			if err := kind.HandOver.CleanUpAfterRelease(ctx, b.api, namespace); err != nil {
				return err
			}
		}
	}
	return nil
}
