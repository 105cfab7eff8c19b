package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	selectionop "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/internal/pack"
)

// maxPackBytes bounds all input together.
const maxPackBytes = 64 << 20

var manifestExtensions = []string{".yaml", ".yml", ".json"}

type packOptions struct {
	pack.Options
	selectors   []string
	annotations []string
}

func newPackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pack NAME [FILE | FOLDER]... --selector SELECTOR",
		Short: "Print a ClusterResourceSet and its sources for some manifests",
		Long: `Print a ClusterResourceSet and its sources for some manifests.

This reads files, the .yaml, .yml and .json files below a folder, or standard
input. The sources are compressed, and split so that 'kubectl apply' takes them.
Helm's test, delete and rollback hooks are left out. It needs no cluster.`,
		Example: `  helm template cilium cilium/cilium -n kube-system --include-crds |
    tether pack cilium --selector env=prod --target-namespace kube-system | kubectl apply -f -
  tether pack monitoring manifests/ -l env=prod --annotation tether/prune=true > monitoring.yaml`,
	}
	o := &packOptions{}
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.selectors, "selector", "l", nil, "label selector for the Clusters; if it is repeated, all must match (required)")
	flags.StringVarP(&o.Namespace, "namespace", "n", "", "namespace of the ClusterResourceSet and its sources (default none, so kubectl's)")
	flags.StringVar(&o.TargetNamespace, "target-namespace", "", "namespace in the workload clusters for objects that name none")
	flags.BoolVar(&o.CreateNamespace, "create-namespace", false, "add the target namespace to the objects")
	flags.StringArrayVar(&o.annotations, "annotation", nil, "KEY=VALUE to put on the ClusterResourceSet, such as tether/prune=true; repeatable")
	cmd.RunE = o.run
	return cmd
}

func (o *packOptions) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name the ClusterResourceSet to make; see 'tether pack --help'")
	}
	o.Name = args[0]
	if err := o.complete(); err != nil {
		return err
	}
	files, err := readManifests(args[1:], cmd.InOrStdin())
	if err != nil {
		return err
	}
	result, err := pack.Pack(files, o.Options)
	if err != nil {
		return err
	}
	for _, remark := range result.Remarks {
		cmd.PrintErrln(printable(remark) + ".")
	}
	return printYAML(cmd.OutOrStdout(), result.Objects)
}

func (o *packOptions) complete() error {
	if len(validation.IsDNS1123Label(o.Name)) > 0 {
		return fmt.Errorf("the name is %q; use at most 63 lower-case letters, digits and '-', and give it before the files", o.Name)
	}
	for flag, namespace := range map[string]string{"namespace": o.Namespace, "target-namespace": o.TargetNamespace} {
		if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("--%s is %q; use the name of a namespace: lower-case letters, digits and '-'", flag, namespace)
		}
	}
	if o.CreateNamespace && o.TargetNamespace == "" {
		return errors.New("--create-namespace needs --target-namespace")
	}
	if len(o.selectors) == 0 {
		return errors.New("--selector is required; name the Clusters with a label selector such as env=prod")
	}
	joined := strings.Join(o.selectors, ",")
	selector, err := parseClusterSelector(joined)
	if err != nil {
		return fmt.Errorf("--selector is %q; use a label selector such as env=prod: %w", joined, err)
	}
	o.Selector = selector

	o.Annotations = map[string]string{}
	for _, annotation := range o.annotations {
		key, value, hasValue := strings.Cut(annotation, "=")
		if !hasValue || len(validation.IsQualifiedName(key)) > 0 {
			return fmt.Errorf("--annotation is %q; use KEY=VALUE, such as tether/prune=true", annotation)
		}
		o.Annotations[key] = value
	}
	if problems := resourceset.CheckAnnotations(o.Set()); len(problems) > 0 {
		return errors.New("--annotation: " + problems[0])
	}
	return nil
}

// parseClusterSelector is needed because metav1.ParseToLabelSelector refuses "env!=dev".
func parseClusterSelector(text string) (selector metav1.LabelSelector, err error) {
	requirements, err := labels.ParseToRequirements(text)
	if err == nil && len(requirements) == 0 {
		return selector, errors.New("an empty one matches no Cluster")
	}
	operators := map[selectionop.Operator]metav1.LabelSelectorOperator{
		selectionop.Equals: metav1.LabelSelectorOpIn, selectionop.DoubleEquals: metav1.LabelSelectorOpIn, selectionop.In: metav1.LabelSelectorOpIn,
		selectionop.NotEquals: metav1.LabelSelectorOpNotIn, selectionop.NotIn: metav1.LabelSelectorOpNotIn,
		selectionop.Exists: metav1.LabelSelectorOpExists, selectionop.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
	}
	for _, r := range requirements {
		operator, values := operators[r.Operator()], r.Values().List()
		_, isRepeated := selector.MatchLabels[r.Key()]
		switch {
		case operator == "":
			return selector, errors.New("a Cluster cannot be selected with < or >")
		case operator == metav1.LabelSelectorOpIn && len(values) == 1 && !isRepeated:
			metav1.AddLabelToSelector(&selector, r.Key(), values[0])
		default:
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
		}
	}
	return selector, err
}

// readManifests reads standard input if there are no paths, and for the path "-".
func readManifests(paths []string, stdin io.Reader) (files []pack.File, err error) {
	if len(paths) == 0 {
		if file, isFile := stdin.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
			return nil, errors.New("pipe manifests in, or name files or folders")
		}
		paths = []string{"-"}
	}
	size := 0
	for _, path := range paths {
		names, err := manifestsAt(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			content, err := readFileOrStdin(name, stdin)
			if err != nil {
				return nil, err
			}
			if size += len(content); size > maxPackBytes {
				return nil, fmt.Errorf("the manifests are larger than the limit of %d MiB", maxPackBytes>>20)
			}
			if name == "-" {
				name = "standard input"
			}
			files = append(files, pack.File{Name: name, Content: content})
		}
	}
	return files, nil
}

// manifestsAt returns a folder's manifests in order of their paths, without hidden ones, and any other path as it is.
func manifestsAt(path string) (names []string, err error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // Reading it gives the error.
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(name))):
			names = append(names, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s has no %s files", path, strings.Join(manifestExtensions, ", "))
	}
	return names, err
}
