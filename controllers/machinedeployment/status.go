package machinedeployment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	// stalledCondition is tether's own. It is there only while it is True.
	stalledCondition = "Stalled"
	// slowDeletion is when a terminating Machine is worth naming.
	slowDeletion = 15 * time.Minute
)

// A stall is why a pass could not do its work. The zero stall is none.
type stall struct{ reason, message string }

// findings are what a pass has learnt, and all that the status is made from.
type findings struct {
	owned        []*machineSet
	machinesSeen []*clusterv1.Machine
	// missing says of each template that cannot be used why not.
	missing []string
	stall   stall
	// setsInDoubt is set if there may be sets besides the owned ones.
	setsInDoubt, converged bool
}

// report ends a pass. It writes the status whatever err is.
func (p *pass) report(ctx context.Context, err error) (queue.Outcome, error) {
	err = cmp.Or(err, p.editStatus(ctx, func(d *deployment) { p.writeTo(d, p.now) }))
	if next := nextDeadline(p.md, p.machinesSeen, p.now); !next.IsZero() {
		// Set here, and not as the outcome, so that it also holds after an error.
		p.queue.AddAfter(kube.KeyOf(p.md), queue.Urgent, time.Until(next))
	}
	return queue.Done(), err
}

func (p *pass) editStatus(ctx context.Context, change func(*deployment)) error {
	return p.EditStatus(ctx, func(d *deployment) {
		change(d)
		if paused, ours := p.config.Mode.PausedCondition(d, p.cluster, kube.MachineDeployments.Kind.Kind); ours {
			status.Set(&d.Status.Conditions, d.Generation, metav1.NewTime(p.now), paused)
		}
	})
}

// nextDeadline is when the passing of time alone changes the plan or the status, or zero.
func nextDeadline(d *deployment, machines []*clusterv1.Machine, now time.Time) time.Time {
	deadlines := []time.Time{d.Spec.Rollout.After.Time}
	for _, machine := range machines {
		if meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineUpToDateCondition) == nil {
			deadlines = append(deadlines, machine.CreationTimestamp.Add(status.NewMachineGrace))
		}
		if machine.DeletionTimestamp != nil {
			deadlines = append(deadlines, machine.DeletionTimestamp.Add(slowDeletion))
		}
	}
	if deadlines = slices.DeleteFunc(deadlines, func(t time.Time) bool { return !t.After(now) }); len(deadlines) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(deadlines, time.Time.Compare)
}

// countReplicas leaves a count out if no set reports it.
func countReplicas(sets []*machineSet) (total clusterv1.MachineDeploymentStatus) {
	add := func(sum **int32, count *int32) {
		if count != nil {
			*sum = new(ptr.Deref(*sum, 0) + *count)
		}
	}
	versions := map[string]int32{}
	for _, set := range sets {
		add(&total.Replicas, set.Status.Replicas)
		add(&total.ReadyReplicas, set.Status.ReadyReplicas)
		add(&total.AvailableReplicas, set.Status.AvailableReplicas)
		add(&total.UpToDateReplicas, set.Status.UpToDateReplicas)
		for _, v := range set.Status.Versions {
			versions[v.Version] += v.Replicas
		}
	}
	total.Versions = status.Versions(versions)
	return total
}

