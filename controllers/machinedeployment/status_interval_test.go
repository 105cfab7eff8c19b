package machinedeployment

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

func TestMinStatusInterval(t *testing.T) {
	tests := []struct {
		name string
		// There are 3 replicas, of which 1 is available, or all if wasComplete.
		wasComplete bool
		change      func(*deployment, *statusInput)
		want        time.Duration
	}{
		{name: "no change", change: func(*deployment, *statusInput) {}, want: 0},
		{
			name:   "a Machine's message",
			change: func(_ *deployment, in *statusInput) { in.machines[0].Status.Conditions[0].Message = "booting" },
			want:   messageInterval,
		},
		{
			name: "the status of a condition",
			change: func(_ *deployment, in *statusInput) {
				in.machines[0].Status.Conditions[0].Status = metav1.ConditionTrue
			},
			want: statusInterval,
		},
		{
			name:   "a counter",
			change: func(_ *deployment, in *statusInput) { in.sets[0].Status.AvailableReplicas = new(int32(2)) },
			want:   statusInterval,
		},
		{
			name:   "the last replica becomes available",
			change: func(_ *deployment, in *statusInput) { in.sets[0].Status.AvailableReplicas = new(int32(3)) },
			want:   0,
		},
		{
			name:        "a replica is no longer up to date",
			wasComplete: true,
			change:      func(_ *deployment, in *statusInput) { in.sets[0].Status.UpToDateReplicas = new(int32(2)) },
			want:        0,
		},
		{name: "a new spec", change: func(md *deployment, _ *statusInput) { md.Generation++ }, want: 0},
		{
			name: "a new spec that is blocked",
			change: func(md *deployment, in *statusInput) {
				md.Generation++
				in.reconciled = false
			},
			want: 0,
		},
		{
			name: "the grace period of a problem ends",
			change: func(_ *deployment, in *statusInput) {
				in.blocker = &problem{reason: reasonFailedScale}
				in.blockedSince = epoch.Add(-stallGracePeriod)
			},
			want: 0,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			before := newDeployment("md", 3)
			set := firstSet(t, before)
			set.Status.UpToDateReplicas = new(int32(3))
			set.Status.AvailableReplicas = new(int32(1))
			if test.wasComplete {
				set.Status.AvailableReplicas = new(int32(3))
			}
			machine := &clusterv1.Machine{}
			machine.Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineReadyCondition, Status: metav1.ConditionFalse, Message: "provisioning"}}
			in := statusInput{sets: []*machineSet{set}, machines: []*clusterv1.Machine{machine}, reconciled: true}
			setStatus(before, in, epoch)

			after := kube.Copy(before)
			test.change(after, &in)
			setStatus(after, in, epoch.Add(time.Millisecond))
			if got := minStatusInterval(before, after); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}
