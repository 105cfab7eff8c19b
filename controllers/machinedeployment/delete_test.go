package machinedeployment

import (
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestNeedsTopologyFinalizer(t *testing.T) {
	withTopology := &clusterv1.Cluster{}
	withTopology.Spec.Topology.ClassRef.Name = "class"
	topologyOwned := map[string]string{clusterv1.ClusterTopologyOwnedLabel: ""}
	tests := []struct {
		name    string
		labels  map[string]string
		cluster *clusterv1.Cluster
		want    bool
	}{
		{name: "created by the topology", labels: topologyOwned, cluster: withTopology, want: true},
		{name: "added by hand to a Cluster with a topology", cluster: withTopology},
		{name: "copied to a Cluster without a topology", labels: topologyOwned, cluster: &clusterv1.Cluster{}},
		{name: "no Cluster", labels: topologyOwned},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 1)
			md.Labels = test.labels
			if got := needsTopologyFinalizer(md, test.cluster); got != test.want {
				t.Errorf("got %t", got)
			}
		})
	}
}
