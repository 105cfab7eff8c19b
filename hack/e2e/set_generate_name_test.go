package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/proxy"
)

const jobWithGeneratedName = `---
apiVersion: batch/v1
kind: Job
metadata: {generateName: migrate-, namespace: $NS}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: migrate, image: "migrate:1"}]}
`

func (w *world) expectGeneratedJobs(want int) {
	w.Helper()
	jobs, err := w.workload().client.BatchV1().Jobs(w.namespace).List(w.ctx, metav1.ListOptions{})
	w.must(err)
	var names []string
	for _, job := range jobs.Items {
		if strings.HasPrefix(job.Name, "migrate-") {
			names = append(names, job.Name)
		}
	}
	if len(names) != want {
		w.Fatalf("the cluster has the Jobs %v, want %d", names, want)
	}
}

func TestApplyOnceCreatesAnObjectWithAGeneratedNameOnceWhileItsSourceIsRetried(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start(resyncOften)
	w.writeSource("set", jobWithGeneratedName, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: blocked, namespace: $NS-late}}\n")
	w.addSet("set", applyOnce, "set")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "blocked")
	w.awaitResyncs()
	w.expectGeneratedJobs(1)

	w.stop()
	w.must(w.workload().client.CreateNamespace(w.ctx, w.namespace+"-late"))
	w.start()
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.expectGeneratedJobs(1)
}

func TestApplyOnceDoesNotRepeatAGeneratedNameWhoseCreationItDidNotSee(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"the reply is lost": false, "tether is killed": true} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			w.addRealCluster()
			link := w.proxyWorkloadCluster()
			w.start()
			fault := proxy.Fault{LoseReply: true}
			if killed {
				fault = proxy.Fault{After: w.manager.Kill}
			}
			var injected atomic.Bool
			link.SetRule(func(r proxy.Request) proxy.Fault {
				createsJob := r.IsWrite() && r.Method == http.MethodPost && r.Concerns("jobs")
				if createsJob && injected.CompareAndSwap(false, true) {
					return fault
				}
				return proxy.Fault{}
			})

			w.writeSource("set", jobWithGeneratedName)
			w.addSet("set", applyOnce, "set")
			if killed {
				w.expectExit(-1)
				w.start()
			}
			w.awaitResourcesApplied("set", metav1.ConditionTrue)
			w.expectGeneratedJobs(1)
			if !injected.Load() {
				t.Error("the fault was never injected")
			}
		})
	}
}

func TestReconcileRefusesOnlyTheObjectWithAGeneratedName(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("set", realConfigMap("before", "a: b"), jobWithGeneratedName, realConfigMap("after", "a: b"))
	w.addSetWith("set")
	w.awaitRealData("before", data{"a": "b"})
	w.awaitRealData("after", data{"a": "b"})
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "migrate-")
	w.expectGeneratedJobs(0)
}
