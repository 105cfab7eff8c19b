package main

import (
	"context"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

func newTakeCommand() *cobra.Command {
	o := &handoverOptions{}
	return o.bind(&cobra.Command{
		Use:   "take [KIND [NAME...]]",
		Short: "Hand objects over from stock Cluster API to tether",
		Long: `Hand objects over from stock Cluster API to tether.

This sets the annotation cluster.x-k8s.io/paused to "tether". Stock then leaves
the object alone, and 'tether run' manages it. Nothing is applied again.`,
		Example: `  tether take clusterresourceset calico -n fleet
  tether take --cluster prod-1 -n fleet
  tether take --all -A --dry-run`,
	}, func(ctx context.Context, _ *kube.API, selected []candidate) (outcomes []outcome, err error) {
		for _, c := range selected {
			out, err := o.apply(ctx, c, take)
			if err != nil {
				return outcomes, err
			}
			outcomes = append(outcomes, out)
		}
		return outcomes, nil
	})
}

func take(obj metav1.Object) (result, string) {
	if why := whyUntouchable(obj); why != "" {
		return refused, why
	}
	if handover.OnlyHandedOver.StandingOf(obj) == handover.Managed {
		return unchanged, "it is already tether's"
	}
	handover.Take(obj)
	return taken, ""
}
