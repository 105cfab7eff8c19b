package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	// NewMachineGrace is how long a Machine may lack its UpToDate condition unremarked.
	NewMachineGrace = 10 * time.Second
	// few is how many names, or distinct messages, a condition lists.
	few = 3
)

// machineConditions are those that this package and the workers read.
var machineConditions = []string{
	clusterv1.MachineAvailableCondition, clusterv1.MachineReadyCondition, clusterv1.MachineUpToDateCondition,
	clusterv1.MachineHealthCheckSucceededCondition, clusterv1.MachineOwnerRemediatedCondition, clusterv1.MachineDeletingCondition,
}

// TrimMachine drops from a Machine's status what no owner's status is made of.
func TrimMachine(machine *clusterv1.Machine) {
	var kept []metav1.Condition
	for _, c := range machine.Status.Conditions {
		if slices.Contains(machineConditions, c.Type) {
			kept = append(kept, metav1.Condition{Type: c.Type, Status: c.Status, Message: c.Message})
		}
	}
	machine.Status = clusterv1.MachineStatus{Conditions: kept}
}

// Having returns the Machines whose condition has a status.
func Having(machines []*clusterv1.Machine, conditionType string, status metav1.ConditionStatus) []*clusterv1.Machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool {
		return !meta.IsStatusConditionPresentAndEqual(m.Status.Conditions, conditionType, status)
	})
}

// OfMachines returns the MachinesReady, MachinesUpToDate and Remediating conditions.
func OfMachines(machines []*clusterv1.Machine, now time.Time) []metav1.Condition {
	judged := slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool {
		return now.Sub(m.CreationTimestamp.Time) < NewMachineGrace && meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineUpToDateCondition) == nil
	})
	unhealthy := Having(machines, clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse)
	doomed := Having(unhealthy, clusterv1.MachineOwnerRemediatedCondition, metav1.ConditionFalse)
	remediating := Flag(clusterv1.RemediatingCondition, len(doomed) > 0, Digest(doomed, clusterv1.MachineOwnerRemediatedCondition))
	if len(doomed) == 0 && len(unhealthy) > 0 {
		remediating.Message = "Unhealthy, but left to another remediation: " + Names(unhealthy)
	}
	return []metav1.Condition{
		all(clusterv1.MachinesReadyCondition, machines, clusterv1.MachineReadyCondition),
		all(clusterv1.MachinesUpToDateCondition, judged, clusterv1.MachineUpToDateCondition),
		remediating,
	}
}

// all says whether a condition is True on every Machine. False outranks Unknown.
func all(conditionType string, machines []*clusterv1.Machine, each string) metav1.Condition {
	failing := Having(machines, each, metav1.ConditionFalse)
	unproven := slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool { return meta.IsStatusConditionTrue(m.Status.Conditions, each) })
	switch {
	case len(machines) == 0:
		return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: clusterv1.NoReplicasReason}
	case len(failing) > 0:
		return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: "Not" + each, Message: Digest(failing, each)}
	case len(unproven) > 0:
		return Unknown(conditionType, each+"Unknown", Digest(unproven, each))
	}
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: each}
}

// Digest lists what Machines say in a condition. The commonest message leads.
func Digest(machines []*clusterv1.Machine, conditionType string) string {
	saying := map[string][]*clusterv1.Machine{}
	for _, machine := range machines {
		message := conditionType + " is not reported yet"
		if c := meta.FindStatusCondition(machine.Status.Conditions, conditionType); c != nil {
			message = cmp.Or(c.Message, conditionType+" is "+string(c.Status))
		}
		saying[message] = append(saying[message], machine)
	}
	messages := slices.SortedFunc(maps.Keys(saying), func(a, b string) int { return cmp.Or(len(saying[b])-len(saying[a]), cmp.Compare(a, b)) })

	var lines []string
	rest := len(machines)
	for _, message := range messages[:min(len(messages), few)] {
		rest -= len(saying[message])
		separator := " "
		if strings.HasPrefix(message, "* ") {
			separator = "\n"
		}
		lines = append(lines, "* "+Names(saying[message])+":"+strings.ReplaceAll(separator+message, "\n", "\n  "))
	}
	if rest > 0 {
		lines = append(lines, fmt.Sprintf("* %d more, for other reasons", rest))
	}
	return strings.Join(lines, "\n")
}

// Names reads "Machine a" or "Machines a, b, c and 2 more".
func Names(machines []*clusterv1.Machine) string {
	var names []string
	for _, machine := range machines {
		names = append(names, machine.Name)
	}
	slices.Sort(names)
	switch {
	case len(names) == 1:
		return "Machine " + names[0]
	case len(names) > few:
		return fmt.Sprintf("Machines %s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return "Machines " + strings.Join(names, ", ")
}

// Versions lists the replicas of each Kubernetes version, the oldest first.
func Versions(replicas map[string]int32) (versions []clusterv1.StatusVersion) {
	for name, count := range replicas {
		if name != "" {
			versions = append(versions, clusterv1.StatusVersion{Version: name, Replicas: count})
		}
	}
	slices.SortFunc(versions, func(a, b clusterv1.StatusVersion) int {
		return cmp.Or(compareVersions(a.Version, b.Version), cmp.Compare(a.Version, b.Version))
	})
	return versions
}

// compareVersions puts what does not parse last.
func compareVersions(a, b string) int {
	parsed, err := version.ParseSemantic(a)
	if _, otherErr := version.ParseSemantic(b); err != nil && otherErr != nil {
		return 0
	} else if err != nil {
		return 1
	} else if otherErr != nil {
		return -1
	}
	order, _ := parsed.Compare(b)
	return order
}
