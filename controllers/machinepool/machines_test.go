package machinepool

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	pool.Spec.Template.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether", "tether/paused": "true", "team": "a"}
	m := desiredMachine(pool, infraMachineRef, nil, nil)
	if len(m.Annotations) != 1 || m.Annotations["team"] != "a" {
		t.Errorf("got the annotations %v", m.Annotations)
	}
}

func TestSettingUpToDateKeepsTheOrderOfAMachinesConditions(t *testing.T) {
	m := &clusterv1.Machine{}
	m.Status.Conditions = []metav1.Condition{{Type: "Available"}, {Type: "Ready"}, {Type: "NodeReady"}, {Type: "NodeHealthy"}}
	upToDate := machineUpToDateCondition(newPool("pool"), m)

	if !setUpToDate(m, upToDate) {
		t.Error("adding the condition was no change")
	}
	if setUpToDate(m, upToDate) {
		t.Error("setting the same condition again was a change")
	}
	var got []string
	for _, c := range m.Status.Conditions {
		got = append(got, c.Type)
	}
	if want := []string{"Available", "Ready", "UpToDate", "NodeReady", "NodeHealthy"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
