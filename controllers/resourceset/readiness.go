package resourceset

import (
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/remote"
)

// workloads judge the kinds that a wave waits for.
var workloads = map[schema.GroupKind]func(live []byte) (trial, error){
	{Group: appsv1.GroupName, Kind: "Deployment"}:  decoding(deploymentTrial),
	{Group: appsv1.GroupName, Kind: "DaemonSet"}:   decoding(daemonSetTrial),
	{Group: appsv1.GroupName, Kind: "StatefulSet"}: decoding(statefulSetTrial),
}

func decoding[T appsv1.Deployment | appsv1.DaemonSet | appsv1.StatefulSet](judge func(*T) trial) func([]byte) (trial, error) {
	return func(live []byte) (trial, error) {
		var workload T
		if json.Unmarshal(live, &workload) != nil {
			return trial{}, object.ErrBadReply
		}
		return judge(&workload), nil
	}
}

// inspect reads an edition's workloads. A failure outweighs one that is not ready yet.
func (c *courier) inspect(ctx context.Context, e *edition) trial {
	verdict := trial{result: trialPassed}
	for workload := range e.allObjects() {
		judge := workloads[workload.Kind.GroupKind()]
		if judge == nil {
			continue
		}
		var live []byte
		var one trial
		client, err := object.Find(ctx, c.connection, workload)
		if err == nil {
			live, err = client.Read(ctx)
		}
		if err == nil {
			one, err = judge(live)
		}
		if err != nil {
			one = trial{why: "cannot be read: " + explain(err, true)}
		}
		one.why = excerpt(workload.String()) + " " + one.why
		if one.result == trialFailed || remote.Broken(err) {
			c.noteIfBroken(err)
			return one
		} else if one.result == trialPending && verdict.result == trialPassed {
			verdict = one
		}
	}
	return verdict
}

func deploymentTrial(d *appsv1.Deployment) trial {
	seen, want := d.Status.ObservedGeneration >= d.Generation, ptr.Deref(d.Spec.Replicas, 1)
	for _, condition := range d.Status.Conditions {
		if seen && condition.Type == appsv1.DeploymentProgressing && condition.Reason == "ProgressDeadlineExceeded" {
			return trial{result: trialFailed, why: "has exceeded its progress deadline"}
		}
	}
	// While old Pods remain, they may be the ones that are available.
	outdated := max(want, d.Status.Replicas) - d.Status.UpdatedReplicas
	if d.Spec.Paused {
		outdated = 0
	}
	return podsTrial(seen, outdated, want-d.Status.AvailableReplicas)
}

func daemonSetTrial(d *appsv1.DaemonSet) trial {
	want := d.Status.DesiredNumberScheduled
	outdated := want - d.Status.UpdatedNumberScheduled
	if d.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		outdated = 0
	}
	return podsTrial(d.Status.ObservedGeneration >= d.Generation, outdated, want-d.Status.NumberAvailable)
}

func statefulSetTrial(s *appsv1.StatefulSet) trial {
	want := ptr.Deref(s.Spec.Replicas, 1)
	outdated := want - s.Status.UpdatedReplicas
	if strategy := s.Spec.UpdateStrategy; strategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		outdated = 0
	} else if strategy.RollingUpdate != nil {
		outdated -= ptr.Deref(strategy.RollingUpdate.Partition, 0)
	}
	return podsTrial(s.Status.ObservedGeneration >= s.Generation, outdated, want-s.Status.AvailableReplicas)
}

func podsTrial(seen bool, outdated, unavailable int32) trial {
	switch {
	case !seen:
		return trial{why: "is not ready: its controller has not seen the edit"}
	case outdated > 0:
		return trial{why: fmt.Sprintf("is not ready: Pods not updated: %d", outdated)}
	case unavailable > 0:
		return trial{why: fmt.Sprintf("is not ready: Pods not available: %d", unavailable)}
	}
	return trial{result: trialPassed}
}
