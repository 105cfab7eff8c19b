package manager

import "testing"

// These are the names that the first release gives. The binary under test has two
// more workers. If one name changed, a rolling update would have two leaders.
func TestReleasedLeaseNamesNeverChange(t *testing.T) {
	tests := []struct{ args, want string }{
		{args: "", want: "tether"},
		{args: "--controllers=clusterresourceset", want: "tether-4c0e5e82"},
		{args: "--controllers=machinedeployment", want: "tether-b9501c3e"},
		{args: "--controllers=clusterresourceset,machinedeployment", want: "tether-b5bc8bf6"},
		{args: "--controllers=machinepool", want: "tether-252ef735"},
		{args: "--controllers=clusterresourceset,machinepool", want: "tether-7836f645"},
		{args: "--controllers=machinedeployment,machinepool", want: "tether-f35399ce"},
		{args: "--controllers=clusterresourceset,machinedeployment,machinepool", want: "tether-7149aee3"},
		{args: "--controllers=ownership", want: "tether-255ca723"},
		{args: "--controllers=clusterresourceset,ownership", want: "tether-3b8e9809"},
		{args: "--controllers=machinedeployment,ownership", want: "tether-49b8c2b4"},
		{args: "--controllers=clusterresourceset,machinedeployment,ownership", want: "tether-c7b79fa5"},
		{args: "--controllers=machinepool,ownership", want: "tether-527b614e"},
		{args: "--controllers=clusterresourceset,machinepool,ownership", want: "tether-1197533c"},
		{args: "--controllers=machinedeployment,machinepool,ownership", want: "tether-6c276ea6"},
		{args: "--controllers=clusterresourceset,machinedeployment,machinepool,ownership", want: "tether"},
		{args: "-n fleet-a --controllers=clusterresourceset,machinedeployment,machinepool,ownership", want: "tether-f66b01e1"},
		{args: "-n fleet-b -n fleet-a -n fleet-b --controllers=clusterresourceset,machinedeployment,machinepool,ownership", want: "tether-d04facff"},
		{args: "-n fleet-a --controllers=ownership,machinepool", want: "tether-97630065"},
	}
	for _, test := range tests {
		t.Run(test.args, func(t *testing.T) {
			if got := leaseNameFor(t, test.args); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestLeaseNamesOfLaterWorkers(t *testing.T) {
	const four = "--controllers=clusterresourceset,machinedeployment,machinepool,ownership"
	tests := []struct {
		name, first, second string
		wantSame            bool
	}{
		{name: "enabling one beside the four", first: "", second: four + ",fifth", wantSame: true},
		{name: "enabling one in a shard", first: "-n a --controllers=ownership", second: "-n a --controllers=sixth,ownership", wantSame: true},
		{name: "running one apart from the four", first: "", second: "--controllers=fifth", wantSame: false},
		{name: "running two apart from each other", first: "--controllers=fifth", second: "--controllers=sixth", wantSame: false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			first := leaseNameFor(t, test.first)
			second := leaseNameFor(t, test.second)
			if (first == second) != test.wantSame {
				t.Errorf("the names are %s and %s; want the same: %t", first, second, test.wantSame)
			}
		})
	}
}

func leaseNameFor(t *testing.T, args string) string {
	t.Helper()
	return mustParseOptions(t, args).lease("tether-system").Name
}