// writeTo sets all of the status but the Paused condition.
func (f findings) writeTo(d *deployment, now time.Time) {
	in, invalid := intentOf(d)
	s := &d.Status
	if !f.setsInDoubt {
		total := countReplicas(f.owned)
		s.Replicas, s.ReadyReplicas, s.AvailableReplicas, s.UpToDateReplicas, s.Versions =
			total.Replicas, total.ReadyReplicas, total.AvailableReplicas, total.UpToDateReplicas, total.Versions
		f.writeDeprecated(in, now)
	}
	if selector, err := metav1.LabelSelectorAsSelector(in.selector); err == nil {
		s.Selector = selector.String()
	}
	if f.converged {
		s.ObservedGeneration = d.Generation
	}

	outdated := status.Having(f.machinesSeen, clusterv1.MachineUpToDateCondition, metav1.ConditionFalse)
	conditions := append(status.OfMachines(f.machinesSeen, now),
		status.Flag(clusterv1.RollingOutCondition, len(outdated) > 0, status.Digest(outdated, clusterv1.MachineUpToDateCondition)),
		f.deleting(d, now))
	unknown := func(reason, message string) {
		s.Phase = string(clusterv1.MachineDeploymentPhaseUnknown)
		for _, conditionType := range []string{clusterv1.AvailableCondition, clusterv1.ScalingUpCondition, clusterv1.ScalingDownCondition} {
			conditions = append(conditions, status.Unknown(conditionType, reason, message))
		}
	}
	switch {
	case f.setsInDoubt:
		unknown(clusterv1.InternalErrorReason, f.stall.message)
	case errors.Is(invalid, errNoReplicas):
		unknown(clusterv1.WaitingForReplicasSetReason, invalid.Error())
	default:
		s.Phase, conditions = string(phaseOf(in)), append(conditions, f.sizeConditions(in, now)...)
	}
	if f.stall == (stall{}) {
		meta.RemoveStatusCondition(&s.Conditions, stalledCondition)
	} else {
		conditions = append(conditions, metav1.Condition{Type: stalledCondition, Status: metav1.ConditionTrue, Reason: f.stall.reason, Message: f.stall.message})
	}
	status.Set(&s.Conditions, d.Generation, metav1.NewTime(now), conditions...)
}

func phaseOf(in intent) clusterv1.MachineDeploymentPhase {
	switch have := int(ptr.Deref(in.Status.Replicas, 0)); {
	case in.DeletionTimestamp != nil || have > in.replicas:
		return clusterv1.MachineDeploymentPhaseScalingDown
	case have < in.replicas:
		return clusterv1.MachineDeploymentPhaseScalingUp
	}
	return clusterv1.MachineDeploymentPhaseRunning
}

// sizeConditions are Available, ScalingUp and ScalingDown.
func (f findings) sizeConditions(in intent, now time.Time) []metav1.Condition {
	available := status.Unknown(clusterv1.AvailableCondition, clusterv1.MachineDeploymentAvailableWaitingForAvailableReplicasSetReason, "No MachineSet has reported yet")
	if count := in.Status.AvailableReplicas; count != nil {
		if available = status.Flag(clusterv1.AvailableCondition, int(*count) >= in.floor(), ""); int(*count) < in.floor() {
			available.Message = shortfall(*count, in.floor())
		}
	}

	wanted := int32(in.replicas)
	if in.DeletionTimestamp != nil {
		wanted = 0
	}
	up, down := status.Scaling(ptr.Deref(in.Status.Replicas, 0), wanted)
	if len(f.missing) > 0 {
		up.Message = strings.TrimPrefix(up.Message+"\nNo Machine can be made: "+strings.Join(f.missing, "; "), "\n")
	}
	if down.Status == metav1.ConditionTrue {
		down.Message += f.slowDeletions(now)
	}
	return []metav1.Condition{available, up, down}
}

func shortfall(available int32, floor int) string {
	return fmt.Sprintf("%d replicas are available, and %d are required", available, floor)
}

func (f findings) deleting(d *deployment, now time.Time) metav1.Condition {
	switch {
	case f.setsInDoubt:
		return status.Unknown(clusterv1.DeletingCondition, clusterv1.InternalErrorReason, f.stall.message)
	case d.DeletionTimestamp == nil:
		return status.Flag(clusterv1.DeletingCondition, false, "")
	}
	return status.Flag(clusterv1.DeletingCondition, true,
		fmt.Sprintf("Waiting for %d MachineSets and %d Machines to go%s", len(f.owned), len(f.machinesSeen), f.slowDeletions(now)))
}

func (f findings) slowDeletions(now time.Time) string {
	slow := slices.DeleteFunc(slices.Clone(f.machinesSeen), func(machine *clusterv1.Machine) bool {
		return machine.DeletionTimestamp == nil || now.Sub(machine.DeletionTimestamp.Time) < slowDeletion
	})
	if len(slow) == 0 {
		return ""
	}
	return fmt.Sprintf("\nTerminating for more than %.0f minutes:\n%s", slowDeletion.Minutes(), status.Digest(slow, clusterv1.MachineDeletingCondition))
}
