package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
)

func TestAStandbyForgetsTheNamesOfDeletedObjects(t *testing.T) {
	const objects = 150
	w := withoutStock(t)
	w.kubectl(`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "$NS"},
		"spec": {"holderIdentity": "another replica", "leaseDurationSeconds": 3600}}`, "create", "-n", plane.TetherNamespace, "-f", "-")
	w.start(append([]string{"--manage=all", "--leader-elect-resource-name=" + w.namespace}, election...)...)

	w.must(lab.InBulk(w.ctx, objects, func(ctx context.Context, i int) error {
		name := fmt.Sprint("short-lived-", i)
		// The Cluster is paused because the deletion of any other is remembered for a minute.
		cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: clusterv1.ClusterSpec{Paused: new(true)}}
		return errors.Join(
			exists(w.client.Clusters(w.namespace).Create(ctx, cluster)),
			exists(w.sets().Create(ctx, lab.NewResourceSet(name, applyOnce, fleetLabels, "addon"))),
			exists(w.deployments().Create(ctx, lab.NewDeployment(name, name, firstTemplate, 1))),
			exists(w.pools().Create(ctx, lab.NewPool(name, name, provider.MachinePool, provider.Config, 1))),
			w.pools().Delete(ctx, name, metav1.DeleteOptions{}),
			w.deployments().Delete(ctx, name, metav1.DeleteOptions{}),
			w.sets().Delete(ctx, name, metav1.DeleteOptions{}),
			w.client.Clusters(w.namespace).Delete(ctx, name, metav1.DeleteOptions{}),
		)
	}))

	// A queue looks for deleted objects when it has 64 keys. The ownership worker has two per name.
	for _, queue := range []string{setQueue, bindingQueue, "machinedeployment", poolQueue, "ownership"} {
		depth := w.metric(fmt.Sprintf("tether_queue_depth{queue=%q}", queue))
		t.Logf("The queue %s has %g keys", queue, depth)
		if depth > 2*objects/3 {
			t.Errorf("the queue %s keeps %g keys of %d deleted objects", queue, depth, objects)
		}
	}
	if w.metric("tether_leader") != 0 {
		t.Error("tether is no standby, so its queues were emptied by running")
	}
}
