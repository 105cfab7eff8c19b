package machinedeployment

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestPhaseAndReplicaConditions(t *testing.T) {
	tests := []struct {
		name string
		// The MachineDeployment has 3 replicas and maxUnavailable 1.
		existing, available int32
		edit                func(*deployment, *statusInput)

		wantPhase clusterv1.MachineDeploymentPhase
		// These are reasons.
		wantAvailable, wantScalingUp, wantScalingDown string
	}{
		{
			name: "complete", existing: 3, available: 3,
			wantPhase: "Running", wantAvailable: "Available", wantScalingUp: "NotScalingUp", wantScalingDown: "NotScalingDown",
		},
		{
			name: "at the minimum", existing: 2, available: 2,
			wantPhase: "ScalingUp", wantAvailable: "Available", wantScalingUp: "ScalingUp", wantScalingDown: "NotScalingDown",
		},
		{
			name: "surging, and below the minimum", existing: 4, available: 1,
			wantPhase: "ScalingDown", wantAvailable: "NotAvailable", wantScalingUp: "NotScalingUp", wantScalingDown: "ScalingDown",
		},
		{
			name: "being deleted", existing: 2, available: 2,
			edit:      func(md *deployment, _ *statusInput) { md.DeletionTimestamp = new(metav1.NewTime(epoch)) },
			wantPhase: "ScalingDown", wantAvailable: "Available", wantScalingUp: "NotScalingUp", wantScalingDown: "ScalingDown",
		},
		{
			name: "spec.replicas is not set", existing: 3, available: 3,
			edit:      func(md *deployment, _ *statusInput) { md.Spec.Replicas = nil },
			wantPhase: "Unknown", wantAvailable: "WaitingForReplicasSet", wantScalingUp: "WaitingForReplicasSet", wantScalingDown: "WaitingForReplicasSet",
		},
		{
			name: "there may be more MachineSets", existing: 3, available: 3,
			edit:      func(_ *deployment, in *statusInput) { in.setsUncertain = true },
			wantPhase: "Unknown", wantAvailable: "InternalError", wantScalingUp: "InternalError", wantScalingDown: "InternalError",
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			md := newDeployment("md", 3)
			setLimits(md, "1", "1")
			set := firstSet(t, md)
			set.Status.Replicas = &test.existing
			set.Status.AvailableReplicas = &test.available
			in := statusInput{sets: []*machineSet{set}}
			if test.edit != nil {
				test.edit(md, &in)
			}

			setStatus(md, in, epoch)
			if md.Status.Phase != string(test.wantPhase) {
				t.Errorf("got the phase %s, want %s", md.Status.Phase, test.wantPhase)
			}
			for conditionType, want := range map[string]string{
				clusterv1.AvailableCondition:   test.wantAvailable,
				clusterv1.ScalingUpCondition:   test.wantScalingUp,
				clusterv1.ScalingDownCondition: test.wantScalingDown,
			} {
				if got := meta.FindStatusCondition(md.Status.Conditions, conditionType); got == nil || got.Reason != want {
					t.Errorf("%s is %v, want the reason %s", conditionType, got, want)
				}
			}
		})
	}
}

// The API server refuses a whole status if one field is over the CRD's limit.
func TestTheStatusFitsTheCRDWhateverOthersWrite(t *testing.T) {
	const (
		conditionMessageLimit  = 32768
		deprecatedMessageLimit = 10240
		selectorLimit          = 4096
		versionsLimit          = 100
	)
	long := strings.Repeat("x", 2*conditionMessageLimit)
	md := newDeployment("md", 0)
	md.Spec.Selector.MatchLabels = map[string]string{}
	for i := range 100 {
		md.Spec.Selector.MatchLabels[fmt.Sprint("label-", i)] = strings.Repeat("v", 63)
	}
	md.Spec.Template.Labels = md.Spec.Selector.MatchLabels
	set := firstSet(t, md)
	set.Status.Replicas = new(int32(1))
	for i := range versionsLimit + 1 {
		set.Status.Versions = append(set.Status.Versions, clusterv1.StatusVersion{Version: fmt.Sprint("v1.34.", i)})
	}
	set.SetV1Beta1Conditions(clusterv1.Conditions{{Type: clusterv1.ReadyV1Beta1Condition, Message: long}})
	machine := &clusterv1.Machine{}
	machine.DeletionTimestamp = new(metav1.NewTime(epoch.Add(-time.Hour)))
	for _, conditionType := range []string{
		clusterv1.MachineReadyCondition, clusterv1.MachineUpToDateCondition, clusterv1.MachineDeletingCondition,
		clusterv1.MachineHealthCheckSucceededCondition, clusterv1.MachineOwnerRemediatedCondition,
	} {
		machine.Status.Conditions = append(machine.Status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Message: long})
	}

	setStatus(md, statusInput{
		sets:             []*machineSet{set},
		machines:         []*clusterv1.Machine{machine},
		templateProblems: []problem{{reason: reasonTemplateUnreadable, message: long}},
		blocker:          &problem{reason: reasonFailedScale, message: long},
	}, epoch)
	for _, c := range md.Status.Conditions {
		if len(c.Message) > conditionMessageLimit {
			t.Errorf("the message of %s has %d bytes", c.Type, len(c.Message))
		}
	}
	for _, c := range md.GetV1Beta1Conditions() {
		if len(c.Message) > deprecatedMessageLimit {
			t.Errorf("the message of the deprecated %s has %d bytes", c.Type, len(c.Message))
		}
	}
	if len(md.Status.Versions) > versionsLimit {
		t.Errorf("there are %d versions", len(md.Status.Versions))
	}
	if len(md.Status.Selector) > selectorLimit {
		t.Errorf("the selector has %d bytes", len(md.Status.Selector))
	}
}
