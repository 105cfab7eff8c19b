package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/kube"
)

// maxEditBytes is room for sixteen sources of the largest size.
const maxEditBytes = 16 << 20

func newDiffCommand() *cobra.Command {
	var scope scopeFlags
	var preview resourceset.Preview
	var file string
	cmd := &cobra.Command{
		Use:   "diff SET",
		Short: "Show what a ClusterResourceSet would change on its clusters",
		Long: `Show what a ClusterResourceSet would change on its clusters.

This asks each workload cluster by server-side dry run, and writes nothing.
Clusters with the same result are grouped, and Secret values are masked. It
exits with 1 if anything would change, and 2 if a cluster could not be asked.`,
		Example: `  tether diff cni
  tether diff cni --cluster prod-7 -f edited-configmap.yaml`,
	}
	scope.addTo(cmd)
	output := addOutputFlag(cmd, "text", "json")
	cmd.Flags().StringVar(&preview.Cluster, "cluster", "", "ask only this Cluster")
	cmd.Flags().StringVarP(&file, "filename", "f", "", "file with edited versions of the set or its sources, or - for standard input")
	cmd.Flags().BoolVar(&preview.Remote.AllowInsecure, "allow-insecure-kubeconfigs", false, "accept workload kubeconfigs that do not verify the server's certificate")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if preview.Set.Name, err = setNameIn(args); err != nil {
			return err
		} else if preview.Set.Name == "" {
			return errors.New("name a set; 'tether status' lists them")
		}
		if cmd.Flags().Changed("filename") {
			if preview.Edit, err = readEdit(file, cmd.InOrStdin()); err != nil {
				return err
			}
		}
		api, namespace, err := scope.connect(cmd.Context(), kube.Clusters.Kind, kube.ResourceSets.Kind, kube.Bindings.Kind)
		if err != nil {
			return err
		}
		preview.Set.Namespace, preview.Remote.UserAgent = namespace, userAgent()
		forecasts, remarks, err := preview.Run(cmd.Context(), api)
		if err != nil {
			return err
		}
		if len(forecasts) == 0 {
			remarks = append(remarks, "The set selects no Cluster")
		}
		for _, remark := range remarks {
			cmd.PrintErrln(printable(remark) + ".")
		}
		if *output == "text" {
			printForecasts(cmd.OutOrStdout(), forecasts)
		} else if err := printJSON(cmd.OutOrStdout(), struct {
			Groups []resourceset.Forecast `json:"groups"`
		}{append([]resourceset.Forecast{}, forecasts...)}); err != nil {
			return err
		}
		return verdictOn(forecasts)
	}
	return cmd
}

func readEdit(path string, from io.Reader) ([]byte, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	edit, err := io.ReadAll(io.LimitReader(from, maxEditBytes+1))
	if len(edit) > maxEditBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, maxEditBytes>>20)
	}
	return edit, err
}

func verdictOn(forecasts []resourceset.Forecast) error {
	switch {
	case slices.ContainsFunc(forecasts, func(f resourceset.Forecast) bool { return f.Error != "" }):
		return errors.New("some clusters could not be asked; --cluster picks one that can")
	case slices.ContainsFunc(forecasts, func(f resourceset.Forecast) bool { return len(f.Changes) > 0 }):
		return errFindings
	}
	return nil
}

func printForecasts(to io.Writer, forecasts []resourceset.Forecast) {
	const mostNames = 10
	for _, f := range forecasts {
		names := strings.Join(f.Clusters[:min(len(f.Clusters), mostNames)], ", ")
		if more := len(f.Clusters) - mostNames; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintf(to, "=== %s\n", names)
		if f.Error != "" {
			printRow(to, f.Error)
		} else if len(f.Changes) == 0 {
			printRow(to, "no changes")
		}
		for _, change := range f.Changes {
			printRow(to, strings.TrimSuffix(change.Action+" "+change.Object+": "+change.Cause, ": "))
			for line := range strings.Lines(change.Diff) {
				printRow(to, strings.TrimSuffix(line, "\n"))
			}
		}
	}
}
