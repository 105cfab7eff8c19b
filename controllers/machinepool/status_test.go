package machinepool

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	readyConfig = `{"status":{"ready":true,"dataSecretName":"data"}}`
	readyInfra  = `{"status":{"ready":true,"replicas":2}}`
)

func TestPhase(t *testing.T) {
	tests := []struct {
		name          string
		config, infra string
		readyNodes    int32
		want          string
	}{
		{name: "nothing is ready", config: "{}", infra: "{}", want: "Pending"},
		{name: "only the bootstrap config is ready", config: readyConfig, infra: "{}", want: "Provisioning"},
		{name: "too few Nodes", config: readyConfig, infra: readyInfra, readyNodes: 1, want: "ScalingUp"},
		{name: "all Nodes", config: readyConfig, infra: readyInfra, readyNodes: 2, want: "Running"},
		{name: "too many Nodes", config: readyConfig, infra: readyInfra, readyNodes: 3, want: "ScalingDown"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool", "a", "b")
			setStatus(pool, observedState{
				config: resolvedFrom(t, test.config),
				infra:  resolvedFrom(t, test.infra),
				nodes:  &poolNodes{ready: test.readyNodes},
			}, now)
			if pool.Status.Phase != test.want {
				t.Errorf("got %s, want %s", pool.Status.Phase, test.want)
			}
		})
	}
}

func TestAPoolWithoutProviderIDsHasNoReadyReplicas(t *testing.T) {
	pool := newPool("pool", "a", "b")
	setStatus(pool, observedState{infra: resolvedFrom(t, readyInfra), nodes: &poolNodes{ready: 2, available: 2}}, now)
	pool.Spec.ProviderIDList = nil
	setStatus(pool, observedState{infra: resolvedFrom(t, `{"status":{"ready":true,"replicas":0}}`)}, now)

	if *pool.Status.ReadyReplicas != 0 || *pool.Status.AvailableReplicas != 0 || pool.Status.Phase != "ScalingUp" {
		t.Errorf("got %+v", pool.Status)
	}
	expectCondition(t, pool, clusterv1.AvailableCondition, metav1.ConditionFalse, clusterv1.NotAvailableReason)
}
