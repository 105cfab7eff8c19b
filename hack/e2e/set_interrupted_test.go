package e2e

import (
	"context"
	"net/http"
	"path"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/proxy"
)

// hangWritesOf leaves the writes of one object unanswered until their client has gone.
func hangWritesOf(name string) fleet.Admission {
	return func(ctx context.Context, write fleet.Request) error {
		if path.Base(write.Path) == name {
			<-ctx.Done()
		}
		return nil
	}
}

func TestGuarantee6AnEditThatIsKilledHalfwayAndRevertedIsUndone(t *testing.T) {
	t.Parallel()
	version := func(value string) string { return setting("first", value) + setting("second", value) }
	for name, test := range map[string]struct {
		annotations   []string
		firstDelivery bool
		// reached is how many of the four clusters get half of the edit.
		reached int
	}{
		"first delivery":  {firstDelivery: true, reached: 4},
		"plain edit":      {reached: 4},
		"under a rollout": {annotations: []string{"rollout=50%"}, reached: 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := withoutStock(t)
			clusters := w.addClustersInRolloutOrder(4)
			w.writeSource("set", version("good"))
			w.addSetWith("set", test.annotations...)
			if !test.firstDelivery {
				w.start()
				w.awaitResourcesApplied("set", metav1.ConditionTrue)
			}

			for _, cluster := range clusters {
				cluster.SetAdmission(hangWritesOf("second"))
			}
			w.writeSource("set", version("bad"))
			if test.firstDelivery {
				w.start()
			}
			for _, cluster := range clusters[:test.reached] {
				w.awaitSetting(cluster, "first", "bad")
			}
			w.manager.Kill()

			w.writeSource("set", version("good"))
			for _, cluster := range clusters[:test.reached] {
				if row := w.statusRow("set", cluster.Name()); row.State == "Applied" {
					t.Errorf("tether status shows %s as applied, though it has half of the edit", cluster.Name())
				}
			}
			for _, cluster := range clusters {
				cluster.SetAdmission(nil)
			}
			w.start()
			for _, cluster := range clusters {
				w.awaitSetting(cluster, "first", "good")
				w.awaitSetting(cluster, "second", "good")
			}
			w.command(0, "status", "set", "-n", w.namespace, "--watch")
		})
	}
}

func TestWhatAKilledEditAddedIsPrunedAfterARevert(t *testing.T) {
	w := withoutStock(t)
	set := w.namespace
	w.addRealCluster()
	link := w.proxyWorkloadCluster()
	w.start()
	w.writeSource(set, realConfigMap("stays", "a: b"))
	w.addSetWith(set, "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)

	manager := w.manager
	link.SetRule(func(r proxy.Request) proxy.Fault {
		if r.IsWrite() && r.Method == http.MethodPatch && path.Base(r.Path) == "added" {
			return proxy.Fault{After: manager.Kill}
		}
		return proxy.Fault{}
	})
	w.writeSource("new", realConfigMap("added", "a: b"))
	w.editSet(set, func(set *addonsv1.ClusterResourceSet) {
		set.Spec.Resources = append(set.Spec.Resources, configMapRef("new"))
	})
	w.expectExit(-1)
	w.expectReal("added")

	link.SetRule(nil)
	w.editSet(set, func(set *addonsv1.ClusterResourceSet) { set.Spec.Resources = set.Spec.Resources[:1] })
	w.start()
	w.awaitPruned("added")
	w.expectReal("stays")
}
