package machinepool

import (
	"strings"
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

var infraMachineRef = clusterv1.ContractVersionedObjectReference{Name: "instance"}

func TestALongPoolNameIsHashedInTheLabelAsProvidersExpect(t *testing.T) {
	m := desiredMachine(newPool(strings.Repeat("a", 64)), infraMachineRef, nil, nil)
	if got := m.Labels[clusterv1.MachinePoolNameLabel]; got != "hash_2W8PhQ_z" {
		t.Errorf("got the label %q", got)
	}
}

func TestTethersOwnAnnotationsDoNotSpreadToMachines(t *testing.T) {
	pool := newPool("pool")
	pool.Spec.Template.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether", "team": "a"}
	m := desiredMachine(pool, infraMachineRef, nil, nil)
	if len(m.Annotations) != 1 || m.Annotations["team"] != "a" {
		t.Errorf("got the annotations %v", m.Annotations)
	}
}
