package cli

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/tether/tether/controllers/machinedeployment"
	"github.com/tether/tether/controllers/ownership"
	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/internal/worker"
)

func parseSelection(t *testing.T, line string) (*selection, error) {
	t.Helper()
	s := &selection{}
	flags := pflag.NewFlagSet("take", pflag.ContinueOnError)
	s.addTo(flags)
	if err := flags.Parse(strings.Fields(line)); err != nil {
		t.Fatal(err)
	}
	return s, s.parse([]*worker.Definition{resourceset.Definition, machinedeployment.Definition, ownership.Definition}, flags.Args())
}

func TestValidSelections(t *testing.T) {
	const crs, md = "clusterresourceset", "machinedeployment"
	type names = map[string][]string
	tests := []struct {
		name, line string
		wantKinds  []string
		wantNames  names
	}{
		{name: "a kind and names, one repeated", line: "crs a b a", wantKinds: []string{crs}, wantNames: names{crs: {"a", "b"}}},
		{name: "KIND/NAME in any case", line: "crs/a CRS/b", wantKinds: []string{crs}, wantNames: names{crs: {"a", "b"}}},
		{name: "two kinds", line: "md/a crs/b", wantKinds: []string{md, crs}, wantNames: names{md: {"a"}, crs: {"b"}}},
		{name: "a plural with its group", line: "ClusterResourceSets.addons.cluster.x-k8s.io a", wantKinds: []string{crs}, wantNames: names{crs: {"a"}}},
		{name: "every kind that is handed over", line: "--all -A", wantKinds: []string{crs, md}, wantNames: names{}},
		{name: "one kind with two filters", line: "crs --cluster prod -l a=b", wantKinds: []string{crs}, wantNames: names{}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s, err := parseSelection(t, test.line)
			if err != nil {
				t.Fatal(err)
			}
			if kinds := worker.Names(s.kinds); !slices.Equal(kinds, test.wantKinds) || !reflect.DeepEqual(s.names, test.wantNames) {
				t.Errorf("got %v and %v, want %v and %v", kinds, s.names, test.wantKinds, test.wantNames)
			}
		})
	}
}

func TestInvalidSelections(t *testing.T) {
	tests := []struct {
		name, line string
		// The error is wantErr, or else it quotes wantNamed.
		wantErr   error
		wantNamed string
	}{
		{name: "nothing", line: "", wantErr: errNothingSelected},
		{name: "only a kind", line: "crs", wantErr: errNothingSelected},
		{name: "names and --all", line: "crs a --all", wantErr: errAmbiguousSelection},
		{name: "names and a filter", line: "crs a -l a=b", wantErr: errAmbiguousSelection},
		{name: "a filter and --all", line: "--all --cluster prod", wantErr: errAmbiguousSelection},
		{name: "names in all namespaces", line: "crs a -A", wantErr: errNamespaceConflict},
		{name: "one namespace and all", line: "--all -A -n fleet", wantErr: errNamespaceConflict},
		{name: "a name without a kind", line: "calico", wantNamed: `"calico"`},
		{name: "a worker that has no hand-over", line: "ownership --all", wantNamed: `"ownership"`},
		{name: "a bad selector", line: "-l a=(", wantNamed: "--selector"},
		{name: "a bad namespace", line: "--all --namespace Not_Valid", wantNamed: `"Not_Valid"`},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			_, err := parseSelection(t, test.line)
			switch {
			case err == nil:
				t.Error("got no error")
			case test.wantErr != nil && !errors.Is(err, test.wantErr):
				t.Errorf("got %q, want %q", err, test.wantErr)
			case !strings.Contains(err.Error(), test.wantNamed):
				t.Errorf("%q does not name %s", err, test.wantNamed)
			}
		})
	}
}
