package main

import (
	"net/http"
	"testing"

	"github.com/tether/tether/hack/internal/plane"
)

func machineSetPatch(user plane.User, fieldManager string, code int) plane.Request {
	return plane.Request{
		User:     user,
		Verb:     "patch",
		Resource: "machinesets",
		URI:      "/apis/cluster.x-k8s.io/v1beta2/namespaces/a/machinesets/b?fieldManager=" + fieldManager,
		Code:     code,
	}
}

func TestTheAuditShowsWhoDidTheWork(t *testing.T) {
	tetherApplies := machineSetPatch(plane.Deployed, "capi-machinedeployment", http.StatusCreated)
	stockApplies := machineSetPatch(plane.Stock, "capi-machinedeployment", http.StatusCreated)
	tests := []struct {
		name         string
		requests     []plane.Request
		tetherWrites []write
		wantDivided  bool
		wantWritten  bool
	}{
		{
			name:         "tether applies the MachineSet, and stock's MachineSet controller patches it",
			requests:     []plane.Request{tetherApplies, machineSetPatch(plane.Stock, "manager", http.StatusOK)},
			tetherWrites: machineDeploymentWrites,
			wantDivided:  true,
			wantWritten:  true,
		},
		{
			name:         "stock applies it instead",
			requests:     []plane.Request{stockApplies},
			tetherWrites: machineDeploymentWrites,
		},
		{
			name:         "both apply it",
			requests:     []plane.Request{tetherApplies, stockApplies},
			tetherWrites: machineDeploymentWrites,
			wantWritten:  true,
		},
		{
			name:         "tether's only apply conflicts",
			requests:     []plane.Request{machineSetPatch(plane.Deployed, "capi-machinedeployment", http.StatusConflict)},
			tetherWrites: machineDeploymentWrites,
			wantDivided:  true,
		},
		{
			name:         "tether lacks a permission",
			requests:     []plane.Request{tetherApplies, machineSetPatch(plane.Deployed, "tether", http.StatusForbidden)},
			tetherWrites: machineDeploymentWrites,
			wantWritten:  true,
		},
		{
			name:         "the install leaves MachineDeployments to stock",
			requests:     []plane.Request{stockApplies},
			tetherWrites: resourceSetWrites,
			wantDivided:  true,
			wantWritten:  true,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			err := checkDivisionOfWork(test.requests, plane.Deployed, test.tetherWrites)
			if (err == nil) != test.wantDivided {
				t.Errorf("checkDivisionOfWork returned %v, want success: %t", err, test.wantDivided)
			}
			err = checkTetherWrote(test.requests, plane.Deployed, []write{applyMachineSet}, test.tetherWrites)
			if (err == nil) != test.wantWritten {
				t.Errorf("checkTetherWrote returned %v, want success: %t", err, test.wantWritten)
			}
		})
	}
}
