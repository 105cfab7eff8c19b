package machinedeployment

import (
	"errors"
	"strings"
	"testing"
)

// invalidFieldOf returns the field that makes md invalid, or "".
func invalidFieldOf(t *testing.T, md *deployment) string {
	t.Helper()
	_, err := desiredStateOf(md)
	if err == nil {
		return ""
	}
	invalid, ok := errors.AsType[*specError](err)
	if !ok {
		t.Fatalf("the error names no field: %v", err)
	}
	return invalid.field
}

func TestLimitsResolveToNumbersOfMachines(t *testing.T) {
	tests := []struct {
		name                       string
		replicas                   int32
		maxSurge, maxUnavailable   string
		wantSurge, wantUnavailable int
	}{
		{name: "surge rounds up, unavailable down", replicas: 3, maxSurge: "35%", maxUnavailable: "35%", wantSurge: 2, wantUnavailable: 1},
		{name: "both round to zero", replicas: 3, maxSurge: "0%", maxUnavailable: "10%", wantSurge: 0, wantUnavailable: 1},
		{name: "unavailable is at most replicas", replicas: 3, maxSurge: "0", maxUnavailable: "9", wantSurge: 0, wantUnavailable: 3},
		{name: "no replicas", replicas: 0, maxSurge: "10%", maxUnavailable: "10%", wantSurge: 0, wantUnavailable: 0},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", test.replicas)
			setLimits(md, test.maxSurge, test.maxUnavailable)
			got := mustDesiredState(t, md).strategy
			if got.maxSurge != test.wantSurge || got.maxUnavailable != test.wantUnavailable {
				t.Errorf("got %+v, want maxSurge %d and maxUnavailable %d", got, test.wantSurge, test.wantUnavailable)
			}
		})
	}
}

func TestAnInvalidSpecNamesItsField(t *testing.T) {
	const rollingUpdate = "spec.rollout.strategy.rollingUpdate"
	tests := []struct {
		name      string
		edit      func(*deployment)
		wantField string
	}{
		{name: "no replicas", edit: func(md *deployment) { md.Spec.Replicas = nil }, wantField: "spec.replicas"},
		{name: "negative replicas", edit: func(md *deployment) { md.Spec.Replicas = new(int32(-1)) }, wantField: "spec.replicas"},
		{name: "both limits zero", edit: func(md *deployment) { setLimits(md, "0", "0") }, wantField: rollingUpdate},
		{name: "a negative number", edit: func(md *deployment) { setLimits(md, "-1", "1") }, wantField: rollingUpdate + ".maxSurge"},
		{name: "a negative percentage", edit: func(md *deployment) { setLimits(md, "1", "-10%") }, wantField: rollingUpdate + ".maxUnavailable"},
		{name: "a word as a limit", edit: func(md *deployment) { setLimits(md, "1", "half") }, wantField: rollingUpdate + ".maxUnavailable"},
		{name: "a name too long for a label", edit: func(md *deployment) { md.Name = strings.Repeat("n", 64) }, wantField: "metadata.name"},
		{
			name:      "two cluster names",
			edit:      func(md *deployment) { md.Spec.Template.Spec.ClusterName = "other" },
			wantField: "spec.template.spec.clusterName",
		},
		{
			name:      "no bootstrap",
			edit:      func(md *deployment) { md.Spec.Template.Spec.Bootstrap.DataSecretName = nil },
			wantField: "spec.template.spec.bootstrap",
		},
		{
			name:      "a version that is not semantic",
			edit:      func(md *deployment) { md.Spec.Template.Spec.Version = "latest" },
			wantField: "spec.template.spec.version",
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 3)
			test.edit(md)
			if got := invalidFieldOf(t, md); got != test.wantField {
				t.Errorf("got the invalid field %q, want %q", got, test.wantField)
			}
		})
	}
}
