package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

func TestAllWorkersTogetherHaveOneInformerForEachKind(t *testing.T) {
	w := withoutStock(t)
	w.start()
	w.stop()

	w.eventually(func() error {
		requests, err := w.Requests()
		w.must(err)
		// An informer begins with a streamed list. A watch that is only resumed does not.
		informers := map[string]int{}
		for _, r := range requests {
			if r.User == plane.Deployed && r.Namespace == w.namespace && strings.Contains(r.URI, "sendInitialEvents=true") {
				informers[r.Resource]++
			}
		}
		for _, resource := range []string{
			"clusters", "machinedeployments", "machinesets", "machines", "machinepools",
			"clusterresourcesets", "clusterresourcesetbindings", "configmaps", "secrets",
		} {
			if informers[resource] != 1 {
				return fmt.Errorf("%s have %d informers: %v", resource, informers[resource], informers)
			}
		}
		return nil
	})
}

// No stock manager confirms the hand-over, so the MachineDeployment's own worker is still waiting.
func TestTheOwnershipWorkerLeavesAnObjectToItsOwnWorkerAtFirst(t *testing.T) {
	w := withoutStock(t).withWorkers()
	withFinalizer := func(md *deployment) { md.Finalizers = []string{clusterv1.MachineDeploymentFinalizer} }
	w.addDeployment(1, handOverDeployment, withFinalizer)
	w.addDeployment(1, named("stocks"), withFinalizer)

	w.start(resyncOften)
	w.eventually(func() error { return checkOwners("Cluster/real")(w.deployments().Get(w.ctx, "stocks")) })
	w.awaitSyncs("ownership", 2)
	w.must(checkOwners()(w.deployments().Get(w.ctx, workers)))

	w.eventually(func() error { return checkOwners("Cluster/real")(w.deployments().Get(w.ctx, workers)) })
}

func TestTheOwnershipWorkerNeverOwnsASecretOfAnotherType(t *testing.T) {
	w := withoutStock(t)
	w.addCluster("a")
	w.createSecret("password", corev1.SecretTypeOpaque, setting("a", "1"))
	w.createSecret("addon", addonsv1.ClusterResourceSetSecretType, setting("b", "1"))
	set := lab.NewResourceSet("set", applyOnce, fleetLabels)
	set.Spec.Resources = []addonsv1.ResourceRef{secretRef("password"), secretRef("addon")}
	set.Finalizers = []string{addonsv1.ClusterResourceSetFinalizer}
	set = w.createSet(set)

	// Sources are repaired in order, so the first has been looked at once the second has its owner.
	w.start(onlyOwnership)
	w.eventually(func() error { return ownedBy(set)(w.secret("addon")) })
	w.must(checkOwners()(w.secret("password")))
}

func TestASetWhoseHandOverIsSimplyRemovedLosesTethersConditions(t *testing.T) {
	w := withoutStock(t)
	w.writeSource("set", setting("a", "1"))
	w.addSetWith("set")
	w.annotateSet("set", "tether/prunes", "true")
	w.start()
	w.awaitCondition("set", "InvalidAnnotations", metav1.ConditionTrue)

	w.editSet("set", func(set *addonsv1.ClusterResourceSet) { delete(set.Annotations, clusterv1.PausedAnnotation) })
	w.awaitNoCondition("set", "InvalidAnnotations")
}
