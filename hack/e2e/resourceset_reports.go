package e2e

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset"
)

// awaitNotApplied waits for ResourcesApplied to be False or Unknown, and to mention each part.
func (w *world) awaitNotApplied(set string, parts ...string) {
	w.Helper()
	w.eventually(func() error { return w.checkNotApplied(set, parts...) })
}

func (w *world) checkNotApplied(set string, parts ...string) error {
	condition := meta.FindStatusCondition(w.getSet(set).Status.Conditions, addonsv1.ClusterResourceSetResourcesAppliedCondition)
	if condition == nil || condition.Status == metav1.ConditionTrue {
		return fmt.Errorf("ResourcesApplied of %s is %v, want False or Unknown", set, condition)
	}
	return mentions(condition.Message, parts...)
}

// awaitAllApplied waits until every set of the world has ResourcesApplied=True.
func (w *world) awaitAllApplied() {
	w.Helper()
	w.eventually(func() error {
		sets, err := w.sets().List(w.ctx)
		w.must(err)
		for _, set := range sets.Items {
			if err := checkCondition(set.Status.Conditions, addonsv1.ClusterResourceSetResourcesAppliedCondition, metav1.ConditionTrue); err != nil {
				return fmt.Errorf("%s: %w", set.Name, err)
			}
		}
		return nil
	})
}

// statusRow returns what "tether status SET" says about one cluster.
func (w *world) statusRow(set, cluster string) resourceset.Delivery {
	w.Helper()
	result, err := w.tether.Run(w.ctx, "status", set, "-n", w.namespace, "-o", "json")
	w.must(err)
	var report struct{ Sets []resourceset.Progress }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || len(report.Sets) != 1 {
		w.Fatalf("tether status gave %+v", result)
	}
	for _, row := range report.Sets[0].Clusters {
		if row.Cluster == cluster {
			return row
		}
	}
	w.Fatalf("tether status has no row for %s:\n%s", cluster, result.Stdout)
	return resourceset.Delivery{}
}

// awaitStatusCause waits for "tether status SET" to show a cluster as waiting or
// failed, with a cause that mentions each part.
func (w *world) awaitStatusCause(set, cluster string, parts ...string) (row resourceset.Delivery) {
	w.Helper()
	w.eventually(func() error {
		row = w.statusRow(set, cluster)
		if row.State == resourceset.Applied {
			return fmt.Errorf("tether status shows %s as applied on %s", set, cluster)
		}
		return mentions(row.Cause, parts...)
	})
	return row
}
