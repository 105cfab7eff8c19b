package cli

import (
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
)

type annotations = map[string]string

// Tests combine these with merge.
var (
	handedOver       = annotations{clusterv1.PausedAnnotation: "tether"}
	clusterAPIPause  = annotations{clusterv1.PausedAnnotation: ""}
	tetherPause      = annotations{handover.TetherPausedAnnotation: "true"}
	releaseRequested = annotations{handover.ReleasingAnnotation: "true"}
	releaseForced    = annotations{handover.ReleasingAnnotation: "forced"}
	moving           = annotations{"clusterctl.cluster.x-k8s.io/delete-for-move": ""}
)

func merge(sets ...annotations) annotations {
	merged := annotations{}
	for _, set := range sets {
		maps.Copy(merged, set)
	}
	return merged
}

func newObject(with annotations) *clusterv1.MachineDeployment {
	return &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Annotations: maps.Clone(with)}}
}

type expectation struct {
	result result
	reason reason
	// annotations is nil if they must stay as they were.
	annotations annotations
}

// check applies a decision to obj, and compares the outcome with the expectation.
func (want expectation) check(t *testing.T, obj metav1.Object, got decision) {
	t.Helper()
	if got.result != want.result || got.reason != want.reason {
		t.Errorf("got %s (%s), want %s (%s)", got.result, got.reason, want.result, want.reason)
	}
	if (got.reason == "") != (got.message == "") {
		t.Errorf("the reason %q has the message %q", got.reason, got.message)
	}
	if want.annotations == nil {
		want.annotations = maps.Clone(obj.GetAnnotations())
	}
	if got.edit != nil {
		got.edit(obj)
	}
	if !maps.Equal(obj.GetAnnotations(), want.annotations) {
		t.Errorf("the annotations are %v, want %v", obj.GetAnnotations(), want.annotations)
	}
}
