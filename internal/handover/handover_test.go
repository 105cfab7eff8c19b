package handover_test

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
)

const (
	paused = "cluster.x-k8s.io/paused"
	moving = "clusterctl.cluster.x-k8s.io/delete-for-move"
)

type annotations = map[string]string

func TestStandings(t *testing.T) {
	for _, test := range []struct {
		annotations       annotations
		byDefault, forAll handover.Standing
	}{
		{nil, handover.Stocks, handover.Managed},
		{annotations{paused: "tether"}, handover.Managed, handover.Managed},
		{annotations{paused: ""}, handover.Paused, handover.Paused},
		{annotations{paused: "false"}, handover.Paused, handover.Paused},
		{annotations{paused: "Tether"}, handover.Paused, handover.Paused},
		{annotations{paused: "tether", "tether/releasing": "true"}, handover.Releasing, handover.Releasing},
		{annotations{paused: "true", "tether/releasing": "true"}, handover.Paused, handover.Paused},
		{annotations{"tether/releasing": "true"}, handover.Stocks, handover.Managed},
		{annotations{paused: "tether", moving: ""}, handover.Moving, handover.Moving},
	} {
		obj := &metav1.ObjectMeta{Annotations: test.annotations}
		if byDefault, forAll := handover.OnlyHandedOver.StandingOf(obj), handover.All.StandingOf(obj); byDefault != test.byDefault || forAll != test.forAll {
			t.Errorf("%v: got %d and %d, want %d and %d", test.annotations, byDefault, forAll, test.byDefault, test.forAll)
		}
	}
}

func TestThePausedConditionIsStocksWhereStockMayRun(t *testing.T) {
	for _, test := range []struct {
		mode        handover.Mode
		annotations annotations
		want        metav1.ConditionStatus // Empty if it is not tether's to write.
	}{
		{handover.OnlyHandedOver, annotations{paused: "tether"}, ""},
		{handover.OnlyHandedOver, annotations{paused: "true"}, ""},
		{handover.All, annotations{paused: "tether"}, ""},
		{handover.All, annotations{paused: "true"}, metav1.ConditionTrue},
		{handover.All, nil, metav1.ConditionFalse},
	} {
		condition, ours := test.mode.PausedCondition(&metav1.ObjectMeta{Annotations: test.annotations}, nil, "Kind")
		if ours != (test.want != "") || ours && condition.Status != test.want {
			t.Errorf("%+v: got %s, ours: %t", test, condition.Status, ours)
		}
	}
}

func TestARoundTripLeavesNoMark(t *testing.T) {
	obj := &metav1.ObjectMeta{Annotations: annotations{"team": "blue"}}
	for i, step := range []struct {
		do   func(metav1.Object)
		want handover.Standing
	}{
		{handover.Take, handover.Managed},
		{handover.RequestRelease, handover.Releasing},
		{handover.Take, handover.Managed},
		{handover.RequestRelease, handover.Releasing},
		{handover.Release, handover.Stocks},
	} {
		step.do(obj)
		if got := handover.OnlyHandedOver.StandingOf(obj); got != step.want {
			t.Errorf("step %d: got %d, want %d", i, got, step.want)
		}
	}
	if !maps.Equal(obj.Annotations, annotations{"team": "blue"}) {
		t.Errorf("left %v", obj.Annotations)
	}
}

func writtenBy(manager string, operation metav1.ManagedFieldsOperationType, annotation string, at time.Time) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: operation, Time: &metav1.Time{Time: at},
		FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:annotations":{".":{},"f:` + annotation + `":{}}}}`),
	}
}

func TestDeclarer(t *testing.T) {
	fields := func(manager string, operation metav1.ManagedFieldsOperationType, annotation string) metav1.ObjectMeta {
		return metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{writtenBy(manager, operation, annotation, time.Time{})}}
	}
	applied := func(manifest string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Annotations: annotations{corev1.LastAppliedConfigAnnotation: manifest}}
	}
	for name, test := range map[string]struct {
		obj  metav1.ObjectMeta
		want string
	}{
		"tether take":            {fields("tether", "Update", paused), ""},
		"kubectl annotate":       {fields("kubectl-annotate", "Update", paused), ""},
		"Flux":                   {fields("kustomize-controller", "Apply", paused), "kustomize-controller"},
		"Flux, another key":      {fields("kustomize-controller", "Apply", "team"), ""},
		"Helm":                   {fields("helm", "Update", paused), "helm"},
		"kubectl apply":          {applied(`{"metadata":{"annotations":{"` + paused + `":"tether"}}}`), "kubectl apply"},
		"kubectl apply, without": {applied(`{"metadata":{"annotations":{}}}`), ""},
	} {
		if got := handover.Declarer(&test.obj); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestTakenAtIgnoresOtherWrites(t *testing.T) {
	taken := time.Unix(1000, 0)
	obj := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{
		writtenBy("kubectl", "Update", "team", taken.Add(time.Hour)), writtenBy("tether", "Update", paused, taken),
	}}
	if got := handover.TakenAt(obj); !got.Equal(taken) {
		t.Errorf("got %s, want %s", got, taken)
	}
}
