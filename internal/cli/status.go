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
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

type statusOptions struct {
	scope  scopeFlags
	output *string
	watch  bool
}

func newStatusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [SET]",
		Short: "Show how far ClusterResourceSets have got, and what is wrong where",
		Long: `Show how far ClusterResourceSets have got, and what is wrong where.

With a set's name, this lists each of its clusters. It reads only the management
cluster, and exits with 1 if a cluster has failed or a set has a problem.`,
		Example: `  tether status -A
  tether status cni --watch`,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := setNameIn(args)
			if err != nil {
				return err
			} else if name != "" && o.scope.allNamespaces {
				return errors.New("a set's name does not go with --all-namespaces; pass -n")
			}
			return o.run(cmd, name)
		},
	}
	o.scope.addAllNamespacesTo(cmd)
	o.output = addOutputFlag(cmd, "table", "json")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "show a progress bar until every cluster has everything, or a rollout halts")
	return cmd
}

// setNameIn takes NAME or KIND/NAME. The name is empty if there are no arguments.
func setNameIn(args []string) (string, error) {
	if len(args) == 0 {
		return "", nil
	} else if len(args) > 1 {
		return "", fmt.Errorf("unexpected argument %q; name one set", args[1])
	}
	kind, name, hasKind := strings.Cut(args[0], "/")
	if !hasKind {
		return args[0], nil
	}
	if c, _ := worker.Find(controllers, kind); c != resourceset.Definition || name == "" {
		return "", fmt.Errorf("%q is not a ClusterResourceSet; give its name, and its namespace with -n", args[0])
	}
	return name, nil
}

func (o *statusOptions) run(cmd *cobra.Command, name string) error {
	api, namespace, err := o.scope.connect(cmd.Context(), kube.Clusters.Kind, kube.ResourceSets.Kind, kube.Bindings.Kind)
	if err != nil {
		return err
	}
	read := func(ctx context.Context) ([]resourceset.Progress, error) {
		return resourceset.ProgressOf(ctx, api, kube.Key{Namespace: namespace, Name: name})
	}
	var sets []resourceset.Progress
	if o.watch {
		sets, err = watchProgress(cmd.Context(), cmd.ErrOrStderr(), read)
	} else {
		sets, err = read(cmd.Context())
	}
	switch {
	case err != nil:
		return err
	case *o.output == "json":
		err = printJSON(cmd.OutOrStdout(), struct {
			Sets []resourceset.Progress `json:"sets"`
		}{append([]resourceset.Progress{}, sets...)})
	case len(sets) == 0:
		cmd.PrintErrf("No ClusterResourceSets in %s.\n", describeScope(namespace))
	default:
		err = printProgress(cmd.OutOrStdout(), sets, name != "")
	}
	troubled := slices.ContainsFunc(sets, func(p resourceset.Progress) bool { return p.Failed > 0 || len(p.Problems) > 0 })
	if err == nil && (troubled || cmd.Context().Err() != nil) {
		return errFindings
	}
	return err
}

// watchProgress returns the last reading, also if it is interrupted.
func watchProgress(ctx context.Context, to io.Writer, read func(context.Context) ([]resourceset.Progress, error)) (sets []resourceset.Progress, err error) {
	start, end := "", "\n"
	if isTerminal(to) {
		start, end = "\r\x1b[K", ""
		defer fmt.Fprintln(to)
	}
	told := map[string]bool{}
	for shown := ""; ; {
		began := time.Now()
		latest, err := read(ctx)
		if ctx.Err() != nil && sets != nil {
			return sets, nil
		} else if err != nil {
			return nil, err
		}
		sets = latest
		var sum resourceset.Progress
		for _, p := range sets {
			for _, problem := range p.Problems {
				if problem = p.Name + ": " + printable(problem); !told[problem] {
					told[problem], shown = true, ""
					fmt.Fprintln(to, start+problem)
				}
			}
			sum.Applied, sum.Waiting, sum.Failed = sum.Applied+p.Applied, sum.Waiting+p.Waiting, sum.Failed+p.Failed
			sum.Wave, sum.Halted = max(sum.Wave, p.Wave), sum.Halted || p.Halted
		}
		line := fmt.Sprintf("%s applied, %d waiting, %d failed", bar(sum.Applied, sum.Applied+sum.Waiting+sum.Failed), sum.Waiting, sum.Failed)
		if sum.Wave > 0 {
			line += ", " + describeWave(sum)
		}
		if line != shown {
			shown = line
			fmt.Fprint(to, start, line, end)
		}
		if sum.Halted || sum.Waiting+sum.Failed+sum.Wave == 0 {
			return sets, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(time.Second, 4*time.Since(began))): // A large fleet is read less often.
		}
	}
}

func describeWave(p resourceset.Progress) string {
	switch {
	case p.Halted:
		return "halted"
	case p.Wave > 0:
		return fmt.Sprintf("wave %d", p.Wave)
	}
	return "-"
}

func printProgress(to io.Writer, sets []resourceset.Progress, withClusters bool) error {
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	printRow(table, "NAMESPACE", "SET", "APPLIED", "WAITING", "FAILED", "ROLLOUT")
	for _, p := range sets {
		printRow(table, p.Namespace, p.Name, strconv.Itoa(p.Applied), strconv.Itoa(p.Waiting), strconv.Itoa(p.Failed), describeWave(p))
	}
	for _, p := range sets {
		for i, remark := range slices.AppendSeq(slices.Clone(p.Problems), strings.Lines(p.Rollout)) {
			if i == 0 {
				printRow(table)
			}
			printRow(table, p.Namespace+"/"+p.Name+": "+strings.TrimSpace(remark))
		}
	}
	if withClusters && len(sets[0].Clusters) > 0 {
		printRow(table)
		printRow(table, "CLUSTER", "STATE", "AGE", "SOURCE", "CAUSE")
		// What needs attention comes last, where the terminal stops.
		for _, state := range []string{resourceset.Applied, resourceset.Waiting, resourceset.Failed} {
			for _, d := range sets[0].Clusters {
				if d.State == state {
					printRow(table, d.Cluster, d.State, age(d.Since.Time), cmp.Or(d.Source, "-"), cmp.Or(d.Cause, "-"))
				}
			}
		}
	}
	return table.Flush()
}

func age(since time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(time.Since(since), 0))
}
