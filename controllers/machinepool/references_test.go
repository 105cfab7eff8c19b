package machinepool

import (
	"slices"
	"testing"
)

func TestCopyProviderIDList(t *testing.T) {
	tests := []struct {
		name  string
		infra string
		want  []string
	}{
		{name: "ready", infra: `{"spec":{"providerIDList":["new"]},"status":{"ready":true}}`, want: []string{"new"}},
		{name: "not ready", infra: `{"spec":{"providerIDList":["new"]}}`, want: []string{"old"}},
		{name: "empty list with replicas", infra: `{"status":{"ready":true,"replicas":2}}`, want: []string{"old"}},
		{name: "empty list, and replicas were reported before", infra: `{"status":{"ready":true}}`, want: []string{"old"}},
		{name: "an empty providerID", infra: `{"spec":{"providerIDList":["new",""]},"status":{"ready":true}}`, want: []string{"old"}},
		{name: "scaled to zero", infra: `{"status":{"ready":true,"replicas":0}}`, want: nil},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool", "old")
			pool.Status.Replicas = new(int32(1))
			copyProviderFields(pool, resolvedRef{}, resolvedFrom(t, test.infra))
			if !slices.Equal(pool.Spec.ProviderIDList, test.want) {
				t.Errorf("got %q, want %q", pool.Spec.ProviderIDList, test.want)
			}
		})
	}
}
