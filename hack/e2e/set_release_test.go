package e2e

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestASetLosesTethersConditionsHoweverItIsReleased(t *testing.T) {
	t.Parallel()
	removeAnnotation := func(w *world) {
		w.editSet("set", func(set *addonsv1.ClusterResourceSet) { delete(set.Annotations, clusterv1.PausedAnnotation) })
	}
	for name, release := range map[string]func(*world){
		"the annotation is removed": removeAnnotation,
		"the annotation is removed while tether is down": func(w *world) {
			w.stop()
			removeAnnotation(w)
			w.start()
		},
		"the command times out": func(w *world) {
			w.stop()
			w.handOver(1, data{"set": "pending"}, "release", "crs/set", "--force", "--timeout=1ms")
			w.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			cluster := w.addCluster("a")
			w.start()
			w.writeSource("set", setting("shared", "1"))
			w.writeSource("other", setting("shared", "1"))
			w.addSetWith("set", "prune=true", "rollout=50%", "misspelt=true")
			w.addSet("other", applyOnce, "other")
			w.awaitAllApplied()
			cluster.RejectWrites("refused", metav1.Status{Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid})
			w.must(w.client.SetSource(w.ctx, w.namespace, "set", data{sourceKey: setting("shared", "1") + setting("refused", "1"), "blank": ""}))
			conditions := map[string]metav1.ConditionStatus{
				"InvalidAnnotations": metav1.ConditionTrue,
				"Overlapping":        metav1.ConditionTrue,
				"PruningHeld":        metav1.ConditionTrue,
				"RollingOut":         metav1.ConditionFalse,
			}
			for condition, status := range conditions {
				w.awaitCondition("set", condition, status)
			}

			release(w)
			for condition := range conditions {
				w.awaitNoCondition("set", condition)
			}
		})
	}
}
