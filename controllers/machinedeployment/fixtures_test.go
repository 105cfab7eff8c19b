package machinedeployment

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

var epoch = time.Unix(1_800_000_000, 0)

func newDeployment(name string, replicas int32) *deployment {
	d := &deployment{}
	d.ObjectMeta = metav1.ObjectMeta{Namespace: "fleet", Name: name, UID: types.UID(name + "-uid"), Annotations: map[string]string{}}
	d.Spec.ClusterName, d.Spec.Replicas = "prod", &replicas
	d.Spec.Template.Spec = clusterv1.MachineSpec{
		ClusterName: "prod", Version: "v1.34.0", Bootstrap: clusterv1.Bootstrap{DataSecretName: new("data")},
		InfrastructureRef: reference{APIGroup: "example.com", Kind: "MachineTemplate", Name: "a"},
	}
	return d
}

func (d *deployment) limit(surge, unavailable string) *deployment {
	d.Spec.Rollout.Strategy.RollingUpdate = clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{
		MaxSurge: new(intstr.Parse(surge)), MaxUnavailable: new(intstr.Parse(unavailable)),
	}
	return d
}

func observe(sets []*machineSet, now time.Time) observation {
	return observation{sets: sets, now: now, mayCreate: true, holderOf: func(name string) types.UID {
		for _, set := range sets {
			if set.Name == name {
				return set.UID
			}
		}
		return ""
	}}
}

func mustIntend(t *testing.T, d *deployment) intent {
	t.Helper()
	in, err := intentOf(d)
	if err != nil {
		t.Fatal(err)
	}
	return in
}

// firstSet is the set that a MachineDeployment starts with, as the server would store it.
func firstSet(t *testing.T, d *deployment) *machineSet {
	t.Helper()
	set := plan(mustIntend(t, d), observe(nil, epoch))[0].after
	set.UID, set.CreationTimestamp, set.Generation = types.UID(set.Name), metav1.NewTime(epoch), 1
	set.Status = clusterv1.MachineSetStatus{ObservedGeneration: 1, Replicas: set.Spec.Replicas}
	return set
}
