package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tether/tether/controllers/ownership"
)

func newTreeCommand() *cobra.Command {
	var scope scopeFlags
	cmd := &cobra.Command{
		Use:   "tree CLUSTER",
		Short: "Draw a Cluster's ownership graph, with its faults marked",
		Example: `  tether tree prod-1 -n fleet
  tether tree prod-1 -n fleet -o dot | dot -Tsvg > prod-1.svg`,
	}
	scope.addTo(cmd)
	output := addOutputFlag(cmd, "text", "json", "dot")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("give the name of one Cluster; see '%s --help'", cmd.CommandPath())
		}
		survey, namespace, err := scope.survey(cmd.Context(), nil)
		if err != nil {
			return err
		}
		tree := survey.Tree(namespace, args[0])
		if tree == nil {
			return fmt.Errorf("there is no Cluster %q in namespace %s; choose another with -n", args[0], namespace)
		}
		switch *output {
		case "json":
			err = printJSON(cmd.OutOrStdout(), tree)
		case "dot":
			_, err = io.WriteString(cmd.OutOrStdout(), treeAsDot(tree))
		default:
			_, err = io.WriteString(cmd.OutOrStdout(), treeAsText(tree))
		}
		if err == nil && slices.ContainsFunc(tree.Objects, func(o ownership.TreeObject) bool { return len(o.Findings) > 0 }) {
			return errFindings
		}
		return err
	}
	return cmd
}

// treeAsText draws each object once: under its controller, else under its first owner.
func treeAsText(tree *ownership.Tree) string {
	parent := map[int]ownership.TreeEdge{}
	for _, edge := range tree.Edges {
		if last, has := parent[edge.Child]; edge.Child != 0 && (!has || edge.Controller && !last.Controller) {
			parent[edge.Child] = edge
		}
	}
	children := map[int][]int{}
	for child := range tree.Objects {
		if edge, has := parent[child]; has {
			children[edge.Owner] = append(children[edge.Owner], child)
		}
	}

	var text strings.Builder
	drawn := map[int]bool{}
	var draw func(index int, branch, indent string)
	draw = func(index int, branch, indent string) {
		drawn[index] = true
		object := tree.Objects[index]
		line := branch + object.Kind + "/" + object.Name
		for _, f := range object.Findings {
			line += fmt.Sprintf("  ✗ %s: %s", f.Fault, f.Detail)
		}
		text.WriteString(printable(line) + "\n")
		below := slices.DeleteFunc(children[index], func(child int) bool { return drawn[child] })
		slices.SortFunc(below, func(a, b int) int {
			return cmp.Or(cmp.Compare(tree.Objects[a].Kind, tree.Objects[b].Kind), cmp.Compare(tree.Objects[a].Name, tree.Objects[b].Name))
		})
		for i, child := range below {
			if i < len(below)-1 {
				draw(child, indent+"├─ ", indent+"│  ")
			} else {
				draw(child, indent+"└─ ", indent+"   ")
			}
		}
	}
	// The second round finds objects that own each other.
	for _, rootsOnly := range []bool{true, false} {
		for index := range tree.Objects {
			if _, has := parent[index]; !drawn[index] && (!has || !rootsOnly) {
				draw(index, "", "")
			}
		}
	}
	return text.String()
}

// treeAsDot draws controllers in bold, and faults and missing references in red.
func treeAsDot(tree *ownership.Tree) string {
	var text strings.Builder
	text.WriteString("digraph ownership {\n  rankdir=LR\n  node [shape=box]\n")
	for i, object := range tree.Objects {
		label, style := printable(object.Kind)+"\n"+printable(object.Name), ""
		for _, f := range object.Findings {
			label, style = label+"\n"+string(f.Fault), ", color=red"
		}
		fmt.Fprintf(&text, "  %d [label=%q%s]\n", i, label, style)
	}
	for _, edge := range tree.Edges {
		style := ""
		if edge.Missing {
			style = " [style=dashed, color=red]"
		} else if edge.Controller {
			style = " [style=bold]"
		}
		fmt.Fprintf(&text, "  %d -> %d%s\n", edge.Owner, edge.Child, style)
	}
	return text.String() + "}\n"
}
