package machinedeployment

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestClassifySets(t *testing.T) {
	tests := []struct {
		name string
		// The MachineSet starts as one that the MachineDeployment created.
		removeOwner  bool
		removeLabels []string
		edit         func(*machineSet)
		// alsoSelectedByOther adds the MachineDeployment "other", with the same selector.
		alsoSelectedByOther bool

		wantOwned, wantAdoptable bool
		// wantAmbiguity is what the message must name. It is empty if there should be none.
		wantAmbiguity string
	}{
		{
			name:         "controlled, whatever its labels",
			removeLabels: []string{clusterv1.ClusterNameLabel}, alsoSelectedByOther: true,
			wantOwned: true,
		},
		{
			name:        "labelled with the name",
			removeOwner: true, alsoSelectedByOther: true,
			wantAdoptable: true,
		},
		{
			name:        "only selected",
			removeOwner: true, removeLabels: []string{clusterv1.MachineDeploymentNameLabel},
			wantAdoptable: true,
		},
		{
			name:        "selected by two",
			removeOwner: true, removeLabels: []string{clusterv1.MachineDeploymentNameLabel}, alsoSelectedByOther: true,
			wantAmbiguity: "MachineDeployment other",
		},
		{
			name:        "of another Cluster",
			removeOwner: true, removeLabels: []string{clusterv1.MachineDeploymentNameLabel},
			edit: func(set *machineSet) { set.Labels[clusterv1.ClusterNameLabel] = "staging" },
		},
		{
			name:          "labelled with the name, but not selected",
			removeOwner:   true,
			edit:          func(set *machineSet) { set.Labels[clusterv1.ClusterNameLabel] = "staging" },
			wantAmbiguity: "spec.selector",
		},
		{
			name:          "controlled by an earlier object of the same name",
			edit:          func(set *machineSet) { set.OwnerReferences[0].UID = "earlier" },
			wantAmbiguity: "owner reference",
		},
		{
			name:        "terminating, without an owner",
			removeOwner: true,
			edit:        func(set *machineSet) { set.DeletionTimestamp = new(metav1.NewTime(epoch)) },
		},
		{
			name:         "controlled, without a hash",
			removeLabels: []string{clusterv1.MachineDeploymentUniqueLabel},
			wantOwned:    true, wantAmbiguity: clusterv1.MachineDeploymentUniqueLabel,
		},
		{
			name:        "selected, without a hash",
			removeOwner: true, removeLabels: []string{clusterv1.MachineDeploymentUniqueLabel},
			wantAmbiguity: clusterv1.MachineDeploymentUniqueLabel,
		},
		{
			name:      "being moved",
			edit:      func(set *machineSet) { set.Annotations["clusterctl.cluster.x-k8s.io/delete-for-move"] = "" },
			wantOwned: true, wantAmbiguity: "clusterctl move",
		},
	}
	selectingWholeCluster := func(name string) *deployment {
		md := newDeployment(name, 1)
		md.Spec.Selector.MatchLabels = map[string]string{clusterv1.ClusterNameLabel: "prod"}
		return md
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := selectingWholeCluster("md")
			siblings := []*deployment{md}
			if test.alsoSelectedByOther {
				siblings = append(siblings, selectingWholeCluster("other"))
			}
			set := firstSet(t, md)
			if test.removeOwner {
				set.OwnerReferences = nil
			}
			for _, key := range test.removeLabels {
				delete(set.Labels, key)
			}
			if test.edit != nil {
				test.edit(set)
			}

			got := classifySets(md, []*machineSet{set}, siblings)
			if owned := len(got.owned) == 1; owned != test.wantOwned {
				t.Errorf("got owned=%t", owned)
			}
			if adoptable := len(got.adoptable) == 1; adoptable != test.wantAdoptable {
				t.Errorf("got adoptable=%t", adoptable)
			}
			if test.wantAmbiguity == "" && got.ambiguity != "" {
				t.Errorf("got the ambiguity %q, want none", got.ambiguity)
			}
			namesBoth := strings.Contains(got.ambiguity, set.Name) && strings.Contains(got.ambiguity, test.wantAmbiguity)
			if test.wantAmbiguity != "" && !namesBoth {
				t.Errorf("got the ambiguity %q, want one that names %s and %q", got.ambiguity, set.Name, test.wantAmbiguity)
			}
		})
	}
}
