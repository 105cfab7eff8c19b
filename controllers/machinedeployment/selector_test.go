package machinedeployment

import (
	"maps"
	"math/rand/v2"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func requireIn(key string, values ...string) []metav1.LabelSelectorRequirement {
	return []metav1.LabelSelectorRequirement{{Key: key, Operator: metav1.LabelSelectorOpIn, Values: values}}
}

func TestValidateSelector(t *testing.T) {
	const (
		cluster        = clusterv1.ClusterNameLabel
		deploymentName = clusterv1.MachineDeploymentNameLabel
		setName        = clusterv1.MachineSetNameLabel
		hash           = clusterv1.MachineDeploymentUniqueLabel
	)
	tests := []struct {
		name           string
		matchLabels    labels.Set
		expressions    []metav1.LabelSelectorRequirement
		templateLabels labels.Set
		wantValid      bool
	}{
		{name: "no selector", wantValid: true},
		{name: "its own name", matchLabels: labels.Set{deploymentName: "md"}, templateLabels: labels.Set{deploymentName: "md"}, wantValid: true},
		{name: "an expression with one value", expressions: requireIn("tier", "a"), templateLabels: labels.Set{"tier": "a"}, wantValid: true},
		{name: "another Cluster's name, which is replaced", matchLabels: labels.Set{cluster: "x"}, templateLabels: labels.Set{cluster: "x"}, wantValid: true},
		{name: "a hash, which is replaced", matchLabels: labels.Set{hash: "x"}, templateLabels: labels.Set{hash: "x"}, wantValid: true},
		{
			name:           "other names in the template only",
			matchLabels:    labels.Set{"tier": "a"},
			templateLabels: labels.Set{"tier": "a", deploymentName: "original", setName: "x"},
			wantValid:      true,
		},

		{name: "a label that the template lacks", matchLabels: labels.Set{"tier": "a"}},
		{name: "an expression with two values", expressions: requireIn("tier", "a", "b"), templateLabels: labels.Set{"tier": "a"}},
		{name: "two values for one key", matchLabels: labels.Set{"tier": "a"}, expressions: requireIn("tier", "b"), templateLabels: labels.Set{"tier": "b"}},
		{name: "another MachineDeployment's name", matchLabels: labels.Set{deploymentName: "original"}, templateLabels: labels.Set{deploymentName: "original"}},
		{name: "that name in an expression", expressions: requireIn(deploymentName, "original"), templateLabels: labels.Set{deploymentName: "original"}},
		{name: "an empty name", matchLabels: labels.Set{deploymentName: ""}, templateLabels: labels.Set{deploymentName: ""}},
		{name: "a MachineSet's name", matchLabels: labels.Set{setName: "x"}, templateLabels: labels.Set{setName: "x"}},
		{name: "a hash in an expression", expressions: requireIn(hash, "x"), templateLabels: labels.Set{hash: "x"}},
		{name: "another Cluster's name in an expression", expressions: requireIn(cluster, "x"), templateLabels: labels.Set{cluster: "x"}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 1)
			md.Spec.Selector = metav1.LabelSelector{MatchLabels: test.matchLabels, MatchExpressions: test.expressions}
			md.Spec.Template.Labels = test.templateLabels
			wantField := "spec.selector"
			if test.wantValid {
				wantField = ""
			}
			if got := invalidFieldOf(t, md); got != wantField {
				t.Errorf("got the invalid field %q, want %q", got, wantField)
			}
		})
	}
}

// labelsOfNewMachine are those that the MachineSet controller and the Machine webhook give a Machine.
func labelsOfNewMachine(set *machineSet) labels.Set {
	return labels.Merge(set.Spec.Template.Labels, labels.Set{
		clusterv1.ClusterNameLabel:           set.Spec.ClusterName,
		clusterv1.MachineDeploymentNameLabel: set.Labels[clusterv1.MachineDeploymentNameLabel],
		clusterv1.MachineSetNameLabel:        set.Name,
	})
}

