package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/fleet"
)

func compareRolloutOrder(a, b string) int {
	first, second := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return bytes.Compare(first[:], second[:])
}

// addClustersInRolloutOrder adds simulated clusters that come after the real one in a rollout, and returns them in order.
func (w *world) addClustersInRolloutOrder(count int) (clusters []*fleet.Cluster) {
	w.Helper()
	for i := 0; len(clusters) < count; i++ {
		if name := fmt.Sprint("sim-", i); compareRolloutOrder(name, realName) > 0 {
			clusters = append(clusters, w.addCluster(name))
		}
	}
	slices.SortFunc(clusters, func(a, b *fleet.Cluster) int { return compareRolloutOrder(a.Name(), b.Name()) })
	return clusters
}

// app is ready at once on a simulated cluster, which stores the status that it is sent.
func app(image string) string {
	return `---
apiVersion: v1
kind: Namespace
metadata: {name: $NS}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app, namespace: $NS}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec: {containers: [{name: app, image: "` + image + `"}]}
status: {observedGeneration: 99, replicas: 1, updatedReplicas: 1, availableReplicas: 1}
`
}

func (w *world) expectImage(image string, clusters ...*fleet.Cluster) {
	w.Helper()
	for _, cluster := range clusters {
		var deployment appsv1.Deployment
		if object, found := cluster.Object("deployments.apps", w.namespace, "app"); !found || object.Decode(&deployment) != nil {
			w.Fatalf("%s has no app", cluster.Name())
		}
		if got := deployment.Spec.Template.Spec.Containers[0].Image; got != image {
			w.Errorf("%s runs %s, want %s", cluster.Name(), got, image)
		}
	}
}

// reportApp plays the Deployment controller of the real cluster, once the image has come.
func (w *world) reportApp(image string, status appsv1.DeploymentStatus) {
	w.Helper()
	w.eventually(func() error {
		deployments := w.workload().client.AppsV1().Deployments(w.namespace)
		deployment, err := deployments.Get(w.ctx, "app", metav1.GetOptions{})
		w.must(err)
		if deployment.Spec.Template.Spec.Containers[0].Image != image {
			return fmt.Errorf("the real cluster lacks %s", image)
		}
		deployment.Status = *status.DeepCopy()
		for i := range deployment.Status.Conditions {
			deployment.Status.Conditions[i].LastUpdateTime = metav1.Now()
			deployment.Status.Conditions[i].LastTransitionTime = metav1.Now()
		}
		deployment.Status.ObservedGeneration = deployment.Generation
		return exists(deployments.UpdateStatus(w.ctx, deployment, metav1.UpdateOptions{}))
	})
}

var (
	appReady = appsv1.DeploymentStatus{Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	appStuck = appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 1, Conditions: []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse, Reason: "ProgressDeadlineExceeded"},
	}}
)

// withWaves delivers app:1 to the real cluster and three others, one to a wave.
func (w *world) withWaves(annotations ...string) []*fleet.Cluster {
	w.Helper()
	w.addRealCluster()
	others := w.addClustersInRolloutOrder(3)
	w.start()
	w.writeSource("set", app("app:1"))
	w.addSetWith("set", append(annotations, "rollout=20%")...)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	return others
}
