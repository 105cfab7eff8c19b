package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

const (
	releasePoll = 100 * time.Millisecond
	// releaseHintAfter is far longer than an idle tether takes to let go.
	releaseHintAfter = 2 * time.Second
)

type releaseOptions struct {
	handoverOptions
	force, offline bool
	timeout        time.Duration
	hints          func() io.Writer
}

func newReleaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release [KIND [NAME...]]",
		Short: "Hand objects back to stock Cluster API",
		Long: `Hand objects back to stock Cluster API.

This asks the running tether to end its work on each object and remove the
hand-over annotation, so that the two managers never overlap. If no tether is
running, use --offline.`,
		Example: `  tether release clusterresourceset calico -n fleet
  tether release --all -A --offline`,
	}
	o := &releaseOptions{hints: cmd.ErrOrStderr}
	cmd.Flags().BoolVar(&o.force, "force", false, "release even what stock would mishandle")
	cmd.Flags().BoolVar(&o.offline, "offline", false, "remove the annotation directly; only safe while no tether is running")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 30*time.Second, "how long to wait for tether to let go")
	return o.bind(cmd, o.release)
}

func (o *releaseOptions) release(ctx context.Context, api *kube.API, selected []worker.Object) (outcomes []outcome, err error) {
	for _, c := range selected {
		obstacles, err := o.obstacles(ctx, c)
		if err != nil {
			return outcomes, err
		}
		out, err := o.apply(ctx, c, func(obj metav1.Object) (result, string) { return o.decide(obj, obstacles) })
		if err != nil {
			return outcomes, err
		}
		outcomes = append(outcomes, out)
	}
	if o.dryRun {
		return outcomes, nil
	}
	if err := o.await(ctx, selected, outcomes); err != nil {
		return outcomes, err
	}

	// Unchanged objects count, so that a second run finishes an interrupted one.
	var namespaces []string
	for i, out := range outcomes {
		if out.Result == released {
			if err := selected[i].ClearStatus(ctx); err != nil {
				return outcomes, err
			}
		}
		if (out.Result == released || out.Result == unchanged) && !slices.Contains(namespaces, out.Namespace) {
			namespaces = append(namespaces, out.Namespace)
		}
	}
	for _, kind := range o.selection.kinds {
		for _, namespace := range namespaces {
			if err := kind.HandOver.CleanUpAfterRelease(ctx, api, namespace); err != nil {
				return outcomes, err
			}
		}
	}
	return outcomes, nil
}

func (o *releaseOptions) obstacles(ctx context.Context, c worker.Object) ([]string, error) {
	if o.force || !handover.IsHandedOver(c.Metadata()) {
		return nil, nil
	}
	obstacles, err := c.ReleaseObstacles(ctx)
	obstacles = append(obstacles, templateObstacles(c.MachineTemplate())...)
	if declarer := handover.Declarer(c.Metadata()); declarer != "" {
		obstacles = append(obstacles, fmt.Sprintf("%q declares the hand-over annotation and would put it back, so remove it from the manifest instead", declarer))
	}
	return obstacles, err
}

// templateObstacles finds a hand-over annotation that stock would pass on.
func templateObstacles(template *clusterv1.MachineTemplateSpec) []string {
	if template == nil || template.Annotations[clusterv1.PausedAnnotation] != handover.Value {
		return nil
	}
	return []string{"spec.template has the hand-over annotation too, and stock would pause the Machines with it"}
}

func (o *releaseOptions) decide(obj metav1.Object, obstacles []string) (result, string) {
	switch why := whyUntouchable(obj); {
	case why != "":
		return refused, why
	case !handover.IsHandedOver(obj):
		return unchanged, "it is not handed over"
	case len(obstacles) > 0:
		return refused, strings.Join(obstacles, "; ") + " (--force releases it anyway)"
	case o.offline || o.dryRun:
		handover.Release(obj)
		return released, ""
	}
	handover.RequestRelease(obj, o.force)
	return pending, "tether has not let go yet, and will when it can; if no tether is running, repeat with --offline"
}

// await turns each pending outcome into its result, as tether lets go.
func (o *releaseOptions) await(ctx context.Context, selected []worker.Object, outcomes []outcome) error {
	started := time.Now()
	hint := sync.OnceFunc(func() {
		fmt.Fprintf(o.hints(), "Waiting up to %s for tether to let go. If no tether is running, use --offline.\n", o.timeout)
	})
	return wait.PollUntilContextCancel(ctx, releasePoll, true, func(ctx context.Context) (done bool, err error) {
		done = true
		for i, c := range selected {
			if outcomes[i].Result != pending {
				continue
			}
			exists, err := c.Reload(ctx)
			switch standing := handover.OnlyHandedOver.StandingOf(c.Metadata()); {
			case err != nil:
				return false, err
			case !exists || standing == handover.Stocks:
				outcomes[i] = outcomeFor(c, released, "")
			case standing == handover.Releasing:
				done = false
			default:
				outcomes[i] = outcomeFor(c, refused, "someone has paused it or taken it again meanwhile")
			}
		}
		if !done && time.Since(started) > releaseHintAfter {
			hint()
		}
		return done || time.Since(started) > o.timeout, nil
	})
}
