package machinedeployment

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// These are the names and hashes that the first release computes. Two releases
// can lead at once during an upgrade. If they disagreed on a name, each would
// create its own MachineSet for the same rollout. Never change these values.
func TestMachineSetNamesAndHashesAreThoseOfTheFirstRelease(t *testing.T) {
	tests := []struct {
		name string
		edit func(*deployment)
		// takenNames maps the names that other MachineSets have to their UIDs.
		takenNames map[string]types.UID
		wantName   string
		wantHash   string
	}{
		{name: "the fixture as it is", wantName: "md-lc6zh", wantHash: "4219171802-lc6zh"},
		{
			name:     "a version without the leading v",
			edit:     func(md *deployment) { md.Spec.Template.Spec.Version = "1.34.0" },
			wantName: "md-lc6zh", wantHash: "4219171802-lc6zh",
		},
		{
			name: "fields that are updated in place",
			edit: func(md *deployment) {
				md.UID = "restored"
				md.Spec.Replicas = new(int32(9))
				md.Spec.Template.Labels = map[string]string{"tier": "gold"}
				md.Spec.Template.Spec.MinReadySeconds = new(int32(5))
			},
			wantName: "md-lc6zh", wantHash: "4219171802-lc6zh",
		},
		{
			name:     "the longest name",
			edit:     func(md *deployment) { md.Name = strings.Repeat("n", 63) },
			wantName: strings.Repeat("n", 58) + "gp84b", wantHash: "3799643419-gp84b",
		},
		{
			name:     "no version",
			edit:     func(md *deployment) { md.Spec.Template.Spec.Version = "" },
			wantName: "md-5c65d", wantHash: "3973541785-5c65d",
		},
		{
			name:     "a failure domain",
			edit:     func(md *deployment) { md.Spec.Template.Spec.FailureDomain = "east" },
			wantName: "md-krkg8", wantHash: "4095638032-krkg8",
		},
		{
			name:     "an empty dataSecretName",
			edit:     func(md *deployment) { md.Spec.Template.Spec.Bootstrap.DataSecretName = new("") },
			wantName: "md-69k7t", wantHash: "975928769-69k7t",
		},
		{
			name: "a bootstrap template",
			edit: func(md *deployment) {
				md.Spec.Template.Spec.Bootstrap = clusterv1.Bootstrap{ConfigRef: clusterv1.ContractVersionedObjectReference{
					APIGroup: "bootstrap.example.com", Kind: "ConfigTemplate", Name: "b",
				}}
			},
			wantName: "md-dqr9q", wantHash: "1804382108-dqr9q",
		},
		{
			name:     "rollout.after",
			edit:     func(md *deployment) { md.Spec.Rollout.After = metav1.Unix(1_800_000_000, 0) },
			wantName: "md-m749m", wantHash: "1630282502-m749m",
		},
		{
			name:       "the first name is taken",
			takenNames: map[string]types.UID{"md-lc6zh": "uid-1"},
			wantName:   "md-grxcw", wantHash: "3393644191-grxcw",
		},
		{
			name:       "the first two names are taken",
			takenNames: map[string]types.UID{"md-lc6zh": "uid-1", "md-grxcw": "uid-2"},
			wantName:   "md-k85sc", wantHash: "3472920229-k85sc",
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 3)
			if test.edit != nil {
				test.edit(md)
			}
			observed := observe(nil, epoch)
			observed.nameTakenBy = func(name string) types.UID { return test.takenNames[name] }

			set := plan(mustDesiredState(t, md), observed)[0].after
			hash := set.Labels[clusterv1.MachineDeploymentUniqueLabel]
			if set.Name != test.wantName || hash != test.wantHash {
				t.Errorf("got %s with hash %s, want %s with hash %s", set.Name, hash, test.wantName, test.wantHash)
			}
		})
	}
}
