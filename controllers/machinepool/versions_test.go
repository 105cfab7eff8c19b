package machinepool

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestIsOutdated(t *testing.T) {
	tests := []struct {
		name          string
		pool, kubelet string
		want          bool
	}{
		{name: "the same version", pool: "v1.34.1", kubelet: "v1.34.1", want: false},
		{name: "an older minor", pool: "v1.34.1", kubelet: "v1.33.1", want: true},
		{name: "an older patch", pool: "v1.34.1", kubelet: "v1.34.0", want: true},
		{name: "a rollback", pool: "v1.34.1", kubelet: "v1.34.2", want: true},
		{name: "a release candidate", pool: "v1.34.0", kubelet: "v1.34.0-rc.1", want: true},
		{name: "a distribution's build", pool: "v1.34.1", kubelet: "v1.34.1+k3s1", want: false},
		{name: "the build that is asked for", pool: "v1.34.1+rke2r2", kubelet: "v1.34.1+rke2r2", want: false},
		{name: "another build than is asked for", pool: "v1.34.1+rke2r2", kubelet: "v1.34.1+rke2r1", want: true},
		{name: "a managed service's later patch", pool: "v1.34.0", kubelet: "v1.34.2-eks-113cf36", want: false},
		{name: "a managed service's earlier patch", pool: "v1.34.3", kubelet: "v1.34.2-gke.100", want: true},
		{name: "a managed service's older minor", pool: "v1.34.0", kubelet: "v1.33.5-eks-113cf36", want: true},
		{name: "the pool has no version", pool: "", kubelet: "v1.34.1", want: false},
		{name: "the kubelet has reported none", pool: "v1.34.1", kubelet: "", want: false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool")
			pool.Spec.Template.Spec.Version = test.pool
			if got := isOutdated(pool, test.kubelet); got != test.want {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}

func TestUpToDateFollowsTheKubelets(t *testing.T) {
	tests := []struct {
		name     string
		kubelets []string
		// disconnected loses sight of the Nodes before the pool's version changes to v1.35.0.
		disconnected bool
		wantStatus   metav1.ConditionStatus
		wantReason   string
		wantReplicas int32
	}{
		{name: "all old", kubelets: []string{"v1.34.0", "v1.34.0"}, wantStatus: "False", wantReason: "NotUpToDate", wantReplicas: 0},
		{name: "one new", kubelets: []string{"v1.34.0", "v1.35.0"}, wantStatus: "False", wantReason: "NotUpToDate", wantReplicas: 1},
		{name: "all new", kubelets: []string{"v1.35.0", "v1.35.0"}, wantStatus: "True", wantReason: "UpToDate", wantReplicas: 2},
		{name: "old when last seen", kubelets: []string{"v1.34.0", "v1.34.0"}, disconnected: true, wantStatus: "False", wantReason: "NotUpToDate", wantReplicas: 0},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			state := observedState{infra: resolvedFrom(t, readyInfra), nodes: &poolNodes{}}
			for _, kubelet := range test.kubelets {
				node := &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: kubelet}}}
				state.nodes.current = append(state.nodes.current, node)
			}
			pool := newPool("pool", "a", "b")
			setStatus(pool, state, now)
			if test.disconnected {
				state.nodes = nil
				state.nodesFailure = "refused"
			}

			pool.Spec.Template.Spec.Version = "v1.35.0"
			setStatus(pool, state, now)

			expectCondition(t, pool, clusterv1.MachinesUpToDateCondition, test.wantStatus, test.wantReason)
			if got := *pool.Status.UpToDateReplicas; got != test.wantReplicas {
				t.Errorf("got %d up-to-date replicas, want %d", got, test.wantReplicas)
			}
		})
	}
}
