package cli

import (
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/worker"
)

func TestDecideTake(t *testing.T) {
	autoscaled := annotations{clusterv1.AutoscalerMinSizeAnnotation: "1"}
	tests := []struct {
		name   string
		before annotations
		facts  takeFacts
		want   expectation
	}{
		{name: "stock's object", want: expectation{result: taken, annotations: handedOver}},
		{name: "already handed over", before: handedOver, want: expectation{result: unchanged, reason: reasonAlreadyDone}},
		{name: "a pending release is cancelled", before: merge(handedOver, releaseRequested), want: expectation{result: taken, annotations: handedOver}},
		{name: "a Cluster API pause, even if forced", before: clusterAPIPause, facts: takeFacts{force: true}, want: expectation{result: refused, reason: reasonClusterAPIPause}},
		{name: "a move, even if forced", before: moving, facts: takeFacts{force: true}, want: expectation{result: refused, reason: reasonMoving}},
		{name: "unsupported, even if forced", facts: takeFacts{force: true, unsupported: "x"}, want: expectation{result: refused, reason: reasonUnsupported}},
		{name: "autoscaled", before: autoscaled, want: expectation{result: refused, reason: reasonAutoscaler}},
		{
			name: "a failed dry run", facts: takeFacts{preflight: worker.PreflightResult{Failure: "x", Unchecked: "y"}},
			want: expectation{result: refused, reason: reasonPreflightFailed},
		},
		{
			name: "a dry run that could not be sent", facts: takeFacts{preflight: worker.PreflightResult{Unchecked: "y"}},
			want: expectation{result: taken, reason: reasonNotTried, annotations: handedOver},
		},
		{name: "autoscaled and forced", before: autoscaled, facts: takeFacts{force: true}, want: expectation{result: taken, annotations: merge(autoscaled, handedOver)}},
		{name: "no access to the provider", facts: takeFacts{providerProblem: "x"}, want: expectation{result: refused, reason: reasonProviderAccess}},
		{name: "no access to the provider, forced", facts: takeFacts{providerProblem: "x", force: true}, want: expectation{result: taken, annotations: handedOver}},
		{name: "tether/paused stays", before: tetherPause, want: expectation{result: taken, reason: reasonPausedByTether, annotations: merge(handedOver, tetherPause)}},
		{name: "tether/paused and already handed over", before: merge(handedOver, tetherPause), want: expectation{result: unchanged, reason: reasonPausedByTether}},
		{name: "tether/paused with a forced release", before: merge(handedOver, tetherPause, releaseForced), want: expectation{result: taken, reason: reasonPausedByTether, annotations: merge(handedOver, tetherPause)}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			obj := newObject(test.before)
			test.want.check(t, obj, decideTake(obj, test.facts))
		})
	}
}
