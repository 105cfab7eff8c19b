package manager

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/tether/tether/internal/worker"
)

// testWorkers has the four default workers, and two that were added later.
func testWorkers() []*worker.Definition {
	var workers []*worker.Definition
	for _, name := range []string{"clusterresourceset", "fifth", "machinedeployment", "machinepool", "ownership", "sixth"} {
		workers = append(workers, &worker.Definition{
			Name:    name,
			Aliases: []string{name + "s"},
			Setup: func(flags *pflag.FlagSet) worker.Constructor {
				worker.ConcurrencyFlag(flags, name+"-concurrency", 1, "")
				return nil
			},
		})
	}
	workers[len(workers)-1].GateAgainst = func(gates worker.FeatureGates) string {
		if gates.IsOff(worker.MachinePoolGate) {
			return "its gate is off"
		}
		return ""
	}
	return workers
}

func parseOptions(args string) (*Options, error) {
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	options := NewOptions(testWorkers(), flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		return nil, err
	}
	return options, options.Complete()
}

func mustParseOptions(t *testing.T, args string) *Options {
	t.Helper()
	options, err := parseOptions(args)
	if err != nil {
		t.Fatal(err)
	}
	return options
}

func TestEnabledWorkers(t *testing.T) {
	tests := []struct {
		name, args string
		want       []string
	}{
		{name: "a later worker is off by default", args: "", want: []string{"clusterresourceset", "machinedeployment", "machinepool", "ownership"}},
		{name: "a later worker is enabled by name", args: "--controllers=ownership,fifth", want: []string{"ownership", "fifth"}},
		{name: "all of them", args: "--controllers=all", want: []string{"clusterresourceset", "fifth", "machinedeployment", "machinepool", "ownership", "sixth"}},
		{name: "a gate rules one out", args: "--controllers=fifth,sixth --manage=all --feature-gates=RuntimeSDK=true,MachinePool=false", want: []string{"fifth"}},
		{name: "a stage of gates does", args: "--controllers=fifth,sixth --manage=all --feature-gates=AllBeta=false", want: []string{"fifth"}},
		{name: "but not against a named gate", args: "--controllers=sixth --manage=all --feature-gates=AllBeta=false --feature-gates=MachinePool=true", want: []string{"sixth"}},
		{name: "nor beside stock", args: "--controllers=sixth --feature-gates=MachinePool=false", want: []string{"sixth"}},
		{name: "a worker that is named twice runs once", args: "--controllers=machinepool,MachinePools.cluster.x-k8s.io", want: []string{"machinepool"}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			got := worker.Names(mustParseOptions(t, test.args).enabled)
			if !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}

func TestAnInvalidFlagIsNamedInTheError(t *testing.T) {
	for _, arg := range []string{
		"--manage=some",
		"--controllers=",
		"--controllers=machine",
		"--namespace=Not_Valid",
		"--sync-period=1ms",
		"--cache-sync-timeout=0",
		"--fifth-concurrency=0",
		"--fifth-concurrency=many",
		"--clustercache-concurrency=0",
		"--clustercache-client-qps=-1",
		"--clustercache-client-burst=0",
		"--kube-api-qps=NaN",
		"--kube-api-burst=0",
	} {
		t.Run(arg, func(t *testing.T) {
			flag, _, _ := strings.Cut(arg, "=")
			_, err := parseOptions(arg)
			if err == nil || !strings.Contains(err.Error(), flag) {
				t.Errorf("got %v, want an error about %s", err, flag)
			}
		})
	}
}

func TestBadValuesOfStocksFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--feature-gates=MachinePools=true": `no gate "MachinePools"`,
		"--feature-gates=MachinePool":       "MachinePool=true or",
		"--watch-filter=a=b":                "--watch-filter",
		"--tls-min-version=1.3":             "VersionTLS13",
		"--tls-cipher-suites=AES":           "--tls-cipher-suites",
		"--tls-curve-preferences=29,1":      "--tls-curve-preferences has 1;",
		"--controllers=all,typo":            `"typo"`,
	} {
		if _, err := parseOptions(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", args, err, want)
		}
	}
}

func TestEachWatchFilterHasALeaseOfItsOwn(t *testing.T) {
	names := map[string]bool{}
	for _, args := range []string{"", "--watch-filter=a", "--watch-filter=b", "--namespace=a"} {
		names[mustParseOptions(t, args).lease("").Name] = true
	}
	if len(names) != 4 {
		t.Errorf("the names are %v", names)
	}
}

func TestAPairOfQuotesNamesNoFleetNamespace(t *testing.T) {
	if got := mustParseOptions(t, `--fleet-namespace=""`).fleetNamespaces; len(got) > 0 {
		t.Errorf("got %q", got)
	}
}
