package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/fleet"
)

// withHaltedRollout halts app:bad on the real cluster, and returns the clusters that still have app:1.
func (w *world) withHaltedRollout() []*fleet.Cluster {
	w.Helper()
	others := w.withWaves()
	w.writeSource("set", app("app:bad"))
	w.reportApp("app:bad", appStuck)
	w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, realName)
	return others
}

func TestAProgressDeadlineFromBeforeAnEditDoesNotHaltIt(t *testing.T) {
	t.Parallel()
	for name, recovers := range map[string]bool{"the fix works": true, "the fix times out": false} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			others := w.withHaltedRollout()
			halted := time.Now()
			w.restart(resyncOften)
			// A condition's time is in whole seconds.
			w.eventually(func() error {
				if time.Since(halted) < 2*time.Second {
					return errors.New("the Deployment's condition is not old yet")
				}
				return nil
			})

			// The Pods lacked a ConfigMap, so the fix leaves the Deployment as it is.
			w.writeSource("set", app("app:bad"), realConfigMap("needed", "a: b"))
			w.awaitRealData("needed", data{"a": "b"})
			w.awaitCondition("set", "RollingOut", metav1.ConditionTrue, realName, w.namespace+"/app")
			w.awaitResyncs()
			w.must(checkCondition(w.getSet("set").Status.Conditions, "RollingOut", metav1.ConditionTrue))
			w.expectImage("app:1", others...)

			if recovers {
				w.reportApp("app:bad", appReady)
				w.command(0, "status", "set", "-n", w.namespace, "--watch")
				w.expectImage("app:bad", others...)
				return
			}
			w.annotateSet("set", "tether/rollout-timeout", "1s")
			w.awaitCondition("set", "RollingOut", metav1.ConditionFalse, realName, w.namespace+"/app")
			w.expectImage("app:1", others...)
		})
	}
}

func TestAHaltedSetThatIsDeletedAndCreatedAgainStillGoesInWaves(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"while tether runs": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			others := w.withHaltedRollout()
			w.restart(resyncOften)

			// This is what "kubectl replace --force" does to a file with the set and its source.
			w.deleteSet("set", metav1.DeletePropagationBackground)
			w.eventually(func() error { return gone(w.source("set")) })
			if restart {
				w.restart(resyncOften)
			}
			w.writeSource("set", app("app:bad"))
			w.addSetWith("set", "rollout=20%")
			w.eventually(func() error {
				w.expectImage("app:1", others...)
				if w.Failed() {
					w.FailNow()
				}
				conditions := w.getSet("set").Status.Conditions
				if meta.FindStatusCondition(conditions, "RollingOut") == nil {
					return fmt.Errorf("no rollout is under way: %v", conditions)
				}
				return nil
			})
			w.awaitResyncs()
			w.awaitResyncs()
			w.expectImage("app:1", others...)

			w.writeSource("set", app("app:2"))
			w.reportApp("app:2", appReady)
			w.awaitResourcesApplied("set", metav1.ConditionTrue)
			w.expectImage("app:2", others...)
		})
	}
}