func selectsLabels(t *testing.T, set *machineSet, machineLabels labels.Set) bool {
	t.Helper()
	selector, err := metav1.LabelSelectorAsSelector(&set.Spec.Selector)
	if err != nil {
		t.Fatal(err)
	}
	return selector.Matches(machineLabels)
}

// setRandomSelector usually gives the template the same labels, so that most results are valid.
func setRandomSelector(md *deployment, random *rand.Rand) {
	keys := []string{
		"tier", "zone", clusterv1.ClusterNameLabel, clusterv1.MachineDeploymentNameLabel,
		clusterv1.MachineSetNameLabel, clusterv1.MachineDeploymentUniqueLabel,
	}
	values := []string{"", "other", md.Name, md.Spec.ClusterName}
	selector := metav1.LabelSelector{MatchLabels: labels.Set{}}
	md.Spec.Template.Labels = labels.Set{}
	for range random.IntN(4) {
		key := keys[random.IntN(len(keys))]
		value := values[random.IntN(len(values))]
		md.Spec.Template.Labels[key] = value
		switch random.IntN(3) {
		case 0:
			selector.MatchLabels[key] = value
		case 1:
			selector.MatchExpressions = append(selector.MatchExpressions, requireIn(key, value)...)
		}
	}
	md.Spec.Selector = selector
}

func TestAMachineSetAlwaysSelectsItsMachines(t *testing.T) {
	checked := 0
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		md := newDeployment("md", 1)
		var set *machineSet
		// These Machines are never relabelled, as terminating ones are not.
		var machines []labels.Set
		for range 4 {
			setRandomSelector(md, random)
			desired, err := desiredStateOf(md)
			if err != nil {
				continue
			}
			if set == nil {
				set = firstSet(t, md)
			} else {
				set = desiredMachineSet(desired, set, 1, true)
			}
			machines = append(machines, labelsOfNewMachine(set))

			for _, machine := range machines {
				checked++
				if !selectsLabels(t, set, machine) {
					t.Fatalf("seed %d: the selector %v misses a Machine with %v", seed, set.Spec.Selector, machine)
				}
			}
			if !selectsLabels(t, set, set.Spec.Template.Labels) {
				t.Fatalf("seed %d: the webhook would refuse the selector %v for the template's %v", seed, set.Spec.Selector, set.Spec.Template.Labels)
			}
			sibling := labels.Merge(labelsOfNewMachine(set), labels.Set{clusterv1.MachineDeploymentUniqueLabel: "another-hash"})
			if selectsLabels(t, set, sibling) {
				t.Fatalf("seed %d: the selector %v matches another MachineSet's Machine", seed, set.Spec.Selector)
			}
		}
	}
	if checked < 3000 {
		t.Errorf("only %d Machines were checked, because too few selectors were valid", checked)
	}
}

func TestAnUnchangedSelectorReachesTheMachineSetWhole(t *testing.T) {
	md := newDeployment("md", 1)
	md.Spec.Selector = metav1.LabelSelector{MatchLabels: labels.Set{"tier": "a"}, MatchExpressions: requireIn("zone", "east")}
	md.Spec.Template.Labels = labels.Set{"tier": "a", "zone": "east"}
	set := firstSet(t, md)

	got := machineSetSelector(mustDesiredState(t, md), set)
	want := labels.Set{"tier": "a", clusterv1.ClusterNameLabel: "prod", clusterv1.MachineDeploymentUniqueLabel: templateHash(set)}
	if !maps.Equal(got.MatchLabels, want) || len(got.MatchExpressions) != 1 {
		t.Errorf("got %v", got)
	}
}

func TestCorrectingACopiedSelectorRepairsItsMachineSet(t *testing.T) {
	md := newDeployment("copy", 1)
	set := firstSet(t, md)
	set.Spec.Selector.MatchLabels[clusterv1.MachineDeploymentNameLabel] = "original"

	repaired := desiredMachineSet(mustDesiredState(t, md), set, 1, true)
	if !selectsLabels(t, repaired, labelsOfNewMachine(set)) {
		t.Errorf("the selector %v still misses the Machines", repaired.Spec.Selector)
	}
}
