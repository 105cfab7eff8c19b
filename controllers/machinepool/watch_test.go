package machinepool

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tether/tether/remote"
)

func TestNodeConcernsPool(t *testing.T) {
	tests := []struct {
		name   string
		change remote.NodeChange
		want   bool
	}{
		{name: "a listed instance's Node", change: remote.NodeChange{Name: "new", ProviderID: "rg/a"}, want: true},
		{name: "listed in another letter case", change: remote.NodeChange{Name: "new", ProviderID: "RG/a"}, want: true},
		{name: "an obsolete Node", change: remote.NodeChange{Name: "old", ProviderID: "rg/old"}, want: true},
		{name: "another pool's Node", change: remote.NodeChange{Name: "other", ProviderID: "rg/other"}, want: false},
		{name: "a Node without a providerID", change: remote.NodeChange{Name: "other"}, want: false},
	}
	pool := newPool("pool", "rg/a")
	pool.Status.NodeRefs = []corev1.ObjectReference{{Name: "old"}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := nodeConcernsPool(test.change, pool); got != test.want {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
