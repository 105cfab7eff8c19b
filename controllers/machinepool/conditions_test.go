package machinepool

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestProviderCondition(t *testing.T) {
	tests := []struct {
		name       string
		object     string
		wantReason string
	}{
		{name: "v1beta1 ready field", object: `{"status":{"ready":true}}`, wantReason: "Ready"},
		{name: "v1beta2 infrastructure", object: `{"status":{"initialization":{"provisioned":true}}}`, wantReason: "Ready"},
		{name: "v1beta2 bootstrap config", object: `{"status":{"initialization":{"dataSecretCreated":true}}}`, wantReason: "Ready"},
		{name: "no status", object: `{}`, wantReason: "NotReady"},
		{name: "failure while ready", object: `{"status":{"ready":true,"failureMessage":"x"}}`, wantReason: "ProviderFailure"},
		{name: "deprecated failure", object: `{"status":{"deprecated":{"v1beta1":{"failureReason":"x"}}}}`, wantReason: "ProviderFailure"},
		{name: "Ready condition is False", object: `{"status":{"ready":true,"conditions":[{"type":"Ready","status":"False"}]}}`, wantReason: "NotReady"},
		{name: "invalid providerID", object: `{"spec":{"providerIDList":[""]},"status":{"ready":true}}`, wantReason: "ProviderFailure"},
		{name: "a field of the wrong type", object: `{"status":{"ready":true,"replicas":"two"}}`, wantReason: "ProviderFailure"},
		{name: "being deleted", object: `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},"status":{"ready":true}}`, wantReason: "Deleting"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			wantStatus := metav1.ConditionFalse
			if test.wantReason == "Ready" {
				wantStatus = metav1.ConditionTrue
			}
			got := providerCondition("Type", resolvedFrom(t, test.object))
			if got.Status != wantStatus || got.Reason != test.wantReason {
				t.Errorf("got %+v, want %s with the reason %s", got, wantStatus, test.wantReason)
			}
		})
	}
}

func TestClearStatusRemovesEveryConditionThatSetStatusSets(t *testing.T) {
	pool := newPool("pool", "a")
	setStatus(pool, observedState{infra: resolvedFrom(t, `{"status":{"ready":true,"replicas":1}}`), nodes: &poolNodes{}}, now)
	if len(pool.Status.Conditions) != len(ownConditions) {
		t.Errorf("got %v, want the types %v", pool.Status.Conditions, ownConditions)
	}
	ClearStatus(pool)
	if len(pool.Status.Conditions) > 0 {
		t.Errorf("a release would leave %v", pool.Status.Conditions)
	}
}

func TestConditionsWhileTheNodesCannotBeWatched(t *testing.T) {
	machine := &clusterv1.Machine{Status: clusterv1.MachineStatus{Conditions: []metav1.Condition{
		{Type: clusterv1.MachineReadyCondition, Status: metav1.ConditionTrue},
		{Type: clusterv1.MachineAvailableCondition, Status: metav1.ConditionTrue},
		{Type: clusterv1.MachineUpToDateCondition, Status: metav1.ConditionTrue},
	}}}
	tests := []struct {
		name            string
		machines        poolMachines
		wantReadyStatus metav1.ConditionStatus
		wantReadyReason string
	}{
		{name: "without Machines", wantReadyStatus: "Unknown", wantReadyReason: "ConnectionDown"},
		{name: "with Machines", machines: poolMachines{supported: true, items: []*clusterv1.Machine{machine, machine}}, wantReadyStatus: "True", wantReadyReason: "Ready"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool", "a", "b")
			connected := observedState{infra: resolvedFrom(t, readyInfra), machines: test.machines, nodes: &poolNodes{ready: 2, available: 2}}
			failed := observedState{infra: connected.infra, machines: test.machines, nodesFailure: "refused"}
			retrying := observedState{infra: connected.infra, machines: test.machines, connecting: true}

			setStatus(pool, connected, now)
			for _, state := range []observedState{failed, retrying} {
				setStatus(pool, state, now)
				expectCondition(t, pool, clusterv1.AvailableCondition, metav1.ConditionUnknown, "ConnectionDown")
				expectCondition(t, pool, clusterv1.MachinesUpToDateCondition, metav1.ConditionUnknown, "ConnectionDown")
				expectCondition(t, pool, clusterv1.MachinesReadyCondition, test.wantReadyStatus, test.wantReadyReason)
			}
			setStatus(pool, connected, now)
			expectCondition(t, pool, clusterv1.AvailableCondition, metav1.ConditionTrue, "Available")
		})
	}
}

func TestAPoolThatNoLongerNeedsItsNodesDoesNotStayUnknown(t *testing.T) {
	pool := newPool("pool", "a", "b")
	setStatus(pool, observedState{infra: resolvedFrom(t, readyInfra), nodesFailure: "refused"}, now)
	pool.Spec.ProviderIDList = nil
	setStatus(pool, observedState{infra: resolvedFrom(t, `{"status":{"ready":true,"replicas":0}}`)}, now)
	expectCondition(t, pool, clusterv1.AvailableCondition, metav1.ConditionFalse, "NotAvailable")
}
