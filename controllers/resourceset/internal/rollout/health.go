package rollout

import (
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/internal/manifest"
)

// Health is what one cluster, or one workload, says about the revision that is rolling out.
type Health struct {
	Result  HealthResult
	Message string
}

// A HealthResult decides whether a wave goes on, waits or halts.
type HealthResult int8

// The results.
const (
	Pending HealthResult = iota
	Passed
	// Skipped says nothing for or against the revision.
	Skipped
	Failed
)

// A HealthCheck judges a live object, given in JSON. sent is when the cluster got the revision.
type HealthCheck func(live []byte, sent time.Time) Health

var workloadChecks = map[schema.GroupKind]HealthCheck{
	{Group: appsv1.GroupName, Kind: "Deployment"}:  decoding(deploymentHealth),
	{Group: appsv1.GroupName, Kind: "DaemonSet"}:   decoding(daemonSetHealth),
	{Group: appsv1.GroupName, Kind: "StatefulSet"}: decoding(statefulSetHealth),
}

// IsWorkload reports whether a kind keeps Pods running.
func IsWorkload(kind schema.GroupKind) bool { return workloadChecks[kind] != nil }

// IsJob reports whether a kind runs once, so that an object which is gone has had its say.
func IsJob(kind schema.GroupKind) bool {
	return kind == schema.GroupKind{Group: batchv1.GroupName, Kind: "Job"}
}

// HealthCheckFor returns nil for a kind that a wave does not wait for.
func HealthCheckFor(kind schema.GroupKind) HealthCheck {
	switch {
	case IsJob(kind):
		return decoding(jobHealth)
	case manifest.IsCustomResource(kind):
		return decoding(customResourceHealth)
	}
	return workloadChecks[kind]
}

func decoding[T appsv1.Deployment | appsv1.DaemonSet | appsv1.StatefulSet | batchv1.Job | customResource](check func(*T, time.Time) Health) HealthCheck {
	return func(live []byte, sent time.Time) Health {
		var workload T
		if json.Unmarshal(live, &workload) != nil {
			return Health{Message: "cannot be read: the server's reply is not a Kubernetes object"}
		}
		return check(&workload, sent)
	}
}

func deploymentHealth(d *appsv1.Deployment, sent time.Time) Health {
	observed := d.Status.ObservedGeneration >= d.Generation
	for _, condition := range d.Status.Conditions {
		if !observed || condition.Type != appsv1.DeploymentProgressing || condition.Reason != "ProgressDeadlineExceeded" {
			continue
		}
		// A fix that leaves the Deployment as it is, such as a missing ConfigMap, does not
		// reset the condition. It goes only once the Pods have recovered.
		updated := condition.LastUpdateTime
		if !updated.IsZero() && updated.Time.Before(sent.Truncate(time.Second)) {
			return Health{Message: "is not ready: it had exceeded its progress deadline before this edit"}
		}
		return Health{Result: Failed, Message: "has exceeded its progress deadline"}
	}
	desired := ptr.Deref(d.Spec.Replicas, 1)
	// While old Pods remain, they may be the ones that are available.
	outdated := max(desired, d.Status.Replicas) - d.Status.UpdatedReplicas
	if d.Spec.Paused {
		outdated = 0
	}
	return podsHealth(observed, outdated, desired-d.Status.AvailableReplicas)
}

func daemonSetHealth(d *appsv1.DaemonSet, _ time.Time) Health {
	desired := d.Status.DesiredNumberScheduled
	outdated := desired - d.Status.UpdatedNumberScheduled
	if d.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		outdated = 0
	}
	return podsHealth(d.Status.ObservedGeneration >= d.Generation, outdated, desired-d.Status.NumberAvailable)
}

func statefulSetHealth(s *appsv1.StatefulSet, _ time.Time) Health {
	desired := ptr.Deref(s.Spec.Replicas, 1)
	outdated := desired - s.Status.UpdatedReplicas
	if strategy := s.Spec.UpdateStrategy; strategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		outdated = 0
	} else if strategy.RollingUpdate != nil {
		outdated -= ptr.Deref(strategy.RollingUpdate.Partition, 0)
	}
	return podsHealth(s.Status.ObservedGeneration >= s.Generation, outdated, desired-s.Status.AvailableReplicas)
}

func podsHealth(observed bool, outdated, unavailable int32) Health {
	switch {
	case !observed:
		return Health{Message: "is not ready: its controller has not seen the edit"}
	case outdated > 0:
		return Health{Message: fmt.Sprintf("is not ready: Pods not updated: %d", outdated)}
	case unavailable > 0:
		return Health{Message: fmt.Sprintf("is not ready: Pods not available: %d", unavailable)}
	}
	return Health{Result: Passed}
}

func jobHealth(job *batchv1.Job, sent time.Time) Health {
	for _, condition := range job.Status.Conditions {
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == batchv1.JobFailed && !condition.LastTransitionTime.IsZero() && condition.LastTransitionTime.Time.Before(sent.Truncate(time.Second)):
			return Health{Message: "had failed before this edit; delete it to go on"}
		case condition.Type == batchv1.JobFailed:
			return Health{Result: Failed, Message: "has failed"}
		case condition.Type == batchv1.JobComplete:
			return Health{Result: Passed}
		}
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		return Health{Result: Passed}
	}
	return Health{Message: "has not finished"}
}
