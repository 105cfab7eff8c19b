package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAJobThatItsTTLRemovedRunsAgainOnlyWhenItsManifestChanges(t *testing.T) {
	w := withoutStock(t)
	job := func(name, image, ttl string) string {
		return fmt.Sprintf(`---
apiVersion: batch/v1
kind: Job
metadata: {name: %s, namespace: $NS}
spec:
  %s
  template:
    spec: {restartPolicy: Never, containers: [{name: main, image: %q}]}
`, name, ttl, image)
	}
	const ttl = "ttlSecondsAfterFinished: 0"
	w.addRealCluster()
	jobs := w.workload().client.BatchV1().Jobs(w.namespace)
	background := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	awaitJob := func(name string) {
		t.Helper()
		w.eventually(func() error { return exists(jobs.Get(w.ctx, name, metav1.GetOptions{})) })
	}
	// A Job without a TTL is restored like any object. Its second return shows that a whole resync has run.
	expectNoRerun := func(after string) {
		t.Helper()
		for range 2 {
			w.must(jobs.Delete(w.ctx, "lasting", background))
			awaitJob("lasting")
		}
		if err := gone(jobs.Get(w.ctx, "expiring", metav1.GetOptions{})); err != nil {
			t.Fatalf("after %s: %v", after, err)
		}
	}
	w.start()
	w.writeSource("set", job("expiring", "setup:1", ttl), job("lasting", "setup:1", ""))
	w.addSetWith("set", "resync=1s")
	w.awaitResourcesApplied("set", metav1.ConditionTrue)

	w.must(jobs.Delete(w.ctx, "expiring", background)) // As the TTL controller does.
	expectNoRerun("a resync")
	w.restart()
	expectNoRerun("a restart")
	w.editAndSettle("set", job("expiring", "setup:1", ttl), job("lasting", "setup:1", ""), realConfigMap("unrelated", "a: b"))
	expectNoRerun("an edit of another object")

	w.writeSource("set", job("expiring", "setup:2", ttl), job("lasting", "setup:1", ""))
	awaitJob("expiring")
}
