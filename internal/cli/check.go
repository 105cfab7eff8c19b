package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/ownership"
	"github.com/tether/tether/kube"
)

func (f *scopeFlags) survey(ctx context.Context, dropped []schema.GroupVersion) (*ownership.Survey, string, error) {
	api, namespace, err := f.connect(ctx, kube.Definitions.Kind)
	if err != nil {
		return nil, "", err
	}
	if isMissing(ctx, api, namespace) {
		return nil, "", fmt.Errorf("there is no namespace %s; choose another with -n", namespace)
	}
	survey, err := ownership.Take(ctx, api, namespace, dropped)
	return survey, namespace, err
}

// isMissing keeps a typing error from passing for a clean result. It is false
// for a user who may not read Namespaces.
func isMissing(ctx context.Context, api *kube.API, namespace string) bool {
	if namespace == metav1.NamespaceAll {
		return false
	}
	namespaces := kube.ResourceOf(corev1.SchemeGroupVersion.WithKind("Namespace"), "namespaces", &metav1.PartialObjectMetadata{})
	found, err := kube.NewClient(api, namespaces).Get(ctx, kube.Key{Name: namespace})
	return found == nil && err == nil
}

func newCheckCommand() *cobra.Command {
	var scope scopeFlags
	var dropVersions []string
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Report missing, stale and outdated owner references",
		Long: `Report missing, stale and outdated owner references.

This reads all of Cluster API's objects and its providers', whoever manages
them, and writes nothing. It exits with 1 if it finds anything.`,
		Example: `  tether check -A
  tether check -A --drop-version cluster.x-k8s.io/v1beta1`,
		Args: noArguments,
	}
	scope.addAllNamespacesTo(cmd)
	output := addOutputFlag(cmd, "table", "json")
	cmd.Flags().StringSliceVar(&dropVersions, "drop-version", nil, "also report what breaks if this GROUP/VERSION is no longer served; repeatable")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dropped, err := parseVersions(dropVersions)
		if err != nil {
			return err
		}
		survey, namespace, err := scope.survey(cmd.Context(), dropped)
		if err != nil {
			return err
		}
		if *output == "json" {
			err = printJSON(cmd.OutOrStdout(), struct {
				Objects  int                 `json:"objects"`
				Findings []ownership.Finding `json:"findings"`
			}{survey.Objects(), append([]ownership.Finding{}, survey.Findings...)})
		} else {
			err = printFindings(cmd.OutOrStdout(), survey.Findings)
			cmd.PrintErrln(summarize(survey, namespace))
		}
		if err == nil && len(survey.Findings) > 0 {
			return errFindings
		}
		return err
	}
	return cmd
}

func parseVersions(texts []string) (versions []schema.GroupVersion, err error) {
	for _, text := range texts {
		gv, err := schema.ParseGroupVersion(strings.TrimSpace(text))
		if err != nil || gv.Group == "" || gv.Version == "" {
			return nil, fmt.Errorf("--drop-version is %q; use GROUP/VERSION, such as cluster.x-k8s.io/v1beta1", text)
		}
		versions = append(versions, gv)
	}
	return versions, nil
}

func summarize(survey *ownership.Survey, namespace string) string {
	where := describeScope(namespace)
	if len(survey.Findings) == 0 {
		return fmt.Sprintf("No findings on %d objects in %s.", survey.Objects(), where)
	}
	repairable := slices.DeleteFunc(slices.Clone(survey.Findings), func(f ownership.Finding) bool { return !f.Repairable })
	return fmt.Sprintf("%d findings on %d objects in %s. 'tether repair' can mend %d.", len(survey.Findings), survey.Objects(), where, len(repairable))
}

func printFindings(to io.Writer, findings []ownership.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	printRow(table, "NAMESPACE", "OBJECT", "FAULT", "REPAIRABLE", "DETAIL")
	for _, f := range findings {
		repairable := "no"
		if f.Repairable && f.Paused {
			repairable = "yes (paused)"
		} else if f.Repairable {
			repairable = "yes"
		}
		printRow(table, f.Namespace, f.Kind+"/"+f.Name, string(f.Fault), repairable, f.Detail+": "+f.Harm)
	}
	return table.Flush()
}
