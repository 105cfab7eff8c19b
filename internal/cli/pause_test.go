package cli

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// newPausable has stock's Paused=True, like every object that is handed over. That
// condition must never pass for tether's confirmation.
func newPausable(with annotations, confirmed bool) *clusterv1.MachineDeployment {
	obj := newObject(with)
	obj.Status.Conditions = []metav1.Condition{{Type: clusterv1.PausedCondition, Status: metav1.ConditionTrue}}
	if confirmed {
		obj.Status.Conditions = append(obj.Status.Conditions, metav1.Condition{Type: handover.PausedByTetherCondition, Status: metav1.ConditionTrue})
	}
	return obj
}

func TestDecidePause(t *testing.T) {
	const liveLease = "capi-system/controller-leader-election-capi"
	both := merge(handedOver, tetherPause)
	tests := []struct {
		name              string
		before            annotations
		stockLease        string
		confirmed, dryRun bool
		want              expectation
	}{
		{name: "handed over beside stock", before: handedOver, stockLease: liveLease, want: expectation{result: pending, reason: reasonNotConfirmed, annotations: both}},
		{name: "not handed over, and no stock runs", want: expectation{result: pending, reason: reasonNotConfirmed, annotations: tetherPause}},
		{name: "stock's object", stockLease: liveLease, want: expectation{result: refused, reason: reasonManagedByStock}},
		{name: "stock's object with an old confirmation", before: tetherPause, confirmed: true, stockLease: liveLease, want: expectation{result: refused, reason: reasonManagedByStock}},
		{name: "already paused", before: both, confirmed: true, want: expectation{result: unchanged, reason: reasonAlreadyDone}},
		{name: "requested but not confirmed", before: both, want: expectation{result: pending, reason: reasonNotConfirmed}},
		{name: "the annotation is false", before: merge(handedOver, annotations{handover.TetherPausedAnnotation: "false"}), want: expectation{result: pending, reason: reasonNotConfirmed, annotations: both}},
		{name: "a forced release is cancelled", before: merge(both, releaseForced), confirmed: true, want: expectation{result: pending, reason: reasonNotConfirmed, annotations: both}},
		{name: "a Cluster API pause", before: clusterAPIPause, want: expectation{result: refused, reason: reasonClusterAPIPause}},
		{name: "a move", before: merge(handedOver, moving), want: expectation{result: refused, reason: reasonMoving}},
		{name: "a dry run has nothing to wait for", before: handedOver, dryRun: true, want: expectation{result: paused, annotations: both}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			obj := newPausable(test.before, test.confirmed)
			test.want.check(t, obj, decidePause(obj, test.stockLease, test.dryRun))
		})
	}
}

func TestCheckPause(t *testing.T) {
	changed := expectation{result: refused, reason: reasonChangedMeanwhile}
	tests := []struct {
		name      string
		now       annotations
		confirmed bool
		want      expectation
	}{
		{name: "confirmed", now: merge(handedOver, tetherPause), confirmed: true, want: expectation{result: paused}},
		{name: "confirmed under --manage=all", now: tetherPause, confirmed: true, want: expectation{result: paused}},
		{name: "not confirmed", now: merge(handedOver, tetherPause), want: expectation{result: pending, reason: reasonNotConfirmed}},
		{name: "resumed before the condition was removed", now: handedOver, confirmed: true, want: changed},
		{name: "a forced release has begun", now: merge(handedOver, tetherPause, releaseForced), confirmed: true, want: changed},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			obj := newPausable(test.now, test.confirmed)
			test.want.check(t, obj, checkPause(obj))
		})
	}
}

func TestDecideResume(t *testing.T) {
	declared := annotations{corev1.LastAppliedConfigAnnotation: `{"metadata":{"annotations":{"tether/paused":"true"}}}`}
	tests := []struct {
		name   string
		before annotations
		want   expectation
	}{
		{name: "the hand-over stays", before: merge(handedOver, tetherPause), want: expectation{result: resumed, annotations: handedOver}},
		{name: "not paused", before: handedOver, want: expectation{result: unchanged, reason: reasonAlreadyDone}},
		{name: "only a Cluster API pause", before: clusterAPIPause, want: expectation{result: unchanged, reason: reasonClusterAPIPause}},
		{name: "a Cluster API pause stays", before: merge(clusterAPIPause, tetherPause), want: expectation{result: resumed, reason: reasonClusterAPIPause, annotations: clusterAPIPause}},
		{name: "a move", before: merge(tetherPause, moving), want: expectation{result: refused, reason: reasonMoving}},
		{name: "declared in a manifest", before: merge(tetherPause, declared), want: expectation{result: resumed, reason: reasonDeclared, annotations: declared}},
		{name: "a release was waiting", before: merge(handedOver, tetherPause, releaseRequested), want: expectation{result: resumed, reason: reasonReleasePending, annotations: merge(handedOver, releaseRequested)}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			obj := newObject(test.before)
			test.want.check(t, obj, decideResume(obj))
		})
	}
}
