package e2e

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

func TestEditsAreFollowedAfterEtcdIsRestored(t *testing.T) {
	t.Parallel()
	management := &server{name: "restored", startPlane: plane.StartManagement}
	t.Cleanup(management.shutDown)
	w := newWorld(t, management)
	cluster := w.addCluster(realName)
	w.writeSource("edited", setting("edited", "saved"))
	w.writeSource("untouched", setting("untouched", "saved"))
	w.addSetWith("edited")
	w.addSetWith("untouched")
	w.done(w.client.CreateTemplate(w.ctx, provider.Config, w.namespace, firstTemplate, provider.Spec{}))
	for _, name := range []string{firstTemplate, secondTemplate, heldTemplate} {
		w.done(w.client.CreateTemplate(w.ctx, provider.Machine, w.namespace, name, provider.Spec{}))
	}
	w.addDeployment(1, limits("1", "0"))
	w.start("--manage=all")
	w.awaitResourcesApplied("edited", metav1.ConditionTrue)
	w.awaitResourcesApplied("untouched", metav1.ConditionTrue)
	w.awaitMachineSetTemplates(firstTemplate)
	w.must(w.SnapshotEtcd(w.ctx))

	// These writes put the discarded versions beyond any that the rest of the test reaches.
	for i := range 300 {
		w.writeSource("unused", fmt.Sprint(i))
	}
	w.writeSource("edited", setting("edited", "discarded"))
	w.writeSource("untouched", setting("untouched", "discarded"))
	w.editDeployment(template(heldTemplate))
	w.awaitSetting(cluster, "edited", "discarded")
	w.awaitSetting(cluster, "untouched", "discarded")
	w.awaitMachineSetTemplates(firstTemplate, heldTemplate)
	discarded, err := w.source("edited")
	w.must(err)

	w.restarted.Store(true)
	w.must(w.RestoreEtcd(w.ctx))
	w.writeSource("edited", setting("edited", "new"))
	w.editDeployment(template(secondTemplate))
	newcomer := w.addCluster("newcomer")

	w.awaitSetting(cluster, "edited", "new")
	w.awaitSetting(cluster, "untouched", "saved") // Its restored binding says so already.
	w.awaitSetting(newcomer, "edited", "new")
	w.awaitSetting(newcomer, "untouched", "saved")
	w.awaitMachineSetTemplates(firstTemplate, secondTemplate)
	edited, err := w.source("edited")
	w.must(err)
	if !kube.NewerVersion(discarded.ResourceVersion, edited.ResourceVersion) {
		t.Errorf("the source went from version %s to %s, which is not back", discarded.ResourceVersion, edited.ResourceVersion)
	}
}

// awaitMachineSetTemplates waits for the MachineSets, by revision, to have these infrastructure templates.
func (w *world) awaitMachineSetTemplates(want ...string) {
	w.Helper()
	w.eventually(func() error {
		var got []string
		for _, set := range w.machineSets() {
			got = append(got, set.Spec.Template.Spec.InfrastructureRef.Name)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the MachineSets have the templates %v, want %v: %v", got, want, w.getDeployment(workers).Status.Conditions)
		}
		return nil
	})
}
