package machinedeployment

import (
	"testing"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
)

func TestWhichChangesStartARollout(t *testing.T) {
	tests := []struct {
		name string
		edit func(*deployment)
		// wantCause is empty if no MachineSet should be created.
		wantCause cause
	}{
		{
			name:      "the version",
			edit:      func(md *deployment) { md.Spec.Template.Spec.Version = "v1.35.0" },
			wantCause: causeTemplateChanged,
		},
		{
			name:      "the failure domain",
			edit:      func(md *deployment) { md.Spec.Template.Spec.FailureDomain = "east" },
			wantCause: causeTemplateChanged,
		},
		{
			name:      "the infrastructure template",
			edit:      func(md *deployment) { md.Spec.Template.Spec.InfrastructureRef.Name = "b" },
			wantCause: causeTemplateChanged,
		},
		{
			name:      "the bootstrap Secret",
			edit:      func(md *deployment) { md.Spec.Template.Spec.Bootstrap.DataSecretName = new("") },
			wantCause: causeTemplateChanged,
		},
		{
			name:      "the bootstrap template",
			edit:      func(md *deployment) { md.Spec.Template.Spec.Bootstrap.ConfigRef.Name = "b" },
			wantCause: causeTemplateChanged,
		},
		{
			name:      "rollout.after is reached",
			edit:      func(md *deployment) { md.Spec.Rollout.After.Time = epoch.Add(time.Second) },
			wantCause: causeRolloutAfter,
		},
		{
			name: "rollout.after is the second in which the MachineSet was created",
			edit: func(md *deployment) { md.Spec.Rollout.After.Time = epoch },
		},
		{
			name: "rollout.after is in the future",
			edit: func(md *deployment) { md.Spec.Rollout.After.Time = epoch.Add(time.Hour) },
		},
		{
			name: "the version loses its leading v",
			edit: func(md *deployment) { md.Spec.Template.Spec.Version = "1.34.0" },
		},
		{
			name: "the template's labels",
			edit: func(md *deployment) { md.Spec.Template.Labels = map[string]string{"a": "b"} },
		},
		{
			name: "the taints",
			edit: func(md *deployment) { md.Spec.Template.Spec.Taints = []clusterv1.MachineTaint{{Key: "a"}} },
		},
		{
			name: "the UID, as after a restore",
			edit: func(md *deployment) { md.UID = "restored" },
		},
	}
	usedNames := map[string]bool{}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 3)
			observed := observe([]*machineSet{firstSet(t, md)}, epoch.Add(time.Minute))
			test.edit(md)

			current := plan(mustDesiredState(t, md), observed)[0]
			created := current.before == nil
			if created != (test.wantCause != "") || current.cause != test.wantCause {
				t.Errorf("got created=%t with cause %q, want cause %q", created, current.cause, test.wantCause)
			}
			if created && usedNames[current.after.Name] {
				t.Errorf("another change also leads to the name %s", current.after.Name)
			}
			usedNames[current.after.Name] = true
			if again := plan(mustDesiredState(t, md), observed)[0]; again.after.Name != current.after.Name {
				t.Errorf("a second leader would create %s as well as %s", again.after.Name, current.after.Name)
			}
		})
	}
}

func TestOldSetsKeepTheirSizeWhileTheNewOneCannotBeCreated(t *testing.T) {
	md := newDeployment("md", 3)
	setLimits(md, "0", "2")
	old := firstSet(t, md)
	md.Spec.Template.Spec.Version = "v1.35.0"
	observed := observe([]*machineSet{old}, epoch)
	observed.machines = availableMachines(old)

	if steps := plan(mustDesiredState(t, md), observed); len(steps) != 2 || specReplicas(steps[1].after) != 1 {
		t.Fatalf("with its templates, the rollout should scale the old MachineSet to 1; got %+v", steps)
	}
	observed.templatesUsable = false
	if steps := plan(mustDesiredState(t, md), observed); len(steps) != 1 || specReplicas(steps[0].after) != 3 {
		t.Errorf("without its templates, the old MachineSet should stay at 3; got %+v", steps)
	}
}

func TestAnnotationsThatHandOverOrPauseAreNotPropagated(t *testing.T) {
	md := newDeployment("md", 3)
	md.Annotations = map[string]string{
		clusterv1.PausedAnnotation:      handover.Value,
		handover.TetherPausedAnnotation: "true",
		handover.ReleasingAnnotation:    "true",
		"team":                          "blue",
	}
	md.Spec.Template.Annotations = md.Annotations

	set := firstSet(t, md)
	for key := range md.Annotations {
		_, onSet := set.Annotations[key]
		_, onMachines := set.Spec.Template.Annotations[key]
		if want := key == "team"; onSet != want || onMachines != want {
			t.Errorf("%s is on the MachineSet: %t, and on its Machines: %t; want %t", key, onSet, onMachines, want)
		}
	}
}
