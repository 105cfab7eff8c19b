package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manager"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// A result is what came of one object. The values are part of the JSON output.
type result string

const (
	taken     result = "taken"
	released  result = "released"
	unchanged result = "unchanged"
	refused   result = "refused"
	pending   result = "pending"
)

// An outcome is one item of the JSON output.
type outcome struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Result    result `json:"result"`
	Reason    string `json:"reason,omitempty"`
}

func outcomeFor(c worker.Object, result result, reason string) outcome {
	return outcome{Kind: c.Kind(), Namespace: c.Metadata().GetNamespace(), Name: c.Metadata().GetName(), Result: result, Reason: reason}
}

// handoverOptions are what take and release share.
type handoverOptions struct {
	connection connectionFlags
	selection  selection
	dryRun     bool
	output     *string
}

// A transfer returns the outcomes that it has, even with an error.
type transfer func(ctx context.Context, api *kube.API, selected []worker.Object) ([]outcome, error)

func (o *handoverOptions) bind(cmd *cobra.Command, act transfer) *cobra.Command {
	o.connection.addTo(cmd)
	o.selection.addTo(cmd)
	addDryRunFlag(cmd, &o.dryRun)
	o.output = addOutputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return o.run(cmd, args, act) }
	return cmd
}

func (o *handoverOptions) run(cmd *cobra.Command, args []string, act transfer) error {
	ctx := cmd.Context()
	if err := o.selection.parse(args); err != nil {
		return err
	}
	config, namespace, err := o.connection.load()
	if err != nil {
		return err
	}
	api, err := kube.NewAPI(config)
	if err != nil {
		return err
	}
	if err := manager.CheckKinds(ctx, api, worker.Kinds(o.selection.kinds)); err != nil {
		return err
	}
	selected, err := o.selection.resolve(ctx, api, namespace)
	if err != nil {
		return err
	}
	if len(selected) == 0 {
		cmd.PrintErrln("No objects are selected. Use -n or -A to look in other namespaces.")
	}

	outcomes, actErr := act(ctx, api, selected)
	switch err := o.print(cmd.OutOrStdout(), outcomes); {
	case actErr != nil:
		return actErr
	case err != nil:
		return err
	case slices.ContainsFunc(outcomes, func(o outcome) bool { return o.Result == refused || o.Result == pending }):
		return errFindings
	}
	return nil
}

func (o *handoverOptions) print(to io.Writer, outcomes []outcome) error {
	if *o.output == "json" {
		return printJSON(to, struct {
			DryRun bool      `json:"dryRun"`
			Items  []outcome `json:"items"`
		}{o.dryRun, append([]outcome{}, outcomes...)})
	}
	var text strings.Builder
	for _, item := range outcomes {
		fmt.Fprintf(&text, "%s %s/%s %s", strings.ToLower(item.Kind), item.Namespace, item.Name, item.Result)
		if o.dryRun {
			text.WriteString(" (dry run)")
		}
		if item.Reason != "" {
			text.WriteString(": " + printable(item.Reason))
		}
		text.WriteString("\n")
	}
	_, err := io.WriteString(to, text.String())
	return err
}

// apply has decide judge an object and edit it. decide sees the server's newer
// state if the write conflicts, so an object that was paused meanwhile is safe.
func (o *handoverOptions) apply(ctx context.Context, c worker.Object, decide func(obj metav1.Object) (result, string)) (outcome, error) {
	var out outcome
	exists, err := c.Edit(ctx, func(obj metav1.Object) {
		if o.dryRun {
			obj = &metav1.ObjectMeta{Annotations: maps.Clone(obj.GetAnnotations())}
		}
		result, reason := decide(obj)
		out = outcomeFor(c, result, reason)
	})
	if !exists {
		out = outcomeFor(c, unchanged, "it has been deleted")
	}
	return out, err
}

// whyUntouchable is empty unless someone else's pause or a move holds obj.
func whyUntouchable(obj metav1.Object) string {
	switch {
	case handover.IsMoving(obj):
		return "clusterctl move is about to delete it"
	case handover.IsHeld(obj):
		return fmt.Sprintf("someone has paused it (%s is %q)", clusterv1.PausedAnnotation, obj.GetAnnotations()[clusterv1.PausedAnnotation])
	}
	return ""
}
