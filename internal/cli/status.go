package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

type statusOptions struct {
	scope  *scopeFlags
	output *string
	watch  bool
}

// statusReport is the JSON output.
type statusReport struct {
	Sets []resourceset.Progress `json:"sets"`
}

func newStatusCommand(p program) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [SET]",
		Short: "Show on which clusters ClusterResourceSets are applied, waiting or failing",
		Long: `Show on which clusters ClusterResourceSets are applied, waiting or failing.

With the name of a ClusterResourceSet, this lists each of its clusters. It reads
only the management cluster, and exits with 1 if a cluster has failed or a
ClusterResourceSet has a problem.`,
		Example: `  tether status -A
  tether status cni --watch`,
	}
	o := &statusOptions{scope: addScopeFlagsWithAllNamespaces(cmd, p), output: addOutputFlag(cmd, "table", "json")}
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "show a progress bar until everything is applied on every cluster, or a rollout halts or needs a promotion")
	cmd.RunE = o.run
	return cmd
}

// parseResourceSetName accepts NAME or KIND/NAME. It returns "" if there are no arguments.
func parseResourceSetName(args []string) (string, error) {
	if len(args) == 0 {
		return "", nil
	}
	if len(args) > 1 {
		return "", fmt.Errorf("unexpected argument %q; name one ClusterResourceSet", args[1])
	}
	kind, name, hasKind := strings.Cut(args[0], "/")
	if !hasKind {
		return args[0], nil
	}
	_, err := worker.Find([]*worker.Definition{resourceset.Definition}, kind)
	if err != nil || name == "" {
		return "", fmt.Errorf("%q is not a ClusterResourceSet; give its name, and its namespace with -n", args[0])
	}
	return name, nil
}

func (o *statusOptions) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	name, err := parseResourceSetName(args)
	if err != nil {
		return err
	}
	if name != "" && o.scope.allNamespaces {
		return errors.New("a name cannot be combined with --all-namespaces; pass -n")
	}
	api, namespace, err := o.scope.connect(ctx, resourceset.Definition.Kinds...)
	if err != nil {
		return err
	}

	read := func(ctx context.Context) ([]resourceset.Progress, error) {
		return resourceset.ProgressOf(ctx, api, kube.Key{Namespace: namespace, Name: name})
	}
	var sets []resourceset.Progress
	if o.watch {
		sets, err = watchProgress(ctx, cmd.ErrOrStderr(), read)
	} else {
		sets, err = read(ctx)
	}
	if err != nil {
		return err
	}

	switch {
	case *o.output == "json":
		err = printJSON(cmd.OutOrStdout(), statusReport{Sets: nonNil(sets)})
	case len(sets) == 0:
		cmd.PrintErrf("No ClusterResourceSets in %s.\n", describeScope(namespace))
	default:
		err = printStatus(cmd.OutOrStdout(), sets, name != "")
	}
	if err != nil {
		return err
	}

	hasFailures := slices.ContainsFunc(sets, func(set resourceset.Progress) bool { return set.Failed > 0 || len(set.Problems) > 0 })
	interrupted := ctx.Err() != nil
	if hasFailures || interrupted {
		return errFindings
	}
	return nil
}

func describeRollout(set resourceset.Progress) string {
	switch {
	case set.Paused && set.Halted:
		return "halted, paused"
	case set.Paused:
		return "paused"
	case set.Halted:
		return "halted"
	case set.NeedsPromotion:
		return fmt.Sprintf("stage %d passed, needs promotion", set.Stage)
	case set.Soaking:
		return fmt.Sprintf("stage %d passed, soaking", set.Stage)
	case set.Stage > 0:
		return fmt.Sprintf("stage %d, wave %d", set.Stage, set.Wave)
	case set.Wave > 0:
		return fmt.Sprintf("wave %d", set.Wave)
	}
	return "-"
}

// printStatus prints a row for each set and then their problems. With listClusters,
// it also prints a row for each cluster of the first set.
func printStatus(out io.Writer, sets []resourceset.Progress, listClusters bool) error {
	table := newTable(out)
	printRow(table, "NAMESPACE", "SET", "APPLIED", "WAITING", "FAILED", "ROLLOUT")
	for _, set := range sets {
		printRow(table, set.Namespace, set.Name, strconv.Itoa(set.Applied), strconv.Itoa(set.Waiting), strconv.Itoa(set.Failed), describeRollout(set))
	}

	for _, set := range sets {
		notes := slices.AppendSeq(slices.Concat(set.Problems, set.Warnings), strings.Lines(set.Rollout))
		notes = slices.AppendSeq(notes, strings.Lines(set.Uninstall))
		if len(notes) > 0 {
			printRow(table)
		}
		for _, note := range notes {
			printRow(table, set.Namespace+"/"+set.Name+": "+strings.TrimSpace(note))
		}
	}

	if listClusters && len(sets[0].Clusters) > 0 {
		printRow(table)
		printRow(table, "CLUSTER", "STATE", "AGE", "SOURCE", "CAUSE")
		// Failures come last, so that they stay on the screen after a long list.
		for _, state := range []string{resourceset.Applied, resourceset.Waiting, resourceset.Failed} {
			for _, cluster := range sets[0].Clusters {
				if cluster.State == state {
					printRow(table, cluster.Cluster, cluster.State, formatAge(cluster.Since.Time), cmp.Or(cluster.Source, "-"), cmp.Or(cluster.Cause, "-"))
				}
			}
		}
	}
	return table.Flush()
}

func formatAge(since time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(time.Since(since), 0))
}
