package machinepool

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
