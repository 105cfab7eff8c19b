package machinedeployment

import (
	"strconv"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// revisionHistoryAnnotation lists the revisions that a MachineSet had before its present one.
const revisionHistoryAnnotation = "machinedeployment.clusters.x-k8s.io/revision-history"

// setRevision gives the current MachineSet a revision above that of every old
// one, and never lowers it. After a rollback from revision 4 to the MachineSet
// of revision 2, that MachineSet has revision 5, and "2" in its history.
func setRevision(current *machineSet, old []*machineSet) {
	next := int64(1)
	for _, set := range old {
		next = max(next, revisionOf(set)+1)
	}
	previous := revisionOf(current)
	if previous >= next {
		return
	}
	current.Annotations[clusterv1.RevisionAnnotation] = strconv.FormatInt(next, 10)
	if previous > 0 {
		history := current.Annotations[revisionHistoryAnnotation]
		if history != "" {
			history += ","
		}
		current.Annotations[revisionHistoryAnnotation] = history + strconv.FormatInt(previous, 10)
	}
}

// revisionOf is 0 if the annotation is missing or is not a number.
func revisionOf(set *machineSet) int64 {
	revision, _ := strconv.ParseInt(set.Annotations[clusterv1.RevisionAnnotation], 10, 32)
	return revision
}
