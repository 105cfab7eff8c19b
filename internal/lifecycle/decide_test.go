package lifecycle

import (
	"cmp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
)

const (
	pausedKey = clusterv1.PausedAnnotation
	moveKey   = "clusterctl.cluster.x-k8s.io/delete-for-move"
)

type annotations = map[string]string

var (
	handedOver     = annotations{pausedKey: "tether"}
	pausedByUser   = annotations{pausedKey: "true"}
	pausedByTether = annotations{pausedKey: "tether", handover.TetherPausedAnnotation: "true"}
	releasing      = annotations{pausedKey: "tether", handover.ReleasingAnnotation: "true"}
)

func TestDecide(t *testing.T) {
	pausedCluster := &clusterv1.Cluster{Spec: clusterv1.ClusterSpec{Paused: new(true)}}
	movingCluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Annotations: annotations{moveKey: ""}}}
	for name, test := range map[string]struct {
		annotations         annotations
		terminating         bool
		hasTetherConditions bool
		// cluster is an ordinary one unless it is set, or one of the two flags is.
		cluster                        *clusterv1.Cluster
		clusterMissing, needsNoCluster bool

		besideStock, manageAll, auxiliary Action
	}{
		"no annotation":          {besideStock: Ignore, manageAll: Run, auxiliary: Run},
		"handed over":            {annotations: handedOver, besideStock: Run, manageAll: Run, auxiliary: Run},
		"a kind with no Cluster": {annotations: handedOver, needsNoCluster: true, besideStock: Run, manageAll: Run, auxiliary: Run},

		"the hand-over was simply removed":    {hasTetherConditions: true, besideStock: CleanUp, manageAll: Run, auxiliary: Run},
		"the same during a release":           {annotations: annotations{handover.ReleasingAnnotation: "true"}, besideStock: CleanUp, manageAll: Run, auxiliary: Run},
		"a release":                           {annotations: releasing, besideStock: Release, manageAll: Release, auxiliary: Run},
		"a forced release of a paused object": {annotations: annotations{pausedKey: "tether", handover.TetherPausedAnnotation: "true", handover.ReleasingAnnotation: "forced"}, besideStock: Release, manageAll: Release, auxiliary: Paused},
		"a release while terminating":         {annotations: releasing, terminating: true, besideStock: Release, manageAll: Release, auxiliary: Delete},
		"a release in a paused Cluster":       {annotations: releasing, cluster: pausedCluster, besideStock: Release, manageAll: Release, auxiliary: Paused},

		"Cluster API's pause":                     {annotations: pausedByUser, besideStock: Ignore, manageAll: Paused, auxiliary: Paused},
		"Cluster API's pause after tether ran it": {annotations: pausedByUser, hasTetherConditions: true, besideStock: Ignore, manageAll: Paused, auxiliary: Paused},
		"tether/paused":                           {annotations: pausedByTether, besideStock: Paused, manageAll: Paused, auxiliary: Paused},
		"tether/paused with no hand-over":         {annotations: annotations{handover.TetherPausedAnnotation: "true"}, besideStock: Ignore, manageAll: Paused, auxiliary: Paused},
		"tether/paused while terminating":         {annotations: pausedByTether, terminating: true, besideStock: Paused, manageAll: Paused, auxiliary: Paused},
		"tether/paused with no Cluster":           {annotations: pausedByTether, clusterMissing: true, besideStock: Paused, manageAll: Paused, auxiliary: Paused},
		"a paused Cluster":                        {annotations: handedOver, cluster: pausedCluster, besideStock: Paused, manageAll: Paused, auxiliary: Paused},
		"terminating in a paused Cluster":         {annotations: handedOver, terminating: true, cluster: pausedCluster, besideStock: Paused, manageAll: Paused, auxiliary: Paused},
		"the Cluster is being moved":              {annotations: handedOver, cluster: movingCluster, besideStock: Paused, manageAll: Paused, auxiliary: Paused},
		"terminating because it was moved":        {annotations: annotations{moveKey: ""}, terminating: true, hasTetherConditions: true, besideStock: Ignore, manageAll: Ignore, auxiliary: Ignore},

		"terminating":                 {annotations: handedOver, terminating: true, besideStock: Delete, manageAll: Delete, auxiliary: Delete},
		"terminating, and stock's":    {terminating: true, besideStock: Ignore, manageAll: Delete, auxiliary: Delete},
		"terminating with no Cluster": {annotations: handedOver, terminating: true, clusterMissing: true, besideStock: Delete, manageAll: Delete, auxiliary: Delete},
		"restored before its Cluster": {annotations: handedOver, clusterMissing: true, besideStock: Ignore, manageAll: Ignore, auxiliary: Ignore},
	} {
		t.Run(name, func(t *testing.T) {
			obj := &metav1.ObjectMeta{Annotations: test.annotations}
			if test.terminating {
				obj.DeletionTimestamp = new(metav1.Now())
			}
			facts := Facts{Object: obj, NeedsCluster: !test.needsNoCluster, HasTetherConditions: test.hasTetherConditions}
			if !test.clusterMissing && !test.needsNoCluster {
				facts.Cluster = cmp.Or(test.cluster, &clusterv1.Cluster{})
			}
			for _, worker := range []struct {
				mode      handover.Mode
				auxiliary bool
				want      Action
			}{
				{mode: handover.OnlyHandedOver, want: test.besideStock},
				{mode: handover.All, want: test.manageAll},
				{mode: handover.OnlyHandedOver, auxiliary: true, want: test.auxiliary},
			} {
				facts.Mode = worker.mode
				facts.Auxiliary = worker.auxiliary
				if got := Decide(facts); got != worker.want {
					t.Errorf("with --manage=%s (auxiliary: %t): got %s, want %s", worker.mode, worker.auxiliary, got, worker.want)
				}
			}
		})
	}
}
