package cli

import (
	"context"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

func newTakeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "take [KIND [NAME...]]",
		Short: "Hand objects over from stock Cluster API to tether",
		Long: `Hand objects over from stock Cluster API to tether.

This sets the annotation cluster.x-k8s.io/paused to "tether". Stock then leaves
the object alone, and 'tether run' manages it. No Machine is replaced, and no
add-on is applied again.`,
		Example: `  tether take clusterresourceset calico -n fleet
  tether take machinedeployment prod-1-workers -n fleet
  tether take --cluster prod-1 -n fleet
  tether take --all -A --dry-run`,
	}
	o := &takeOptions{}
	cmd.Flags().BoolVar(&o.force, "force", false, "take even what cluster-autoscaler would then ignore")
	return o.bind(cmd, o.take)
}

type takeOptions struct {
	handoverOptions
	force bool
}

func (o *takeOptions) take(ctx context.Context, _ *kube.API, selected []worker.Object) (outcomes []outcome, err error) {
	for _, c := range selected {
		unsupported, err := c.UnsupportedReason(ctx)
		if err != nil {
			return outcomes, err
		}
		out, err := o.apply(ctx, c, func(obj metav1.Object) (result, string) { return o.decide(obj, unsupported) })
		if err != nil {
			return outcomes, err
		}
		outcomes = append(outcomes, out)
	}
	return outcomes, nil
}

func (o *takeOptions) decide(obj metav1.Object, unsupported string) (result, string) {
	switch why := whyUntouchable(obj); {
	case why != "":
		return refused, why
	case handover.OnlyHandedOver.StandingOf(obj) == handover.Managed:
		return unchanged, "it is already tether's"
	case unsupported != "":
		return refused, "tether cannot run it as stock does, since " + unsupported
	case handover.AutoscalerWarning(obj) != "" && !o.force:
		return refused, handover.AutoscalerWarning(obj) + " (--force takes it anyway)"
	}
	handover.Take(obj)
	return taken, ""
}
