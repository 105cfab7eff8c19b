package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/internal/worker"
)

func TestSelections(t *testing.T) {
	controllers = []*worker.Definition{resourceset.Definition}
	for line, want := range map[string]string{
		"crs a b a":   "[a b]",
		"crs/a CRS/b": "[a b]",
		"ClusterResourceSets.addons.cluster.x-k8s.io a": "[a]",
		"--all -A":                    "[]",
		"crs --cluster prod -l a=b":   "[]",
		"":                            "nothing is selected",
		"crs":                         "nothing is selected",
		"calico":                      `"calico" is not a kind`,
		"crs a --all":                 "ambiguous",
		"--all --cluster prod":        "ambiguous",
		"crs a -A":                    "goes with neither",
		"-l a=(":                      "--selector",
		"--all --namespace Not_Valid": "the name of a namespace",
	} {
		var s selection
		cmd := &cobra.Command{}
		s.addTo(cmd)
		if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		err := s.parse(cmd.Flags().Args())
		got := fmt.Sprint(s.names[controllers[0]])
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
