package machinedeployment

import (
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestSetRevision(t *testing.T) {
	tests := []struct {
		name                      string
		revision, history         string
		oldRevision               string
		wantRevision, wantHistory string
	}{
		{name: "a new MachineSet", oldRevision: "4", wantRevision: "5"},
		{name: "a revision is never lowered", revision: "7", oldRevision: "4", wantRevision: "7"},
		{name: "a rollback", revision: "2", oldRevision: "4", wantRevision: "5", wantHistory: "2"},
		{name: "a second rollback", revision: "3", history: "1", oldRevision: "4", wantRevision: "5", wantHistory: "1,3"},
		{name: "revisions that are not numbers", revision: "x", oldRevision: "y", wantRevision: "1"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			current := &machineSet{}
			current.Annotations = map[string]string{clusterv1.RevisionAnnotation: test.revision, revisionHistoryAnnotation: test.history}
			old := &machineSet{}
			old.Annotations = map[string]string{clusterv1.RevisionAnnotation: test.oldRevision}

			setRevision(current, []*machineSet{old})
			if got := current.Annotations[clusterv1.RevisionAnnotation]; got != test.wantRevision {
				t.Errorf("got revision %q, want %q", got, test.wantRevision)
			}
			if got := current.Annotations[revisionHistoryAnnotation]; got != test.wantHistory {
				t.Errorf("got history %q, want %q", got, test.wantHistory)
			}
		})
	}
}
